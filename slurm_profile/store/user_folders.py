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
from slurm_profile.store.layout import recordings_root, safe_name
from slurm_profile.system.files import list_folder
from slurm_profile.system.privilege import user_name

# Sticky, so that nobody can remove another's folder. Setgid, so that each gets the admin group.
ROOT_MODE = 0o3777
UMASK = 0o027
ARCHIVE_FOLDER = ".archive"
MOUNT_IT = "Mount its file system on this host, and leave the mount point as it is."


class UserFolder(NamedTuple):
    """A folder that holds recordings. `owner` is None for a user's own store."""

    path: str
    owner: int | None = None


def looks_unmounted(root: str) -> bool:
    """Whether the store is missing, or is closed to users and has no archive and no recordings."""
    try:
        if _is_open_to_users(root):
            return False
    except FileNotFoundError:
        return True
    except OSError:  # The caller meets this error itself, and names it.
        return False
    names = list_folder(root)
    if ARCHIVE_FOLDER in names:
        return False
    return not any(map(_shows_recordings, _user_folders(root, names)))


def unmounted_problem(root: str) -> str:
    """What to say of a store that `looks_unmounted`."""
    why = "it is closed to users, and has no recordings"
    if not os.path.exists(root):
        why = "it is missing"
    return f"the site's store {root} looks unmounted: {why}"


def require_mounted(root: str) -> None:
    """Raise ProfjobError if the store looks unmounted: the mount would hide what is put there."""
    if looks_unmounted(root):
        raise ProfjobError(f"{unmounted_problem(root)}\n{MOUNT_IT}")


def is_for_recordings(folder: UserFolder) -> bool:
    """Whether it has recordings, or has the name that the agent gives to its owner's folder.

    The name is all that tells a user's closed recordings from a folder such as `lost+found`.
    """
    if _shows_recordings(folder) or folder.owner is None:
        return True
    owner = user_name(folder.owner)
    if owner == str(folder.owner):  # The account is gone, so any name may have been its own.
        return True
    return os.path.basename(folder.path).partition("+")[0] == safe_name(owner)


def all_user_folders(root: str) -> list[UserFolder]:
    try:
        return _user_folders(root, os.listdir(root))
    except OSError as error:
        raise ProfjobError(f"cannot read the site's store {root}: {cause(error)}") from error


def folders_of(root: str, uid: int, user: str) -> list[UserFolder]:
    """A user's folders. There are several only if somebody else once had the user's name."""
    names = [name for name in list_folder(root) if name.partition("+")[0] == safe_name(user)]
    return [user_folder for user_folder in _user_folders(root, names) if user_folder.owner == uid]


def claim_folder(root: str, user: str) -> str:
    """This process's own folder. Raises OSError while the store is not mounted.

    What is put into an empty mount point is hidden by the mount. So `root` is never made, and the
    superuser, like anyone, makes a folder only in one that is open to other users.
    """
    path = os.path.join(root, safe_name(user))
    if os.geteuid() == 0 and not _is_open_to_users(root) and not os.path.lexists(path):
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


def _is_open_to_users(root: str) -> bool:
    """Whether others than its owner and root's group may write there. Raises OSError."""
    info = os.stat(root)
    if info.st_mode & stat.S_IWOTH:
        return True
    return bool(info.st_mode & stat.S_IWGRP) and info.st_gid != 0


def _shows_recordings(folder: UserFolder) -> bool:
    return os.path.lexists(recordings_root(folder.path))


def _user_folders(root: str, names: list[str]) -> list[UserFolder]:
    found = []
    for path in (os.path.join(root, name) for name in sorted(names) if name[0] != "."):
        with contextlib.suppress(OSError):
            if stat.S_ISDIR((info := os.lstat(path)).st_mode):
                found.append(UserFolder(path, info.st_uid))
    return found
