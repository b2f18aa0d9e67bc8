"""The site's store: a folder for each user, laid out as a user's own store is.

Anyone may make a folder there, so that the agent can publish as the job's user. A folder's name
therefore proves nothing. Its owner says whose jobs it holds, and only that owner's files count.
"""

import contextlib
import errno
import os
import stat
from typing import NamedTuple

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.store.layout import safe_name
from slurm_profile.system.files import list_folder

# Sticky, so that nobody can remove another's folder. Setgid, so that each gets the admin group.
ROOT_MODE = 0o3777
UMASK = 0o027


class UserFolder(NamedTuple):
    """A folder that holds recordings. `owner` is None for a user's own store."""

    path: str
    owner: int | None = None


def all_user_folders(root: str) -> list[UserFolder]:
    try:
        return _user_folders(root, os.listdir(root))
    except OSError as error:
        raise ProfjobError(f"cannot read the site's store {root}: {cause(error)}") from error


def folders_of(root: str, uid: int, user: str) -> list[UserFolder]:
    """One, unless somebody else has had a folder of this user's name."""
    names = [name for name in list_folder(root) if name.partition("+")[0] == safe_name(user)]
    return [user_folder for user_folder in _user_folders(root, names) if user_folder.owner == uid]


def claim_folder(root: str, user: str) -> str:
    """This process's own folder. Raises OSError while the store is not mounted.

    What is put into an empty mount point is hidden by the mount. So `root` is never made, and the
    superuser, like anyone, makes a folder only in one that is open to other users.
    """
    path = os.path.join(root, safe_name(user))
    is_shared = os.stat(root).st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if os.geteuid() == 0 and not is_shared and not os.path.lexists(path):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    with contextlib.suppress(FileExistsError):
        os.mkdir(path)
    uid = os.geteuid()
    if UserFolder(path, uid) in _user_folders(root, [safe_name(user)]):
        return path
    if others := folders_of(root, uid, user):
        return others[0].path
    os.mkdir(path := f"{path}+{os.urandom(6).hex()}")
    return path


def _user_folders(root: str, names: list[str]) -> list[UserFolder]:
    found = []
    for path in (os.path.join(root, name) for name in sorted(names) if name[0] != "."):
        with contextlib.suppress(OSError):
            if stat.S_ISDIR((info := os.lstat(path)).st_mode):
                found.append(UserFolder(path, info.st_uid))
    return found
