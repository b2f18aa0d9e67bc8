"""How much processes may have held together after the last sample before their end.

A process's high-water mark is gone once it has ended. The kernel later tells how many pages the
ended processes took, and tells the wrapper the highest mark of any of them.
"""

import heapq
import math
from collections import Counter
from typing import NamedTuple

from slurm_profile.collectors.kernel_files import TICK_S
from slurm_profile.collectors.processes.ended_pages import STARTING_S, Taken
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.text.units import MIB

# A program is growing if the mark of one of its processes rose by this much between two samples.
_GROWTH_BYTES = 32 * MIB
# A process that had to share its CPU may have had all of it afterwards.
_MOST_SPEED_UP = 2
# A process that slows down may speed up again, so it keeps this share of its rate of growth from
# one sample to the next.
_KEPT_SHARE = 0.5
_INTERVALS_KEPT = 16
# A sleeping process with less CPU time than this is taken for a `sleep` or a waiting shell.
_WORKING_S = 0.05
# A working process may take and free the same pages many times. So its pages count only if they
# come to this many times the peak.
_FAR_MORE = 1.8
# A loop of short commands may take this many times as much in one interval as in another.
_LOOP_SPREAD = 2


class _Growing(NamedTuple):
    mark_bytes: int
    bytes_per_s: float


class _Interval(NamedTuple):
    """The time between two samples.

    `known_bytes` is the memory at the first, plus the growth of the processes that lived on.
    `taken_bytes` and `others_bytes` are as in `Taken`. If it `has_worker`, a process that was seen
    at work has ended, and may have taken those pages one after another.
    """

    known_bytes: int
    length_s: float
    ended: list[_Growing]
    taken_bytes: float
    others_bytes: int
    has_worker: bool

    def grown_bytes(self, highest_mark_bytes: float = math.inf) -> float:
        """The job's memory if the ended processes went on growing as they were seen to."""
        growth_bytes = sum(
            min(each.bytes_per_s * self.length_s, max(highest_mark_bytes - each.mark_bytes, 0))
            for each in self.ended
        )
        return self.known_bytes + min(growth_bytes, self.taken_bytes)

    def burst_bytes(self) -> int:
        """The job's memory if all the pages that ended processes took were held at once."""
        return self.known_bytes + self.others_bytes


class LastGrowth:
    """The intervals in which processes that ended may have held the most."""

    def __init__(self) -> None:
        self._growing: dict[Member, _Growing] = {}
        self._grown: list[_Interval] = []
        self._bursts: list[_Interval] = []
        self._held_bytes = 0
        # The processes that the last sample was the first to see.
        self._new: set[Member] = set()
        # The most that a loop of short commands took between two samples that both saw it.
        self._loop_bytes = 0

    def update(
        self, length_s: float, old_marks: dict[Member, int], taken: Taken, held_bytes: int
    ) -> None:
        """Add an interval. `old_marks` has the earlier mark of each member whose mark has risen."""
        new = {member for member, old_bytes in old_marks.items() if not old_bytes}
        interval = _Interval(
            known_bytes=self._held_bytes + _risen_bytes(old_marks),
            length_s=length_s,
            ended=[self._growing[member] for member in taken.ended if member in self._growing],
            taken_bytes=math.inf if taken.all_bytes is None else taken.all_bytes,
            others_bytes=taken.others_bytes,
            has_worker=_has_worker(taken, self._new),
        )
        short_lived = self._new.intersection(taken.ended)
        if any(map(_is_working, short_lived)) and any(map(_is_working, new)):
            self._loop_bytes = max(self._loop_bytes, taken.all_bytes or 0)
        if interval.ended:
            self._grown.append(interval)
            self._grown = heapq.nlargest(_INTERVALS_KEPT, self._grown, _Interval.grown_bytes)
        if interval.others_bytes:
            self._bursts.append(interval)
            self._bursts = heapq.nlargest(_INTERVALS_KEPT, self._bursts, _Interval.burst_bytes)
        self._growing = self._still_growing(old_marks, length_s)
        self._held_bytes = held_bytes
        self._new = new

    def most_bytes(self, peak_bytes: int, highest_mark_bytes: float, grew_unseen: bool) -> float:
        """The most that the job may have held in any interval in which processes ended.

        `highest_mark_bytes` is that of all ended processes, and infinite if it is unknown.
        `grew_unseen` is whether one of them may have had a far higher mark than any was seen with.
        """
        sizes = [each.grown_bytes(highest_mark_bytes) for each in self._grown]
        for each in self._bursts:
            if each.others_bytes <= _LOOP_SPREAD * self._loop_bytes:
                continue
            if not each.has_worker or (grew_unseen and each.burst_bytes() > _FAR_MORE * peak_bytes):
                sizes.append(each.burst_bytes())
        return max(sizes, default=0)

    def _still_growing(
        self, old_marks: dict[Member, int], length_s: float
    ) -> dict[Member, _Growing]:
        """The processes that are growing, each at the rate of the fastest one of its name."""
        rates: dict[str, float] = {}
        for member, old_bytes in old_marks.items():
            rate = 0.0
            if member in self._growing:
                rate = _KEPT_SHARE * self._growing[member].bytes_per_s
            rise_bytes = member.memory.peak_bytes - old_bytes
            is_inherited = member.stat.forked and not old_bytes
            if rise_bytes >= _GROWTH_BYTES and not is_inherited:
                took_s = max(min(length_s, member.stat.age_s()), TICK_S)
                rate = max(rate, _MOST_SPEED_UP * rise_bytes / took_s)
            rates[member.stat.name] = max(rates.get(member.stat.name, 0), rate)
        return {
            member: _Growing(member.memory.peak_bytes, rates[member.stat.name])
            for member in old_marks
            if rates[member.stat.name]
        }


def _has_worker(taken: Taken, seen_once: set[Member]) -> bool:
    """Whether a process that was seen at work has ended.

    Several that were seen only as they started side by side do not count: they are as good as
    unseen.
    """
    starting = Counter(
        (member.stat.parent, member.stat.name)
        for member in taken.ended
        if member in seen_once or member.cpu_s < STARTING_S
    )
    return any(
        _is_working(member) and starting[member.stat.parent, member.stat.name] < 2
        for member in taken.ended
        if member not in taken.counted
    )


def _risen_bytes(old_marks: dict[Member, int]) -> int:
    return sum(member.memory.peak_bytes - old for member, old in old_marks.items() if old)


def _is_working(member: Member) -> bool:
    return member.stat.state in (b"R", b"D") or member.cpu_s > _WORKING_S
