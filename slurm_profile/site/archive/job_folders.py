"""Remove a job's folder from a user's store, unless a recording has arrived in it meanwhile.

The folder is first hidden, so that nothing more can arrive, and then compared with what the caller
saw. A run that is killed in between leaves it hidden, and the next puts it back.
"""

import contextlib
import os
import re
import shutil
import time

from slurm_profile.system.files import PARTIAL
from slurm_profile.text.units import DAY_S

_HIDDEN = re.compile(r"\.(.+)\.[0-9a-f]{16}\.hidden")


def stamp_of(path: str) -> str:
    """A text that changes when a pack is replaced, or a job's folder gets a new file."""
    files = [(os.path.basename(path), os.lstat(path))]
    if os.path.isdir(path):
        files = [(name, os.lstat(os.path.join(path, name))) for name in sorted(os.listdir(path))]
    return repr([(name, info.st_ino, info.st_size, info.st_mtime_ns) for name, info in files])


def remove_folder(path: str, stamp: str) -> bool:
    """Remove the folder if it still has that stamp. Readers see all of the job or none of it."""
    shard, name = os.path.split(path)
    token = os.urandom(8).hex()
    hidden = os.path.join(shard, f".{name}.{token}.hidden")
    os.rename(path, hidden)
    if stamp_of(hidden) != stamp:
        _put_back(hidden, path)
        return False
    doomed = os.path.join(shard, f".{token}{PARTIAL}")
    os.rename(hidden, doomed)
    shutil.rmtree(doomed)
    return True


def clear_up(shard: str) -> None:
    """Undo what a killed `site prune` or a killed recorder has left in a shard."""
    for entry in list(os.scandir(shard)):
        if not entry.name.startswith(".") or entry.is_symlink():
            continue
        if (hidden := _HIDDEN.fullmatch(entry.name)) and entry.is_dir():
            _put_back(entry.path, os.path.join(shard, hidden[1]))
        elif entry.name.endswith(PARTIAL) and entry.is_dir():
            shutil.rmtree(entry.path)
        elif entry.name.endswith(PARTIAL):
            with contextlib.suppress(FileNotFoundError):
                if entry.stat().st_mtime < time.time() - DAY_S:
                    os.unlink(entry.path)


def _put_back(hidden: str, path: str) -> None:
    """Move a hidden folder back. A file that was published again meanwhile is newer, and stays."""
    if not os.path.lexists(path):
        os.rename(hidden, path)
        return
    for name in os.listdir(hidden):
        if not os.path.lexists(os.path.join(path, name)):
            os.rename(os.path.join(hidden, name), os.path.join(path, name))
    shutil.rmtree(hidden)
