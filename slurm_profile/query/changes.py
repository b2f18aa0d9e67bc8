"""Tell which jobs' folders have changed, without opening a recording.

Publishing a recording changes the `ctime` of its job's folder and of that folder's shard. Neither
a copy nor the folder's owner can set a `ctime` back. So whoever keeps up with a store lists the
shards, and looks only into those that have changed.

A user's index remembers each folder's `stamp`, and so also sees what has gone. A site has too many
folders for that, so its archive remembers one time, up to which it has read them all.
"""

import contextlib
import math
import os
import time
import zlib
from collections.abc import Callable
from typing import NamedTuple

from slurm_profile.errors import cause
from slurm_profile.store import layout, packs
from slurm_profile.store.archive import Reached
from slurm_profile.store.user_folders import UserFolder, all_user_folders, is_for_recordings
from slurm_profile.system.files import SETTLED_NS

# A network file system may show a folder's old time for a minute.
SLACK_NS = 120 * 10**9
# The stamp of what changed too lately to prove, later on, that it has not changed again.
UNSETTLED = 0
_LARGEST_NS = 1 << 62


class Times(NamedTuple):
    """The `ctime` and the `mtime` of a shard, a pack, a job's folder or a recording.

    A copy may keep `modified_ns`, which therefore tells better how old the jobs in it are.
    """

    changed_ns: int
    modified_ns: int


class Changed(NamedTuple):
    """A job's folder that changed at `time_ns`. `key` is its path within `recordings/`."""

    time_ns: int
    user_folder: UserFolder
    key: str

    @property
    def name(self) -> str:
        return os.path.basename(self.user_folder.path)


class Changes(NamedTuple):
    """The changed `folders`, the oldest first.

    `closed` has the user folders that could not be read, each with the reason.
    """

    folders: list[Changed]
    closed: dict[UserFolder, str]
    is_complete: bool


def times_of(info: os.stat_result) -> Times:
    # A file's owner can set any mtime, even one that SQLite can't store.
    return Times(info.st_ctime_ns, min(max(info.st_mtime_ns, 1), _LARGEST_NS))


def stamp_of(*times: Times) -> int:
    """A number that changes whenever one of these files or folders does, or `UNSETTLED`."""
    if time.time_ns() - max(each.modified_ns for each in times) <= SETTLED_NS:
        return UNSETTLED
    return sum(each.changed_ns + each.modified_ns for each in times) % _LARGEST_NS


def folders_in(recordings: str, parent: str) -> dict[str, Times]:
    """The jobs' folders in a shard or a pack, by their keys. Raises OSError.

    With an empty `parent`, the shards and packs themselves.
    """
    path = os.path.join(recordings, parent)
    try:
        if packs.is_pack(parent):
            return _folders_in_pack(path, parent)
        return _folders_on_disk(path, parent)
    except (FileNotFoundError, NotADirectoryError):
        return {}


def job_folders(user_folder: UserFolder) -> list[Changed]:
    """All of a user's job folders, packed or not. Raises OSError."""
    return _changed_in(user_folder, 0, set(), lambda _: True)


def changes_since(
    root: str,
    reached: Reached,
    is_ours: Callable[[int], bool] = lambda number: True,
    deadline_s: float = math.inf,
) -> Changes:
    """The job folders of the site's store that the archive has yet to read.

    `is_ours` chooses among the shards, by a number that each has. The deadline is monotonic.
    """
    found: list[Changed] = []
    closed: dict[UserFolder, str] = {}
    for folder in all_user_folders(root):
        if time.monotonic() > deadline_s:
            return Changes(sorted(found), closed, is_complete=False)
        again = set(reached.again.get(os.path.basename(folder.path), ()))
        since_ns = 0 if "" in again else reached.time_ns - SLACK_NS
        try:
            found += _changed_in(folder, since_ns, again, is_ours)
        except OSError as error:
            if is_for_recordings(folder):
                closed[folder] = listing_problem(folder, error)
    return Changes(sorted(found), closed, is_complete=True)


def listing_problem(folder: UserFolder, error: OSError) -> str:
    return f"{error.filename or folder.path} can't be read ({cause(error)})"


def _changed_in(
    folder: UserFolder, since_ns: int, again: set[str], is_ours: Callable[[int], bool]
) -> list[Changed]:
    """One user's job folders that have changed since then, or whose keys are in `again`."""
    name = os.path.basename(folder.path)
    recordings = layout.recordings_root(folder.path)
    shards_again = {os.path.dirname(key) for key in again}
    found = []
    for shard, shard_times in folders_in(recordings, "").items():
        if shard_times.changed_ns < since_ns and shard not in shards_again:
            continue
        if not is_ours(zlib.crc32(os.fsencode(f"{name}/{shard}"))):
            continue
        for key, times in folders_in(recordings, shard).items():
            if times.changed_ns >= since_ns or key in again:
                found.append(Changed(times.changed_ns, folder, key))
    return found


def _folders_in_pack(path: str, pack: str) -> dict[str, Times]:
    times = times_of(os.lstat(path))
    try:
        return {f"{pack}/{name}": times for name in packs.folders_in(path)}
    except OSError:
        # Whoever reads this stand-in for its folders is told what is wrong with the pack.
        return {f"{pack}/all": times}


def _folders_on_disk(path: str, parent: str) -> dict[str, Times]:
    found = {}
    with os.scandir(path) as entries:
        for entry in entries:
            if not entry.name.isascii() or entry.name.startswith("."):
                continue
            if entry.is_dir() or (not parent and packs.is_pack(entry.name)):
                with contextlib.suppress(FileNotFoundError):
                    found[os.path.join(parent, entry.name)] = times_of(entry.stat())
    return found
