"""Which line of a loop gains its memory.

Samples are too far apart to follow a fast loop. So while memory grows, a process is now and then
sampled thousands of times a second for a moment. Such a close look finds the lines of the loop, and
what they gained is then split as it was in the look.

Even so, a line that fills what the one before it has just freed is never seen to gain, and the
other seems to keep its temporary. So the lines' text counts too. A keeper stores something.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from slurm_profile.collectors.stacks.memory.keepers import (
    extends_itself,
    keeps_a_copy,
    keeps_something,
    stores_something,
)
from slurm_profile.model.job_profile import Frame
from slurm_profile.text.units import KIB

# A gain goes to the later sample's line if the two samples are this close. On the same line they
# may be further apart, but not so far that other lines could have run between them.
_CLOSE_S = 0.002
_SAME_LINE_S = 0.006
# A look that saw less than this share of the growth to be expected has missed the turns that gain.
_TELLING_SHARE = 0.1
# Close looks tell how a loop's gain is split once they have seen this much of it.
_LEAST_SEEN_BYTES = 512 * KIB
# A loop's gain is split if lines that store a copy have the first share of it, or else if one
# line has the second share of what has a line. That must be the third share of all.
_KEEPERS_SHARE = 0.05
_CLEAR_SHARE = 0.6
_PLACED_SHARE = 0.4
# A loop is too fast to follow if this share of a look's samples is on another line than the last.
_TOO_FAST_SHARE = 0.15
# A loop churns if it frees this many times as much as it gains for good.
_CHURN_FACTOR = 4
# A line takes a while if a look sees it in this share of the loop's turns, and this many times.
# A copy of a few MiB is seen in every other turn or so, and a bare `append` in under 1 of 20.
_SLOW_LINE_SHARE = 0.1
_LEAST_SIGHTINGS = 2


class Sample(NamedTuple):
    """It `is_at_sleep` in a call that only sleeps, and so can have gained nothing."""

    clock_s: float
    place: Frame | None
    used_bytes: int
    is_at_sleep: bool = False


class Loop:
    """The lines that close looks saw again and again, and what each gained for good."""

    def __init__(self) -> None:
        self._gains = Counter[Frame | None]()
        self._freed = Counter[Frame | None]()
        self._keepers: set[Frame] = set()
        # The keepers that are known to keep what they gain, and those that may have gained unseen.
        self._sure_keepers: set[Frame] = set()
        self._doubtful_keepers: set[Frame] = set()

    def add_look(
        self,
        samples: Sequence[Sample],
        visits: Counter[Frame],
        texts: dict[Frame, str],
        bytes_per_s: float,
    ) -> None:
        sightings = Counter(sample.place for sample in samples)
        keepers = {line for line, text in texts.items() if keeps_something(text)}
        copiers = {
            n for n in keepers if keeps_a_copy(texts[n]) and sightings[n] >= _LEAST_SIGHTINGS
        }
        gains, freed = _lasting_gains(samples), _freed_by_line(samples)
        # A line that extends an object frees all of the old one, which is more than a look gains.
        extenders = [
            line
            for line, text in texts.items()
            if extends_itself(text) and freed[line] > gains.total() * visits[line]
        ]
        expected_bytes = bytes_per_s * (samples[-1].clock_s - samples[0].clock_s)
        if gains.total() < _TELLING_SHARE * expected_bytes:
            gains.clear()
        elif extenders:
            gains = _by_time(gains.total(), [s.place for s in samples if s.place in extenders])
        elif visits.total() > _TOO_FAST_SHARE * len(samples):
            # So many turns can fill memory even with single numbers.
            storing = keepers or {line for line, text in texts.items() if stores_something(text)}
            gains = _by_time(gains.total(), [s.place for s in samples if s.place in storing])
        else:
            refilling = _refilling(samples, keepers, max(visits.values()))
            self._doubtful_keepers.update(refilling)
            if copies := [line for line in refilling if line in copiers]:
                gains = _by_time(gains.total(), copies)
        self._gains.update(gains)
        self._freed.update(freed)
        self._keepers |= keepers
        self._sure_keepers.update(copiers, extenders)

    def split(self) -> list[tuple[Frame, float]]:
        """Each line's share of the loop's gain. Empty if the looks have not shown it."""
        seen_bytes = self._gains.total()
        lines = {line: size for line, size in self._gains.items() if line}
        if seen_bytes < _LEAST_SEEN_BYTES or not lines:
            return []
        # A keeper is seen too late, and passes for smaller than it is. So it gets the whole.
        sure = {line: size for line, size in lines.items() if line in self._sure_keepers}
        if sum(sure.values()) >= _KEEPERS_SHARE * seen_bytes:
            return [(line, size / sum(sure.values())) for line, size in sure.items()]
        placed_bytes = sum(lines.values())
        top = max(lines, key=lines.__getitem__)
        if placed_bytes < _PLACED_SHARE * seen_bytes or lines[top] < _CLEAR_SHARE * placed_bytes:
            return []
        if self._may_be_another_keepers(top):
            return []
        if top in self._keepers:
            return [(top, 1.0)]
        return [(line, size / placed_bytes) for line, size in lines.items()]

    def _may_be_another_keepers(self, line: Frame) -> bool:
        """Whether what this line was seen to gain may be a temporary, which another refilled."""
        seen_bytes, freed_bytes = self._gains.total(), self._freed.total()
        others = self._keepers - {line}
        if others & self._doubtful_keepers:
            return True
        if sum(self._gains[other] for other in others) >= _KEEPERS_SHARE * seen_bytes:
            return True
        if not others:  # A lone keeper's own temporaries cast no doubt on it.
            freed_bytes -= self._freed[line]
        # Amid churn, a brief keeper's gain shows at the lines after it, so they prove nothing.
        return bool(self._keepers) and freed_bytes > _CHURN_FACTOR * seen_bytes


def visits_in(samples: Sequence[Sample]) -> Counter[Frame]:
    """How often a look came to each line."""
    return Counter(place for place, _ in itertools.groupby(s.place for s in samples) if place)


def _freed_by_line(samples: Sequence[Sample]) -> Counter[Frame | None]:
    """How far memory fell on each line, or just after it."""
    freed = Counter[Frame | None]()
    for before, after in itertools.pairwise(samples):
        freed[before.place] += max(before.used_bytes - after.used_bytes, 0)
    return freed


def _refilling(samples: Sequence[Sample], keepers: set[Frame], turns: int) -> list[Frame]:
    """The keepers that may fill what the line before them has just freed, once for each time.

    The two cancel out between two samples, so such a line is never seen to gain. But it takes a
    while, frees nothing, and memory never falls below its level again.
    """
    floors = list(itertools.accumulate(reversed([s.used_bytes for s in samples]), min))[::-1]
    found = []
    for place, visit in itertools.groupby(enumerate(samples), lambda pair: pair[1].place):
        indices = [index for index, _ in visit]
        if place is None or place not in keepers or not indices[0]:
            continue
        level_bytes = max(samples[index].used_bytes for index in indices)
        follows_drop = samples[indices[0] - 1].used_bytes >= samples[indices[0]].used_bytes
        if follows_drop and level_bytes <= floors[indices[-1]] + _LEAST_SEEN_BYTES:
            found.append(place)
    least = max(_SLOW_LINE_SHARE * turns, _LEAST_SIGHTINGS)
    return [place for place in found if found.count(place) >= least]


def _by_time(size_bytes: int, places: Sequence[Frame | None]) -> Counter[Frame | None]:
    """Split a gain among the places of these samples. With none, it is nobody's."""
    counts = Counter(places or [None])
    return Counter({place: size_bytes * n // counts.total() for place, n in counts.items()})


def _lasting_gains(samples: Sequence[Sample]) -> Counter[Frame | None]:
    """What each line gained between the lowest points of a look's first and last third."""
    third = len(samples) // 3
    gains = Counter[Frame | None]()
    if not third:
        return gains
    first = min(range(third), key=lambda index: samples[index].used_bytes)
    last = min(range(len(samples) - third, len(samples)), key=lambda n: samples[n].used_bytes)
    # Going backwards, a gain has lasted as far as it lies below every later sample.
    floor_bytes = samples[last].used_bytes
    for index in range(last, first, -1):
        sample, before = samples[index], samples[index - 1]
        below_bytes = max(before.used_bytes, samples[first].used_bytes)
        if below_bytes < floor_bytes:
            gains[_gaining_line(before, sample)] += floor_bytes - below_bytes
            floor_bytes = below_bytes
    return gains


def _gaining_line(before: Sample, after: Sample) -> Frame | None:
    """The line that gained between two samples of a look, if that is clear."""
    close_s = _SAME_LINE_S if before.place == after.place else _CLOSE_S
    if after.clock_s - before.clock_s >= close_s:
        return None
    return next((sample.place for sample in (after, before) if not sample.is_at_sleep), None)
