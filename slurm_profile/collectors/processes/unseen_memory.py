"""The one upper bound on the memory that a job may have held between its samples.

Live processes bound it by their high-water marks. Ended ones have lost their marks, and bound it
by how fast they grew and how many pages they took. The bound is never shown as a peak: it only
decides whether the peak is called uncertain.
"""

import math
import time

from slurm_profile.collectors.base import Reading
from slurm_profile.collectors.processes.ended_pages import NOTHING_TAKEN, EndedPages
from slurm_profile.collectors.processes.high_water import HighWater
from slurm_profile.collectors.processes.last_growth import LastGrowth
from slurm_profile.collectors.processes.process import Reaped
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.model.recording import is_much_more

# What a process this old did before our first look is no part of the recording.
_JOINED_LATE_S = 10


class UnseenMemory:
    def __init__(self, marks: HighWater) -> None:
        self._marks = marks
        self._ended_pages = EndedPages()
        self._last_growth = LastGrowth()
        self._sampled_s: float | None = None
        self._of_live_bytes = 0

    def update(
        self,
        reading: Reading,
        members: dict[int, Member],
        changed: list[Member],
        reaped: list[Reaped],
        has_cgroup_peak: bool,
    ) -> None:
        """Call it after the marks are updated. A cgroup's own peak leaves nothing unseen."""
        before_s = self._sampled_s
        self._sampled_s = time.monotonic()
        length_s = math.inf if before_s is None else self._sampled_s - before_s
        held_bytes = int(reading.get("mem_bytes", 0))
        # Page cache can spoil the cgroup's peak at any time, so the counts are always followed.
        unexplained = self._ended_pages.follow(length_s, members, changed, reading)
        joined_late = before_s is None and any(
            member.stat.age_s() > _JOINED_LATE_S for member in members.values()
        )
        has_news = changed or unexplained.faults or unexplained.ended
        taken = NOTHING_TAKEN
        if has_news and not (has_cgroup_peak or joined_late):
            taken = self._ended_pages.taken(unexplained, length_s, reaped)
        if self._marks.risen_bytes and not has_cgroup_peak:
            self._of_live_bytes = max(self._of_live_bytes, held_bytes + self._marks.risen_bytes)
        self._last_growth.update(length_s, self._marks.old_marks, taken, held_bytes)

    def most_bytes(self, sampled_peak_bytes: int, ended_mark_bytes: int | None) -> float:
        """`ended_mark_bytes` is the highest mark of any ended process, if the recorder is told."""
        least_bytes, of_largest_bytes = self._marks.of_ended(ended_mark_bytes or 0)
        peak_bytes = max(least_bytes, sampled_peak_bytes)
        if ended_mark_bytes is None:
            of_ended_bytes = self._last_growth.most_bytes(peak_bytes, math.inf, grew_unseen=True)
        else:
            grew_unseen = is_much_more(least_bytes, min(sampled_peak_bytes, self._marks.seen_bytes))
            of_ended_bytes = self._last_growth.most_bytes(peak_bytes, ended_mark_bytes, grew_unseen)
        return max(self._of_live_bytes, of_largest_bytes, of_ended_bytes)
