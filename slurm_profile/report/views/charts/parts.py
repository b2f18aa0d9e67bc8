"""What a chart is made of. A `place` chooses a colour and its dashes, and NaN is unknown."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slurm_profile.query.jobs.series import Series, Values
from slurm_profile.report.views.charts.axes import Axis, linear_axis, time_axis
from slurm_profile.text.units import show_percent

PLACES = 6
# Up to this many nodes or GPUs get a line each. More become a band, and a heat map.
MOST_LINES = 4
# More rows would be thinner than a screen can show.
_MOST_ROWS = 128
# The kinds of line. Steps, filled steps, bands and layers hold a value from one `x` to the next.
# A guide is a reference for the data, such as a limit.
STEPS = "steps"
FILLED = "filled"
BAND = "band"
LAYER = "layer"
GUIDE = "guide"
JOINED = "joined"
POINTS = "points"
RINGS = "rings"
CROSSES = "crosses"


class Line(NamedTuple):
    """One line or set of points.

    A band or a layer reaches from `bottom` up to `y`. Each point may have a note and a name.
    """

    label: str
    kind: str
    x: Values | Sequence[float]
    y: Values | Sequence[float]
    place: int = 0
    bottom: Values | None = None
    notes: Sequence[str] = ()
    names: Sequence[str] = ()


class HeatMap(NamedTuple):
    """A row of shares over time for each name."""

    names: list[str]
    shares: Values


class Chart(NamedTuple):
    """A chart. `id` is unique on its page, and the title of `y` is the unit of its values."""

    id: str
    title: str
    x: Axis
    y: Axis
    lines: Sequence[Line] = ()
    caption: str = ""
    heat: HeatMap | None = None


class Plot:
    """Values over time. They are given in base units, and shown in multiples of `unit`."""

    def __init__(self, span_s: float, unit: float, unit_name: str) -> None:
        self._span_s = span_s
        self._unit = unit
        self._unit_name = unit_name
        self._lines: list[Line] = []

    @property
    def has_values(self) -> bool:
        return any(line.kind != GUIDE for line in self._lines)

    def line(
        self, edges_s: Values, values: Values, label: str, place: int, fill: bool = False
    ) -> None:
        if is_known(values):
            kind = FILLED if fill else STEPS
            self._lines.append(Line(label, kind, edges_s, values / self._unit, place % PLACES))

    def band(self, edges_s: Values, rows: Values, noun: str) -> None:
        """Add a band from the lowest row to the highest, with their median as a line."""
        if not is_known(rows):
            return
        rows = np.sort(rows, axis=0)  # This puts the unknown values last.
        last = (~np.isnan(rows)).sum(axis=0) - 1
        columns = np.arange(rows.shape[1])
        bottom = rows[0] / self._unit
        top = rows[last, columns] / self._unit
        self._lines.append(Line(f"Lowest to highest {noun}", BAND, edges_s, top, 0, bottom))
        median = (rows[last // 2, columns] + rows[(last + 1) // 2, columns]) / 2
        self.line(edges_s, median, "Median", 0)

    def layer(self, edges_s: Values, bottom: Values, top: Values, label: str, place: int) -> None:
        """Add one of several bands that lie on each other."""
        if is_known(top):
            unit = self._unit
            self._lines.append(Line(label, LAYER, edges_s, top / unit, place, bottom / unit))

    def limit(self, value: float, label: str) -> None:
        self._lines.append(Line(label, GUIDE, [0, self._span_s], [value / self._unit] * 2))

    def chart(
        self, id: str, title: str, caption: str = "", first_time: float | None = None
    ) -> Chart:
        top = max((float(np.nanmax(line.y, initial=0)) for line in self._lines), default=0)
        axes = time_axis(self._span_s, first_time), linear_axis(self._unit_name, top)
        return Chart(id, title, *axes, self._lines, caption)


def heat_map(id: str, noun: str, span_s: float, names: list[str], shares: Values) -> Chart:
    """A heat map of how busy each node or GPU was.

    If there are too many rows, each run of neighbours shows its least busy one, so none is hidden.
    """
    size = math.ceil(len(names) / _MOST_ROWS)
    means = np.nansum(shares, axis=1) / np.maximum((~np.isnan(shares)).sum(axis=1), 1)
    rows = [
        first + int(means[first : first + size].argmin()) for first in range(0, len(names), size)
    ]
    which = f"each {noun}" if size == 1 else f"the least busy {noun} of every {size}"
    idlest = int(means.argmin())
    caption = f"A row for {which}, from {names[0]} down."
    if means[idlest] < 0.8 * np.median(means) and is_known(shares[idlest]):
        caption += f" The least busy is {names[idlest]}, at {show_percent(means[idlest])}."
    heat = HeatMap([names[row] for row in rows], shares[rows])
    axes = time_axis(span_s), Axis("", 0, 1, [])
    return Chart(id, f"How busy each {noun} was", *axes, caption=caption, heat=heat)


def picks_note(series: Series) -> str:
    if not series.picks:
        return ""
    return f" Drawn from {series.picks:,} samples of each node. The figures count them all."


def is_known(values: Values) -> bool:
    return not np.isnan(values).all()
