"""Add up wall time: for the job by line, for each rank, for loaders' workers, and over time."""

from collections import defaultdict

from slurm_profile.model.job_profile import WallSpan
from slurm_profile.model.wall import OF_JOB, OF_RANK, WallUse

# So many lines are stored for the job and for its loaders, and so many for each rank. The time of
# the others is kept without a line.
_STORED_LINES = 40
_RANK_LINES = 4
_MOST_ROWS = 4000
_MOST_RANKS = 1024
# A span is this share of the job's age, so that a month has 700 of them.
_SPAN_SHARE = 0.02
_LEAST_SPAN_S = 0.2

Times = defaultdict[WallUse, float]


class WallTally:
    """Rows are given with 0 `seconds`, and serve as keys."""

    def __init__(self) -> None:
        self._times: dict[tuple[str, int | None], Times] = {}
        self._rows = 0
        self._spans: list[tuple[float, float, defaultdict[str, float]]] = []
        self._open = defaultdict[str, float](float)

    def add(self, row: WallUse, seconds: float) -> None:
        if seconds <= 0:
            return
        if row.scope == OF_JOB:
            self._open[row.kind] += seconds
        owner = row.scope, row.rank
        if owner not in self._times and len(self._times) > _MOST_RANKS:
            return
        times = self._times.setdefault(owner, Times(float))
        if row not in times:
            self._rows += 1
        times[row] += seconds
        if self._rows > _MOST_ROWS + 64 * len(self._times):
            self._times = {
                owner: _largest(each, 4 * _stored_lines(owner[0]))
                for owner, each in self._times.items()
            }
            self._rows = sum(map(len, self._times.values()))

    def close_span(self, t_s: float) -> None:
        """End the present span at `t_s`, if it is long enough."""
        since_s = self._spans[-1][0] if self._spans else 0.0
        if t_s - since_s >= max(_SPAN_SHARE * t_s, _LEAST_SPAN_S):
            self._spans.append((t_s, t_s - since_s, self._open))
            self._open = defaultdict[str, float](float)

    def spans(self, t_s: float) -> list[WallSpan]:
        since_s = self._spans[-1][0] if self._spans else 0.0
        spans = [*self._spans, (t_s, max(t_s - since_s, 0), self._open)]
        return [
            WallSpan(end_s, dt_s, kind, round(seconds, 3))
            for end_s, dt_s, times in spans
            for kind, seconds in times.items()
        ]

    def rows(self) -> list[WallUse]:
        return [
            row._replace(seconds=round(seconds, 3))
            for (scope, _), times in self._times.items()
            for row, seconds in _largest(times, _stored_lines(scope)).items()
            if seconds >= 0.001
        ]


def _stored_lines(scope: str) -> int:
    return _RANK_LINES if scope == OF_RANK else _STORED_LINES


def _largest(times: Times, count: int) -> Times:
    """The same time, with a line for only the largest rows."""
    kept = Times(float)
    for place, (row, seconds) in enumerate(sorted(times.items(), key=lambda pair: -pair[1])):
        if place >= count:
            row = row._replace(function=None, file=None, line=None, call=None, loop=None)
        kept[row] += seconds
    return kept
