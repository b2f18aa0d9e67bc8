"""Users' folders that the admin group can't read, and the command that opens them again."""

import errno
import os
import shlex
import stat

from slurm_profile.store.layout import recordings_root
from slurm_profile.store.user_folders import UserFolder, all_user_folders, is_for_recordings

# The mode bits that the admin group needs. Without setgid, new files get the user's own group.
_GROUP_BITS = stat.S_IRGRP | stat.S_IXGRP | stat.S_ISGID


def is_denial(problem: str) -> bool:
    """Whether a message about an unreadable file or folder gives permissions as the cause."""
    return problem.endswith(f"({os.strerror(errno.EACCES)})")


def closed_folders(root: str) -> list[UserFolder]:
    """The users' folders that the admin group can't read. Raises ProfjobError.

    It goes by modes and groups and not by trying, so that root finds them too.
    """
    gid = os.stat(root).st_gid
    found = []
    for folder in all_user_folders(root):
        is_closed = _is_closed(folder.path, gid) or _is_closed(recordings_root(folder.path), gid)
        if is_closed and is_for_recordings(folder):
            found.append(folder)
    return found


def closed_problem(folder: UserFolder) -> str:
    return f"the permissions in {folder.path} keep the admin group from its recordings"


def how_to_open(folder: UserFolder) -> str:
    """The command with which root opens a folder to the admin group again.

    It runs as the folder's owner, so that a link in the folder can harm nobody else, but with the
    admin group, which the owner lacks. `g-s` and `{}/.` keep setgid off all files.
    """
    gid = os.stat(os.path.dirname(folder.path)).st_gid
    return (
        f"As root, run: env -C / setpriv --reuid={folder.owner} --regid={gid} --clear-groups "
        f"find {shlex.quote(folder.path)} -not -type l -exec chgrp -h {gid} {{}} ';' "
        "-exec chmod u+rwX,g+rX,g-s {} ';' -type d -exec chmod g+s {}/. ';'"
    )


def _is_closed(path: str, gid: int) -> bool:
    try:
        info = os.lstat(path)
    except OSError:
        return False
    if not stat.S_ISDIR(info.st_mode):
        return False
    return info.st_gid != gid or info.st_mode & _GROUP_BITS != _GROUP_BITS
