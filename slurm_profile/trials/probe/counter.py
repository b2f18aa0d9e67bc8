"""Read a step counter from a program's output, as it comes."""

import re

from slurm_profile.settings.progress import Pattern
from slurm_profile.text.units import parse_count

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_MOST_LINE_CHARACTERS = 1000
_MOST_POINTS = 2000
_MOST_SERIES = 50

# A time, and the steps done by then.
Points = list[tuple[float, float]]


class _Series:
    def __init__(self, first: int) -> None:
        self.first = first
        self.count = first
        self.done = 0
        self.went_back = False
        self.points: Points = []

    def add(self, t_s: float, count: int) -> None:
        if self.points and count == self.count:
            return
        if count < self.count:
            self.went_back = True
        else:
            self.done += count - self.count
        self.count = count
        # Lines that come together were held back, so only the last is news.
        if self.points and self.points[-1][0] == t_s:
            self.points.pop()
        self.points.append((t_s, self.done))
        if len(self.points) > _MOST_POINTS:
            del self.points[1:-1:2]


class Counter:
    """Counts a program's steps.

    Progress bars with different totals, as when nested, count apart.
    """

    def __init__(self, pattern: Pattern) -> None:
        self._pattern = pattern
        self._step = re.compile(pattern.step)
        self._has_begun = pattern.begin is None
        self._total = 0
        self._unfinished = ""
        self._series: dict[int | None, _Series] = {}

    def feed(self, t_s: float, chunk: bytes) -> None:
        text = self._unfinished + _COLOUR.sub("", chunk.decode("utf-8", "replace"))
        *lines, last = re.split("[\r\n]", text)
        self._unfinished = last[-_MOST_LINE_CHARACTERS:]
        for line in (line[:_MOST_LINE_CHARACTERS] for line in lines):
            if self._pattern.total and (found := re.search(self._pattern.total, line)):
                self._total += parse_count(found[1]) or 0
            self._has_begun = self._has_begun or bool(re.search(self._pattern.begin or "", line))
            self._take(t_s, self._step.search(line))
        # A progress bar ends its line only when it draws the next.
        if (found := self._step.search(self._unfinished)) and found.end() < len(self._unfinished):
            self._take(t_s, found)

    def result(self, total: float | None) -> tuple[Points, float | None]:
        """The points, and the steps of the whole run as far as the output or `total` says."""
        timed = {key: each for key, each in self._series.items() if len(each.points) > 2}
        if not timed:
            return [], total
        # The outermost of several bars is the one that never began again.
        key = min(timed, key=lambda key: (timed[key].went_back, len(timed[key].points)))
        series = timed[key]
        is_whole = not series.went_back and (len(timed) == len(self._series))
        before = 0 if self._pattern.relative else series.first
        total = total or self._total or (key if is_whole else None)
        return [(t_s, before + done) for t_s, done in series.points], total

    def _take(self, t_s: float, found: re.Match[str] | None) -> None:
        if found and self._has_begun and (count := _number(found[1])) is not None:
            key = _number(found.groupdict().get("total"))
            if key in self._series or len(self._series) < _MOST_SERIES:
                self._series.setdefault(key, _Series(count)).add(t_s, count)


def _number(text: str | None) -> int | None:
    return parse_count(text and text.replace(",", "").strip())
