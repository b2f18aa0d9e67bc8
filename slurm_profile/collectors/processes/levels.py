"""How much memory, and how many processes, a workload has at each sample."""

import math
import time

from slurm_profile.collectors.base import Reading
from slurm_profile.collectors.processes.ended_pages import NOTHING_TAKEN, EndedPages, Reaped, Taken
from slurm_profile.collectors.processes.high_water import HighWater
from slurm_profile.collectors.processes.last_growth import LastGrowth
from slurm_profile.collectors.processes.memory import TreeMemory, uses_parents_memory
from slurm_profile.collectors.processes.tree import Member

# What a process this old did before our first look is no part of the recording.
_JOINED_LATE_S = 10


class Levels:
    """The memory and the counts of a workload's processes, and their peaks so far."""

    def __init__(self) -> None:
        self.peak_bytes = 0
        self.marks = HighWater()
        self.last_growth = LastGrowth()
        self._ended_pages = EndedPages()
        self._sampled_s: float | None = None
        # The most that they may have held between two samples.
        self._between_bytes = 0
        self._memory = TreeMemory()
        self._cache_bytes = 0.0
        self._size = 0
        self._process_counts: Reading = {}

    def take_cgroup(self, found: Reading, tree: Reading, own_bytes: int) -> None:
        """Make a cgroup's memory in `found` the workload's own. `tree` has the file I/O so far."""
        self._cache_bytes = max(self._cache_bytes, found.pop("cache_bytes"))
        # The kernel's mark includes page cache, which any file I/O may have filled unseen.
        cache_bytes = self._cache_bytes + tree.get("read_bytes", 0) + tree.get("written_bytes", 0)
        mark = found.get("high_water_bytes", 0)
        found["high_water_bytes"] = mark - cache_bytes - own_bytes if cache_bytes < mark / 10 else 0
        found["mem_bytes"] -= own_bytes
        if found["mem_bytes"] <= 0:
            del found["mem_bytes"]

    @property
    def possible_bytes(self) -> int:
        """The most that the processes may have held unseen."""
        return max(self._between_bytes, self._memory.unread_bytes)

    def complete(
        self,
        reading: Reading,
        members: dict[int, Member],
        changed: list[Member],
        reaped: Reaped,
        more_bytes: int,
    ) -> None:
        """Add to `reading` what a cgroup has not given. `more_bytes` lie outside the processes."""
        by_cgroup, has_mark = "mem_bytes" in reading, reading.get("high_water_bytes")
        moved = sum(member.moved_bytes for member in changed)
        if changed or len(members) != self._size:
            self._process_counts = _process_counts(members)
        reading |= self._process_counts | reading
        if self._process_counts and "mem_bytes" not in reading:
            # What a process that has ended shared with others is now theirs.
            same = len(members) == self._size
            if total_bytes := self._memory.total_bytes(members, moved if same else math.inf):
                reading["mem_bytes"] = total_bytes
        self._size = len(members)
        if more_bytes and not by_cgroup:
            reading["mem_bytes"] = reading.get("mem_bytes", 0) + more_bytes
        mark = max(self.marks.update(members, changed), reading.pop("high_water_bytes", 0))
        held_bytes = int(reading.get("mem_bytes", 0))
        length_s, taken = self._taken(members, changed, reaped, reading.get("cpu_system_s", 0))
        if has_mark:
            taken = NOTHING_TAKEN
        elif self.marks.risen_bytes:
            self._between_bytes = max(self._between_bytes, held_bytes + self.marks.risen_bytes)
        self.last_growth.update(length_s, self.marks.old_marks, taken, held_bytes)
        # A new mark was reached since the last sample, so it belongs to this one.
        if mark > max(self.peak_bytes, reading.get("mem_bytes", 0)):
            reading["mem_bytes"] = mark
        self.peak_bytes = max(self.peak_bytes, int(reading.get("mem_bytes", 0)))

    def _taken(
        self, members: dict[int, Member], changed: list[Member], reaped: Reaped, system_s: float
    ) -> tuple[float, Taken]:
        """The time since the last sample, and what the processes that ended in it took."""
        before_s, self._sampled_s = self._sampled_s, time.monotonic()
        length_s = math.inf if before_s is None else self._sampled_s - before_s
        taken = self._ended_pages.update(length_s, members, changed, reaped, system_s)
        if before_s is None and any(m.stat.age_s() > _JOINED_LATE_S for m in members.values()):
            return length_s, NOTHING_TAKEN
        return length_s, taken


def _process_counts(members: dict[int, Member]) -> Reading:
    alive = [member for member in members.values() if member.stat.state != b"Z"]
    if not alive:
        return {}
    blocked = {member.pid for member in alive if member.stat.state == b"D"}
    # A process also blocks while the child that it has started runs in its memory.
    starting = {m.stat.parent for m in alive if uses_parents_memory(m, members)} if blocked else ()
    return {
        "processes": len(alive),
        "blocked": len(blocked.difference(starting)),
        "threads": sum([member.stat.threads for member in alive]),
        "swap_bytes": sum([member.memory.swap_bytes for member in alive]),
    }
