"""Find the job folders of the site's store that have changed since the archive last looked."""

import math
import os
import time
import zlib
from collections.abc import Callable
from typing import NamedTuple

from slurm_profile.errors import cause
from slurm_profile.query.jobs.cache import folder_facts
from slurm_profile.store import layout
from slurm_profile.store.archive import Reached
from slurm_profile.store.user_folders import UserFolder, all_user_folders, is_for_recordings

# A network file system may show a folder's old time for a minute.
SLACK_NS = 120 * 10**9


class Changed(NamedTuple):
    """A job's folder. `time_ns` is its `ctime`, which neither a copy nor its owner sets back."""

    time_ns: int
    user_folder: UserFolder
    key: str

    @property
    def name(self) -> str:
        return os.path.basename(self.user_folder.path)


class Changes(NamedTuple):
    """The oldest first. `closed` are the user folders that could not be read, and why."""

    folders: list[Changed]
    closed: dict[UserFolder, str]
    is_complete: bool


def job_folders(user_folder: UserFolder) -> list[Changed]:
    """All of them, packed or not. Raises OSError."""
    recordings = layout.recordings_root(user_folder.path)
    return [
        Changed(info.st_ctime_ns, user_folder, key)
        for shard in folder_facts(recordings, "")
        for key, info in folder_facts(recordings, shard).items()
    ]


def changes_since(
    root: str,
    reached: Reached,
    is_ours: Callable[[int], bool] = lambda number: True,
    deadline_s: float = math.inf,
) -> Changes:
    """`is_ours` chooses among shards, by a number that each has. The deadline is monotonic."""
    found: list[Changed] = []
    closed: dict[UserFolder, str] = {}
    for folder in all_user_folders(root):
        if time.monotonic() > deadline_s:
            return Changes(sorted(found), closed, False)
        name, recordings = os.path.basename(folder.path), layout.recordings_root(folder.path)
        again = set(reached.again.get(name, ()))
        since_ns = 0 if "" in again else reached.time_ns - SLACK_NS
        shards_again = set(map(os.path.dirname, again))
        try:
            for shard, info in folder_facts(recordings, "").items():
                is_wanted = info.st_ctime_ns >= since_ns or shard in shards_again
                if is_wanted and is_ours(zlib.crc32(os.fsencode(f"{name}/{shard}"))):
                    found += [
                        Changed(each.st_ctime_ns, folder, key)
                        for key, each in folder_facts(recordings, shard).items()
                        if each.st_ctime_ns >= since_ns or key in again
                    ]
        except OSError as error:
            if is_for_recordings(folder):
                closed[folder] = listing_problem(folder, error)
    return Changes(sorted(found), closed, True)


def listing_problem(folder: UserFolder, error: OSError) -> str:
    return f"{error.filename or folder.path} can't be read ({cause(error)})"
