"""Tell a job's file I/O from what it sends through pipes, sockets and devices.

The kernel counts them as one. It does count apart what is written to most disks, and the open
descriptors of the busiest processes show where the rest goes. No file system is touched.
"""

import contextlib
import os
import time

from slurm_profile.collectors.base import Reading
from slurm_profile.collectors.budget import Budget
from slurm_profile.collectors.processes.descriptors import End, ends_of
from slurm_profile.collectors.processes.tree import COUNT_FIELDS, Member
from slurm_profile.system.mounts import Mount, mount_of, read_mounts
from slurm_profile.text.units import KIB

_READ, _WRITTEN = (COUNT_FIELDS.index(name) for name in ("read_bytes", "written_bytes"))
# A process is looked at once it has moved this much, within these limits.
_WORTH_BYTES, _MOST_PROCESSES, _MOST_REMEMBERED = 256 * KIB, 16, 4096
_ALLOWANCE_S, _TIME_SHARE = 0.1, 0.00005
# On these, the kernel counts every write of a process's. On GPFS or tmpfs, for example, it doesn't.
_COUNTING = {"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "nfs", "nfs4", "overlay"}
_GENERATORS = ("/dev/zero", "/dev/random", "/dev/urandom")


class Streams:
    """Splits the job's totals as it has seen its processes' bytes go."""

    def __init__(self, proc: str = "/proc") -> None:
        self._proc = proc
        self._budget, self._added_until_s = Budget(_ALLOWANCE_S), time.monotonic()
        self._looked: dict[Member, tuple[float, float]] = {}
        self._positions: dict[tuple[int, str], int] = {}
        self._readers: dict[str, set[int]] = {}
        self._mounts: list[Mount] = []
        # Whether it may write to files that the kernel keeps no count of.
        self.has_uncounted = False
        # The bytes that were seen: all reads, and those from devices; all writes, those to files,
        # and those that went to another process of the job.
        self._read = self._generated = self._written = self._filed = self._passed = 0.0

    def split(self, reading: Reading, members: dict[int, Member], changed: list[Member]) -> None:
        if "written_bytes" not in reading or "read_bytes" not in reading:
            return
        if due := [m for m in changed if m.pid in members and sum(self._moved(m)) >= _WORTH_BYTES]:
            self._look_within_budget(due, members)
        read, written = reading["read_bytes"], reading["written_bytes"]
        filed = min(max(reading.get("disk_written_bytes", 0), self._filed), written)
        passed = min(_part(written - filed, self._passed, self._written - self._filed), read)
        filed = written - passed if self.has_uncounted else filed
        others = min(passed + _part(read, self._generated, self._read), read)
        others = min(others, max(read - reading.get("disk_read_bytes", 0), 0))
        reading |= {"written_bytes": filed, "piped_written_bytes": written - filed}
        reading |= {"read_bytes": read - others, "piped_read_bytes": others}

    def note_folder(self, pid: int) -> None:
        """A process may write to files in its folder too quickly to be seen."""
        self._mounts = self._mounts or read_mounts(f"{self._proc}/{pid}")
        with contextlib.suppress(OSError):
            mount = mount_of(os.readlink(f"{self._proc}/{pid}/cwd"), self._mounts)
            self.has_uncounted |= mount is not None and mount.kind not in _COUNTING

    def _moved(self, member: Member) -> tuple[float, float]:
        read, written = self._looked.get(member, (0, 0))
        return member.counts[_READ] - read, member.counts[_WRITTEN] - written

    def _look_within_budget(self, due: list[Member], members: dict[int, Member]) -> None:
        before_s, self._added_until_s = self._added_until_s, time.monotonic()
        self._budget.add((self._added_until_s - before_s) * _TIME_SHARE)
        if self._budget.left_s > 0:
            with self._budget:
                self._look(sorted(due, key=lambda m: -sum(self._moved(m)))[:_MOST_PROCESSES])
        if len(self._looked) + len(self._positions) + len(self._readers) > _MOST_REMEMBERED:
            self._looked = {m: seen for m, seen in self._looked.items() if m.pid in members}
            self._positions = {k: at for k, at in self._positions.items() if k[0] in members}
            self._readers.clear()

    def _look(self, due: list[Member]) -> None:
        opened = {member: ends for member in due if (ends := ends_of(member.pid, self._proc))}
        for member, ends in opened.items():
            for end in (end for end in ends if end.reads and end.mount is None):
                self._readers.setdefault(end.name, set()).add(member.pid)
        sent = received = 0.0
        for member, ends in opened.items():
            read, written = self._moved(member)
            self._looked[member] = member.counts[_READ], member.counts[_WRITTEN]
            # What it has taken over from ended children did not go through its own descriptors.
            if member.stat.children_faults and not any(self._is_inside(member, e) for e in ends):
                continue
            from_files, to_files = self._advance(member.pid, ends)
            self._read, self._written = self._read + read, self._written + written
            inside = [end for end in ends if self._is_inside(member, end)]
            own_files = [e for e in ends if e.writes and e.mount and e.number != "2"]
            if any(end.writes for end in inside):
                sent += max(written - to_files, 0)
                self._filed += min(to_files, written)
            elif own_files:
                self._filed += written
            if any(end.name in _GENERATORS for end in ends if end.reads):
                self._generated += max(read - from_files, 0)
            elif any(end.reads and end.name.startswith(("pipe:", "socket:")) for end in ends):
                received += max(read - from_files, 0)
            if written >= _WORTH_BYTES:
                self.note_folder(member.pid)
                kinds = {m.kind for m in self._mounts if any(e.mount == m.id for e in own_files)}
                self.has_uncounted |= not kinds <= _COUNTING
        # What nobody read has gone to files that were closed again, or has left the job.
        self._passed += min(sent, received)

    def _is_inside(self, member: Member, end: End) -> bool:
        """Whether another of the job's processes may read what it writes there."""
        readers = self._readers.get(end.name, set()) - {member.pid}
        shared = end.name.startswith("pipe:") and bool(readers)
        return end.writes and (shared or (end.name.startswith("socket:") and int(end.number) > 2))

    def _advance(self, pid: int, ends: list[End]) -> tuple[int, int]:
        """How far it has read and written in the files that it has open."""
        moved = [0, 0]
        for end in (end for end in ends if end.mount and end.number != "2"):
            key = pid, f"{end.number} {end.name}"
            moved[end.writes] += max(end.position - self._positions.get(key, 0), 0)
            self._positions[key] = end.position
        return moved[0], moved[1]


def _part(total: float, part: float, whole: float) -> float:
    return total * min(part / whole, 1) if whole > 0 else 0
