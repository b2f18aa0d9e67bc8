"""How much memory, and how many processes, a workload has at each sample."""

import math

from slurm_profile.collectors.base import Reading
from slurm_profile.collectors.processes.high_water import HighWater
from slurm_profile.collectors.processes.memory import TreeMemory, uses_parents_memory
from slurm_profile.collectors.processes.process import Reaped
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.collectors.processes.unseen_memory import UnseenMemory


class Levels:
    """The memory and the counts of a workload's processes, and their peaks so far."""

    def __init__(self) -> None:
        self.peak_bytes = 0
        # The memory at the last sample itself, without any higher mark from before it.
        self.present_bytes = 0
        self._marks = HighWater()
        self._unseen = UnseenMemory(self._marks)
        self._memory = TreeMemory()
        self._cache_bytes = 0.0
        self._size = 0
        self._process_counts: Reading = {}

    def take_cgroup(self, found: Reading, tree: Reading, own_bytes: int) -> None:
        """Take the recorder's `own_bytes` and the page cache out of a cgroup's reading, `found`.

        `tree` has the job's file I/O so far.
        """
        self._cache_bytes = max(self._cache_bytes, found.pop("cache_bytes"))
        # The kernel's mark includes page cache, which any file I/O may have filled unseen.
        cache_bytes = self._cache_bytes + tree.get("read_bytes", 0) + tree.get("written_bytes", 0)
        mark = found.get("high_water_bytes", 0)
        found["high_water_bytes"] = mark - cache_bytes - own_bytes if cache_bytes < mark / 10 else 0
        found["mem_bytes"] -= own_bytes
        if found["mem_bytes"] <= 0:
            del found["mem_bytes"]

    def known_peak_bytes(self, ended_mark_bytes: int | None) -> int:
        """The samples' peak, or the high-water mark of an ended process if that is higher."""
        least_bytes, _ = self._marks.of_ended(ended_mark_bytes or 0)
        return max(least_bytes, self.peak_bytes)

    def possible_peak_bytes(self, ended_mark_bytes: int | None) -> float:
        """The most that the processes may have held without being seen to."""
        unseen_bytes = self._unseen.most_bytes(self.peak_bytes, ended_mark_bytes)
        return max(unseen_bytes, self._memory.unread_bytes)

    def complete(
        self,
        reading: Reading,
        members: dict[int, Member],
        changed: list[Member],
        reaped: list[Reaped],
        more_bytes: int,
    ) -> None:
        """Add to `reading` the levels that no cgroup has given.

        `more_bytes` is the job's memory outside its processes, such as files in /dev/shm.
        """
        by_cgroup = "mem_bytes" in reading
        cgroup_mark = reading.pop("high_water_bytes", 0)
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
        self.present_bytes = int(reading.get("mem_bytes", 0))
        mark = max(self._marks.update(members, changed), cgroup_mark)
        self._unseen.update(reading, members, changed, reaped, has_cgroup_peak=bool(cgroup_mark))
        # A new mark was reached since the last sample, so it belongs to this one.
        if mark > max(self.peak_bytes, reading.get("mem_bytes", 0)):
            reading["mem_bytes"] = mark
        self.peak_bytes = max(self.peak_bytes, int(reading.get("mem_bytes", 0)))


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
