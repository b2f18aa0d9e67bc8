"""How much processes may have held together, if they were still growing when last seen.

A process's high-water mark is gone once it has ended. All that the kernel tells later is the
highest mark of any ended process, and that bounds each one's growth.
"""

import heapq
import math
from typing import NamedTuple

from slurm_profile.collectors.kernel_files import TICK_S
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.text.units import MIB

# A program is growing if the mark of one of its processes rose by this much between two samples.
_GROWTH_BYTES = 32 * MIB
# A process that had to share its CPU may have had all of it afterwards.
_MOST_SPEED_UP = 2
# One that slows down may speed up again. It keeps this share of its rate from sample to sample.
_KEPT_SHARE = 0.5
_INTERVALS_KEPT = 16


class _Growing(NamedTuple):
    mark_bytes: int
    bytes_per_s: float


class _Interval(NamedTuple):
    """Between two samples. `known_bytes` is the first one's memory, and the survivors' growth."""

    known_bytes: int
    length_s: float
    ended: list[_Growing]

    def most_bytes(self, highest_mark_bytes: float = math.inf) -> float:
        return self.known_bytes + sum(
            min(each.bytes_per_s * self.length_s, max(highest_mark_bytes - each.mark_bytes, 0))
            for each in self.ended
        )


class LastGrowth:
    """The intervals in which a growing process ended."""

    def __init__(self) -> None:
        self._growing: dict[Member, _Growing] = {}
        self._intervals: list[_Interval] = []
        self._held_bytes = 0
        self._sampled_s = 0.0

    def update(
        self,
        now_s: float,
        members: dict[int, Member],
        old_marks: dict[Member, int],
        held_bytes: int,
    ) -> None:
        """`old_marks` are of the members whose mark has risen. A new one's is 0."""
        length_s = now_s - self._sampled_s
        ended = [
            growing
            for member, growing in self._growing.items()
            if members.get(member.pid) is not member or not member.memory.peak_bytes
        ]
        if ended:
            risen_bytes = sum(m.memory.peak_bytes - old for m, old in old_marks.items() if old)
            self._intervals.append(_Interval(self._held_bytes + risen_bytes, length_s, ended))
            self._intervals = heapq.nlargest(_INTERVALS_KEPT, self._intervals, _Interval.most_bytes)
        self._growing = self._still_growing(old_marks, length_s)
        self._held_bytes, self._sampled_s = held_bytes, now_s

    def most_bytes(self, highest_mark_bytes: int) -> int:
        """`highest_mark_bytes` is that of all ended processes, or 0 if it is unknown."""
        if not highest_mark_bytes:
            return 0
        return int(
            max((each.most_bytes(highest_mark_bytes) for each in self._intervals), default=0)
        )

    def _still_growing(
        self, old_marks: dict[Member, int], length_s: float
    ) -> dict[Member, _Growing]:
        """A process that has only begun to grow may do so as fast as the others of its program."""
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
