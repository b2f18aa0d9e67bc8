"""Which lines gained the memory that processes hold.

A process's memory is a pile of layers, each gained at one line. What it frees is taken off the top,
unless it has the size of a deeper layer. So a line's passing use cancels out.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from slurm_profile.collectors.stacks.memory.close_looks import Loop, Sample, visits_in
from slurm_profile.model.job_profile import Frame
from slurm_profile.model.wall import MemoryLine
from slurm_profile.text.units import MIB

_MOST_LAYERS = 400
_MOST_LINES = 12
# Freed memory is taken for a deeper layer if it is this large, and differs from it by this share.
_MATCHED_BYTES = 16 * MIB
_MATCHED_SHARE = 0.08
# Between two samples, a line can fill this fast what another has freed. The part that is hidden so
# is taken to be at most this many times the fall that was seen.
_FILLING_BYTES_PER_S = 4000 * MIB
_HIDDEN_FACTOR = 5
# A line that gains this fast is the cause, even if no close look has confirmed it.
_FAST_BYTES_PER_S = 50 * MIB
_LEAST_LINE_BYTES = 8 * MIB


class _Origin(NamedTuple):
    """Where a gain was seen. It `is_sure` if the sample before it was on that line too."""

    place: Frame | None
    is_sure: bool


class _Layer:
    __slots__ = ("origin", "size_bytes", "until_s")

    def __init__(self, origin: _Origin, size_bytes: int, until_s: float) -> None:
        self.origin = origin
        self.size_bytes = size_bytes
        self.until_s = until_s


class Pile:
    """One process's layers, the oldest first."""

    def __init__(self) -> None:
        self.layers: list[_Layer] = []
        self.held_bytes = 0
        self._freed_bytes = 0
        # The time between those samples of the release that were on different lines.
        self._between_lines_s = 0.0

    def gain(self, origin: _Origin, size_bytes: int, clock_s: float) -> None:
        self.settle()
        self.held_bytes += size_bytes
        top = self.layers[-1] if self.layers else None
        if top and top.origin == origin and top.size_bytes < self.held_bytes / 16 + _MATCHED_BYTES:
            top.size_bytes += size_bytes
            top.until_s = clock_s
        else:
            self.layers.append(_Layer(origin, size_bytes, clock_s))
        if len(self.layers) > _MOST_LAYERS:
            self._merge_old_layers()

    def free(self, size_bytes: int, between_lines_s: float) -> None:
        """Freeing a large object takes several samples, so the layers wait for `settle`."""
        size_bytes = min(size_bytes, self.held_bytes)
        self.held_bytes -= size_bytes
        self._freed_bytes += size_bytes
        self._between_lines_s += between_lines_s

    def settle(self) -> None:
        left_bytes = freed_bytes = self._freed_bytes
        between_lines_s, self._between_lines_s = self._between_lines_s, 0.0
        self._freed_bytes = 0
        place = None
        end = self._end_of_match(left_bytes) if left_bytes >= _MATCHED_BYTES else len(self.layers)
        while left_bytes and self.layers:
            end = end or len(self.layers)
            layer = self.layers[end - 1]
            place = layer.origin.place
            taken_bytes = min(left_bytes, layer.size_bytes)
            layer.size_bytes -= taken_bytes
            left_bytes -= taken_bytes
            if not layer.size_bytes:
                end -= 1
                del self.layers[end]
        if between_lines_s and freed_bytes >= _MATCHED_BYTES:
            hidden_bytes = min(_FILLING_BYTES_PER_S * between_lines_s, _HIDDEN_FACTOR * freed_bytes)
            self._doubt_rest(place, max(hidden_bytes, freed_bytes / 2))

    def _doubt_rest(self, place: Frame | None, hidden_bytes: float) -> None:
        """If a line seems to keep a little of what it had, the next line may have gained that."""
        rest = [layer for layer in self.layers if layer.origin.place == place]
        if sum(layer.size_bytes for layer in rest) < hidden_bytes:
            for layer in rest:
                layer.origin = _Origin(place, False)

    def _end_of_match(self, size_bytes: int) -> int:
        """The end of the topmost run of one line's layers that has this size, or else of all."""
        end = len(self.layers)
        above_bytes = 0
        for _, run in itertools.groupby(reversed(self.layers), lambda layer: layer.origin.place):
            sizes = [layer.size_bytes for layer in run]
            above_bytes += sum(sizes)
            if abs(above_bytes - size_bytes) < _MATCHED_SHARE * size_bytes:
                break
            if abs(sum(sizes) - size_bytes) < _MATCHED_SHARE * size_bytes:
                return end
            end -= len(sizes)
        return len(self.layers)

    def _merge_old_layers(self) -> None:
        """Keep one layer for each line in each quarter of the older half."""
        old = self.layers[: _MOST_LAYERS // 2]
        merged: dict[object, _Layer] = {}
        for index, layer in enumerate(old):
            first = merged.setdefault((4 * index // len(old), layer.origin), layer)
            if first is not layer:
                first.size_bytes += layer.size_bytes
        kept = list(merged.values())
        if len(kept) > len(old) // 2:  # Too many lines: the smallest are forgotten.
            least_bytes = sorted(layer.size_bytes for layer in kept)[-len(old) // 4]
            rest_bytes = sum(each.size_bytes for each in kept if each.size_bytes <= least_bytes)
            kept = [each for each in kept if each.size_bytes > least_bytes]
            kept.insert(0, _Layer(_Origin(None, False), rest_bytes, old[0].until_s))
        self.layers[: len(old)] = kept


class Growth:
    """Follows one process. A gain counts for a line only if the samples around it agree."""

    def __init__(self, first: Sample, speeds: dict[Frame, float]) -> None:
        self.pile = Pile()
        self.last = first
        self._speeds = speeds
        self._was_gaining = False
        self._is_undecided = False

    def add(self, sample: Sample) -> None:
        last, pile = self.last, self.pile
        self.last = sample
        change_bytes = sample.used_bytes - last.used_bytes
        is_gaining = change_bytes > max(MIB, 0.002 * pile.held_bytes)
        is_undecided = self._is_undecided
        self._is_undecided = False
        if change_bytes < 0:
            gap_s = sample.clock_s - last.clock_s
            pile.free(-change_bytes, gap_s if sample.place != last.place else 0)
        elif not change_bytes:
            pile.settle()
        elif sample.place == last.place and not sample.is_at_sleep:
            origin = _Origin(sample.place, True)
            if is_undecided and is_gaining:  # The line goes on gaining, so it had begun before.
                pile.layers[-1].origin = origin
            pile.gain(origin, change_bytes, sample.clock_s)
            if sample.place and is_gaining and (is_undecided or self._was_gaining):
                bytes_per_s = change_bytes / max(sample.clock_s - last.clock_s, 1e-3)
                self._speeds[sample.place] = max(self._speeds.get(sample.place, 0), bytes_per_s)
        else:
            self._add_between_lines(last, sample)
            is_gaining = False
        self._was_gaining = is_gaining

    def _add_between_lines(self, last: Sample, sample: Sample) -> None:
        size_bytes = sample.used_bytes - last.used_bytes
        if self._was_gaining:
            self.pile.gain(_Origin(last.place, True), size_bytes // 2, sample.clock_s)
            size_bytes -= size_bytes // 2
        self.pile.gain(_Origin(sample.place, False), size_bytes, sample.clock_s)
        self._is_undecided = self.pile.layers[-1].size_bytes == size_bytes


class MemoryLines:
    """The lines of all processes, at the moment when they held the most together."""

    def __init__(self, began_s: float) -> None:
        self.peak_bytes = 0
        self._began_s = self._peak_s = began_s
        self._growths: dict[int, Growth] = {}
        self._held_bytes = 0
        self._is_at_peak = False
        self._at_peak: list[_Layer] = []
        # For each line, its highest rate of gain in two samples running.
        self._speeds: dict[Frame, float] = {}
        # The lines that close looks have seen: each with its loop, or None if it was in none.
        self._loops: dict[Frame, Loop | None] = {}

    def held_bytes(self, pid: int) -> int:
        return self._growths[pid].pile.held_bytes if pid in self._growths else 0

    def add(self, pid: int, sample: Sample) -> None:
        growth = self._growths.get(pid)
        if growth is None:
            self._growths[pid] = Growth(sample, self._speeds)
            return
        if sample.used_bytes < growth.last.used_bytes:
            self._keep_peak()
        before_bytes = growth.pile.held_bytes
        growth.add(sample)
        self._held_bytes += growth.pile.held_bytes - before_bytes
        # A peak that is hardly higher is not worth a copy of all layers.
        if self._held_bytes > self.peak_bytes * (1 if self._is_at_peak else 1.02):
            self.peak_bytes = self._held_bytes
            self._peak_s = sample.clock_s
            self._is_at_peak = True

    def forget(self, pid: int) -> None:
        self._keep_peak()
        self._held_bytes -= self.held_bytes(pid)
        self._growths.pop(pid, None)

    def add_close_look(
        self, samples: Sequence[Sample], texts: dict[Frame, str], bytes_per_s: float
    ) -> None:
        """`texts` has the look's lines. `bytes_per_s` is how fast the process had grown before."""
        visits = visits_in(samples)
        repeated = [place for place, count in visits.items() if count > 1]
        for place in visits:
            self._loops.setdefault(place, None)
        if not repeated:
            return
        loop = next(filter(None, (self._loops[place] for place in repeated)), None) or Loop()
        loop.add_look(samples, visits, texts, bytes_per_s)
        self._loops |= dict.fromkeys(repeated, loop)

    def lines(self) -> list[MemoryLine]:
        """The lines with the most memory at the peak, the largest first."""
        layers = self._layers() if self._is_at_peak else self._at_peak
        half_s = (self._began_s + self._peak_s) / 2
        held, late = Counter[Frame](), Counter[Frame]()
        for layer in layers:
            for line, share in self._split(layer.origin):
                held[line] += round(share * layer.size_bytes)
                if layer.until_s > half_s:
                    late[line] += round(share * layer.size_bytes)
        return [
            MemoryLine(place.function, place.file, place.line or None, size_bytes, late[place])
            for place, size_bytes in held.most_common(_MOST_LINES)
            if size_bytes >= _LEAST_LINE_BYTES
        ]

    def _split(self, origin: _Origin) -> Iterable[tuple[Frame, float]]:
        """The lines that a gain stands for, with their shares. None if the evidence is thin."""
        place = origin.place
        if place is None:
            return []
        loop = self._loops.get(place)
        if loop is None:
            is_confirmed = place in self._loops or self._speeds.get(place, 0) >= _FAST_BYTES_PER_S
            return [(place, 1.0)] if origin.is_sure and is_confirmed else []
        return loop.split()

    def _keep_peak(self) -> None:
        if self._is_at_peak:
            self._at_peak = self._layers()
            self._is_at_peak = False

    def _layers(self) -> list[_Layer]:
        piles = [growth.pile for growth in self._growths.values()]
        for pile in piles:
            pile.settle()
        return [
            _Layer(each.origin, each.size_bytes, each.until_s) for p in piles for each in p.layers
        ]
