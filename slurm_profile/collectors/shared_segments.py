"""The shared memory that a command holds, which other commands of the job may hold too.

A segment is a file in memory, or a mapping that the kernel treats as one. All of them have a
device and an inode, by which a reader can count each once among a node's recordings.
"""

import contextlib
import os
import time

from slurm_profile.collectors.budget import Budget
from slurm_profile.collectors.kernel_files import read_bytes
from slurm_profile.collectors.memory_files import FileSizes, is_in_memory
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.system.mounts import read_mounts
from slurm_profile.text.units import MIB

# Less shared memory than this is not worth a look.
_LEAST_BYTES = 16 * MIB
# The segments are looked at again when this share of the command's memory may have changed.
_CHANGE_SHARE = 0.02
# Segments under this share of its memory, and those past this many, count as the command's own.
# A loader makes a small one for each batch.
_LEAST_SHARE = 0.01
_MOST_SEGMENTS = 256
# The looks' budget: CPU time at the start, and a share of the time that passes.
_ALLOWANCE_S = 0.1
_TIME_SHARE = 0.0001
# How /proc names shared mappings that have no file. System V's inodes are numbered apart.
_SYSTEM_V = "/SYSV"
_NAMELESS = ("/memfd:", "/dev/zero (deleted)", "[anon_shmem", _SYSTEM_V)


class SharedSegments:
    """Splits a command's memory into that of listed segments, and the rest.

    `sizes` has the most that each listed segment can have held. `spared_bytes` is how much lower
    the command's peak is without them. What is in doubt counts as the rest.
    """

    def __init__(self, proc: str = "/proc") -> None:
        self.sizes: dict[str, int] = {}
        self._proc = proc
        self._budget = Budget(_ALLOWANCE_S)
        self._added_until_s = time.monotonic()
        self._moved_bytes = self._shared_bytes = 0
        self._listed_bytes = self._unlisted_bytes = 0
        self._peak_bytes = self._rest_peak_bytes = 0

    @property
    def spared_bytes(self) -> int:
        return self._peak_bytes - self._rest_peak_bytes

    def update(
        self,
        mem_bytes: int,
        members: dict[int, Member],
        changed: list[Member],
        file_bytes: int,
        files: FileSizes,
    ) -> None:
        """Take a sample. Of `mem_bytes`, `file_bytes` are unmapped parts of the `files`."""
        largest = max(members.values(), key=_shared_bytes, default=None)
        mapped_bytes = _shared_bytes(largest) if largest else 0
        shared_bytes = mapped_bytes + file_bytes
        self._moved_bytes += abs(shared_bytes - self._shared_bytes)
        self._moved_bytes += sum(member.moved_bytes for member in changed)
        self._shared_bytes = shared_bytes
        has_changed = self._moved_bytes > _CHANGE_SHARE * mem_bytes
        if shared_bytes >= _LEAST_BYTES and has_changed and self._can_afford_look():
            with self._budget:
                self._look(largest, files if file_bytes else {}, mem_bytes)
        in_segments_bytes = min(max(shared_bytes - self._unlisted_bytes, 0), self._listed_bytes)
        self._peak_bytes = max(self._peak_bytes, mem_bytes)
        self._rest_peak_bytes = max(self._rest_peak_bytes, mem_bytes - in_segments_bytes)

    def _can_afford_look(self) -> bool:
        before_s = self._added_until_s
        self._added_until_s = time.monotonic()
        self._budget.add((self._added_until_s - before_s) * _TIME_SHARE)
        return self._budget.left_s > 0

    def _look(self, member: Member | None, files: FileSizes, mem_bytes: int) -> None:
        found = {f"{device}:{inode}": size for (device, inode), size in files.items()}
        if member and _shared_bytes(member):
            maps = read_bytes(f"{self._proc}/{member.pid}/maps")
            if not maps:  # It has just ended.
                return
            found |= self._mapped(os.fsdecode(maps))
        self._moved_bytes = self._listed_bytes = self._unlisted_bytes = 0
        for key, size_bytes in found.items():
            has_room = len(self.sizes) < _MOST_SEGMENTS
            if key in self.sizes or (has_room and size_bytes >= _LEAST_SHARE * mem_bytes):
                self.sizes[key] = max(self.sizes.get(key, 0), size_bytes)
                self._listed_bytes += size_bytes
            else:
                self._unlisted_bytes += size_bytes

    def _mapped(self, maps: str) -> dict[str, int]:
        """The segments in a process's list of mappings, each with the most that it can hold."""
        mounts = read_mounts(f"{self._proc}/self")
        ends: dict[tuple[str, str, int], int] = {}
        for line in maps.split("\n"):
            fields = line.split(None, 5)
            # File systems without a disk have the major number 0.
            if len(fields) == 6 and fields[3].startswith("00:") and fields[4] != "0":
                span, _, offset, device, inode, path = fields
                start, end = (int(address, 16) for address in span.split("-"))
                mapping = (path, device, int(inode))
                ends[mapping] = max(ends.get(mapping, 0), int(offset, 16) + end - start)
        sizes = {}
        for (path, device, number), end_bytes in ends.items():
            identity = os.makedev(0, int(device.removeprefix("00:"), 16)), number
            key = f"{identity[0]}:{number}"
            if path.startswith(_NAMELESS):
                sizes[f"sysv:{number}" if path.startswith(_SYSTEM_V) else key] = end_bytes
            elif is_in_memory(path, mounts):
                sizes[key] = _held_bytes(path, identity) or end_bytes
        return sizes


def _shared_bytes(member: Member) -> int:
    return member.memory.shared_bytes


def _held_bytes(path: str, identity: tuple[int, int]) -> int | None:
    """The pages that a file in memory has, if it is still there. A sparse one has few."""
    with contextlib.suppress(OSError):
        found = os.lstat(path)
        if (found.st_dev, found.st_ino) == identity:
            return found.st_blocks * 512
    return None
