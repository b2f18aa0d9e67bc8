"""Keep where every process was: when the job stood still, and just before its time limit."""

import json
from collections.abc import Callable

from slurm_profile.model.stacks import StackGroup
from slurm_profile.model.wall import FROZEN, FROZEN_SHARE, IDLE, TIME_LIMIT, StallStack

_LEAST_S = 3.0
# A job may go on for long with next to no CPU time, and then hang. That is a stall of its own, if
# it began this much later, is this long, and is so many times as long as any earlier wait.
_LATE_S = 10.0
_UNUSUAL_FACTOR = 2
_MOST_GROUPS = 24
_MOST_FRAMES = 64
# A younger job is published often anyway.
_OLD_S = 60


class _Stall:
    def __init__(self, reason: str, from_s: float) -> None:
        self.reason = reason
        self.from_s = self.to_s = self.taken_s = from_s
        self.frozen_s = 0.0
        self.groups: list[StackGroup] = []

    @property
    def length_s(self) -> float:
        return self.to_s - self.from_s


class Stalls:
    """The longest stall, the last, a hang within one, and the moment before the time limit."""

    def __init__(self, snapshot: Callable[[], list[StackGroup]]) -> None:
        self.has_news = False
        self._snapshot = snapshot
        self._longest: _Stall | None = None
        self._last: _Stall | None = None
        self._hang: _Stall | None = None
        self._at_limit: _Stall | None = None
        # In the last stall: how long the leaders have not moved, and the longest such time before.
        self._frozen_s = self._usual_s = 0.0
        self._is_hanging = False

    def update(self, age_s: float, idle_s: float, frozen_s: float) -> None:
        """For `idle_s` the job has not worked, and for `frozen_s` its leaders have not moved."""
        length_s = max(idle_s, frozen_s)
        if length_s < _LEAST_S:
            return
        from_s = max(age_s - length_s, 0)
        stall = self._last
        if stall is None or from_s > stall.to_s - _LEAST_S / 2:
            stall = self._last = _Stall(IDLE, from_s)
            self._frozen_s = self._usual_s = 0.0
            self._is_hanging = False
        stall.to_s = age_s
        if frozen_s < self._frozen_s:
            self._usual_s = max(self._usual_s, self._frozen_s)
            self._is_hanging = False
        self._frozen_s = frozen_s
        if stall.length_s - frozen_s <= _LATE_S:
            stall.frozen_s = max(stall.frozen_s, frozen_s)
        elif frozen_s > max(_LATE_S, _UNUSUAL_FACTOR * self._usual_s):
            self._follow_hang(age_s, frozen_s)
        stall.reason = FROZEN if stall.frozen_s > FROZEN_SHARE * stall.length_s else IDLE
        # The stacks are taken again as the stall grows, but not each time: at the job's end its
        # processes leave their places.
        has_grown = stall.length_s > 2 * (stall.taken_s - stall.from_s)
        has_thawed = stall.reason == FROZEN and frozen_s < stall.frozen_s
        if not stall.groups or (has_grown and not has_thawed):
            self.has_news |= not stall.groups and stall.from_s > _OLD_S
            stall.groups = self._snapshot()
            stall.taken_s = age_s
        if self._longest is None or stall.length_s > self._longest.length_s:
            self._longest = stall

    def note_limit(self, age_s: float) -> None:
        """Call it while the time limit is near, and not after it."""
        if groups := self._snapshot():
            self._at_limit = _Stall(TIME_LIMIT, age_s)
            self._at_limit.groups = groups

    def _follow_hang(self, age_s: float, frozen_s: float) -> None:
        if self._hang is None or not self._is_hanging:
            self._hang = _Stall(FROZEN, age_s - frozen_s)
            self._hang.groups = self._snapshot()
            self._is_hanging = self.has_news = True
        self._hang.to_s = age_s

    def rows(self) -> list[StallStack]:
        kept = [self._longest, self._last, self._hang, self._at_limit]
        stalls = filter(None, dict.fromkeys(kept))
        return [_row(stall, group) for stall in stalls for group in stall.groups[:_MOST_GROUPS]]


def _row(stall: _Stall, group: StackGroup) -> StallStack:
    frames = group.frames
    if len(frames) > _MOST_FRAMES:
        frames = frames[: _MOST_FRAMES * 3 // 4] + frames[-_MOST_FRAMES // 4 :]
    return StallStack(
        reason=stall.reason,
        from_s=round(stall.from_s, 3),
        to_s=round(stall.to_s, 3),
        pids=" ".join(map(str, group.pids)),
        ranks=" ".join(map(str, group.ranks)),
        program=group.program,
        leads=int(group.leading),
        state=group.state,
        kind=group.kind,
        call=group.call,
        frames=json.dumps(frames, separators=(",", ":")),
    )
