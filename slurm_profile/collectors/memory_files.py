"""Files that are kept in memory, as in /dev/shm. They count against a job's limit."""

import contextlib
import os
import stat
import time

from slurm_profile.collectors.budget import Budget
from slurm_profile.collectors.kernel_files import field_after, read_bytes
from slurm_profile.collectors.processes.process import read_stat
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.slurm.stepd import STEPD, read_title
from slurm_profile.system.files import list_folder
from slurm_profile.system.mounts import Mount, mount_of, read_mounts
from slurm_profile.text.units import MIB

# The files are looked for when the node's shared memory has changed by this many bytes, and by this
# share of what was found.
_CHANGE_BYTES = 16 * MIB
_CHANGE_SHARE = 0.02
# The searches' budget: CPU time at the start, a share of the time that passes, and entries in each.
_ALLOWANCE_S = 0.25
_TIME_SHARE = 0.0001
_MOST_ENTRIES = 20_000
# Once the budget is spent, there is still a search when the node's shared memory has come to rest
# above all searched levels, by this share of its growth. So their number grows with its logarithm.
_OVERDUE_SHARE = 0.05
_SYSTEM_FOLDERS = ("/sys/", "/proc/", "/dev/", "/run/")
_USERS_FOLDERS = ("/dev/shm/", "/run/shm/", "/run/user/")

# The bytes that each file holds, by its device and inode.
FileSizes = dict[tuple[int, int], int]


class MemoryFiles:
    """Follows the size of our user's files in memory that have changed since `since_time`.

    Without that time, it looks at no file and follows only the node's shared memory. That has
    `grown_bytes` over its lowest level, and moved by `change_bytes` since the last update.
    """

    def __init__(self, since_time: float | None, proc: str = "/proc") -> None:
        self._since_time = since_time
        self._proc = proc
        self.found_bytes = self.grown_bytes = self.change_bytes = 0
        self.sizes: FileSizes = {}
        # The part of the last rise that a search found no file for. It may just have been removed.
        self.unfound_bytes = 0
        # Whether a search has found that another Slurm job or step of our user's runs here.
        self.has_neighbour = False
        self.is_partial = since_time is None
        self._first_bytes: int | None = None
        self._looked_at_bytes = self._most_looked_at_bytes = self._node_bytes = 0
        self._budget = Budget(_ALLOWANCE_S)
        self._read_s = time.monotonic()

    def update(self, members: dict[int, Member]) -> None:
        node_bytes = int(field_after(read_bytes(f"{self._proc}/meminfo"), b"\nShmem:") or 0) * 1024
        is_first = self._first_bytes is None
        self._first_bytes = min(node_bytes, self._first_bytes or node_bytes)
        self.grown_bytes = node_bytes - self._first_bytes
        change_bytes = node_bytes - self._node_bytes
        self._node_bytes = node_bytes
        before_bytes = self.found_bytes
        self.unfound_bytes = 0
        if self._search_if_due(members, is_at_rest=abs(change_bytes) < MIB) and not is_first:
            self.unfound_bytes = max(change_bytes - max(self.found_bytes - before_bytes, 0), 0)
        # The job began before the first update, and only the files tell what has come since.
        self.change_bytes = self.found_bytes if is_first else change_bytes

    def _search_if_due(self, members: dict[int, Member], is_at_rest: bool) -> bool:
        """Returns whether it has searched."""
        node_bytes = self._node_bytes
        least_bytes = max(_CHANGE_BYTES, _CHANGE_SHARE * self.found_bytes)
        if self._since_time is None or abs(node_bytes - self._looked_at_bytes) < least_bytes:
            return False
        before_s = self._read_s
        self._read_s = time.monotonic()
        self._budget.add((self._read_s - before_s) * _TIME_SHARE)
        is_new_high = node_bytes - self._most_looked_at_bytes > _OVERDUE_SHARE * self.grown_bytes
        if self._budget.left_s <= 0 and not (is_at_rest and is_new_high):
            self.is_partial = True
            return False
        with self._budget:
            self._looked_at_bytes = node_bytes
            self._most_looked_at_bytes = max(self._most_looked_at_bytes, node_bytes)
            self.sizes = self._search(members, self._since_time)
            self.found_bytes = sum(self.sizes.values())
            if self.found_bytes and not self.has_neighbour:
                self.has_neighbour = _has_neighbour(self._proc)
        return True

    def _search(self, members: dict[int, Member], since_time: float) -> FileSizes:
        mounts = read_mounts(f"{self._proc}/self")
        places = {m.place for m in mounts if m.kind == "tmpfs"} | {os.environ.get("TMPDIR", "/tmp")}
        folders = [place for place in places if is_in_memory(place, mounts)]
        places |= {mount.place for mount in mounts}
        # A file that has been deleted, or never had a name, lives on while it is open.
        paths = [
            link
            for pid in members
            for name in list_folder(f"{self._proc}/{pid}/fd")
            if _is_nameless(link := f"{self._proc}/{pid}/fd/{name}", mounts)
        ]
        sizes: FileSizes = {}
        for path in paths:
            with contextlib.suppress(OSError):
                found = os.stat(path)
                sizes[found.st_dev, found.st_ino] = found.st_blocks * 512
        user, seen = os.geteuid(), 0
        while folders and seen < _MOST_ENTRIES:
            with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if (seen := seen + 1) >= _MOST_ENTRIES:
                        break
                    if entry.path not in places and (info := _status(entry)):
                        ours = info.st_uid == user
                        if stat.S_ISDIR(info.st_mode) and (ours or info.st_mode & stat.S_IWOTH):
                            folders.append(entry.path)
                        elif ours and info.st_ctime >= since_time:
                            sizes[info.st_dev, info.st_ino] = info.st_blocks * 512
        self.is_partial |= seen >= _MOST_ENTRIES
        return sizes


def _has_neighbour(proc: str) -> bool:
    own_job_id, own_step = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_STEP_ID")
    if own_job_id is None:
        return False
    for parent in _parents_of_users_processes(proc):
        status = read_stat(parent, proc)
        if status and status.name == STEPD and (title := read_title(parent, proc)):
            job_id, step = title
            if job_id != own_job_id or (step.isdecimal() and step != own_step):
                return True
    return False


def _parents_of_users_processes(proc: str) -> set[int]:
    parents, user = set(), os.geteuid()
    for name in filter(str.isdigit, list_folder(proc)):
        with contextlib.suppress(OSError):
            if os.stat(f"{proc}/{name}").st_uid == user and (status := read_stat(int(name), proc)):
                parents.add(status.parent)
    return parents


def is_in_memory(path: str, mounts: list[Mount]) -> bool:
    system = f"{path}/".startswith(_SYSTEM_FOLDERS) and not f"{path}/".startswith(_USERS_FOLDERS)
    return not system and (mount := mount_of(path, mounts)) is not None and mount.kind == "tmpfs"


def _is_nameless(link: str, mounts: list[Mount]) -> bool:
    try:
        path = os.readlink(link)
    except OSError:
        return False
    deleted = path.endswith(" (deleted)")
    return deleted and (path.startswith("/memfd:") or is_in_memory(path, mounts))


def _status(entry: "os.DirEntry[str]") -> os.stat_result | None:
    try:
        return entry.stat(follow_symlinks=False)
    except OSError:
        return None
