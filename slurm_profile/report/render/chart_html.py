"""A chart's shapes on a page: SVG paths that stretch to any size, and marks placed by percentages.

They need no script. `timeline.js` only moves them, and reads the values that come with them.
"""

import base64
import io
import itertools
import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from slurm_profile.query.jobs.series import Values
from slurm_profile.report.render.chart_colours import DASHES, GUIDE_DASHES, heat_colours
from slurm_profile.report.views.charts import parts
from slurm_profile.report.views.charts.axes import Axis
from slurm_profile.report.views.charts.parts import Chart, Line
from slurm_profile.text.units import show_coarse
from slurm_profile.text.words import shortened

# The box of each SVG.
_WIDTH = 10_000
_HEIGHT = 500
# A point's name needs this much room, in percent of the chart.
_NAME_WIDTH = 30
_NAME_HEIGHT = 8
_MOST_NAME_CHARACTERS = 24


class Mark(NamedTuple):
    left: float
    top: float
    note: str
    name: str


class Drawn(NamedTuple):
    """One line of a chart, ready for the template.

    `values` has a text for each step along the x axis, and `step` is a step's share of that axis.
    """

    line: Line
    dashes: str
    stroke: str = ""
    area: str = ""
    marks: tuple[Mark, ...] = ()
    step: float = 0
    values: str = ""


class Drawing(NamedTuple):
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[Drawn]
    image: str | None


def drawing_of(chart: Chart) -> Drawing:
    named: list[tuple[float, float]] = []
    lines = [_drawn(chart, line, named) for line in chart.lines]
    image = _image(chart.heat.shares) if chart.heat else None
    return Drawing(ticks_of(chart.x), ticks_of(chart.y), lines, image)


def ticks_of(axis: Axis) -> list[tuple[float, str]]:
    shares = axis.shares([at for at, _ in axis.ticks])
    return [(round(100 * at, 2), text) for at, (_, text) in zip(shares, axis.ticks, strict=True)]


def _drawn(chart: Chart, line: Line, named: list[tuple[float, float]]) -> Drawn:
    lengths = GUIDE_DASHES if line.kind == parts.GUIDE else DASHES[line.place]
    drawn = Drawn(line, " ".join(f"{2 * length:g}" for length in lengths) or "none")
    across = chart.x.shares(line.x)
    down = 1 - chart.y.shares(line.y)
    x = np.round(across * _WIDTH)
    y = np.round(down * _HEIGHT)
    if line.kind in (parts.STEPS, parts.FILLED, parts.BAND, parts.LAYER):
        bottom = np.full_like(y, _HEIGHT)
        values = [_shown(value) for value in line.y]
        if line.bottom is not None:
            bottom = np.round((1 - chart.y.shares(line.bottom)) * _HEIGHT)
            lows = map(_shown, line.bottom)
            values = [top and f"{low} to {top}" for low, top in zip(lows, values, strict=True)]
            if line.kind == parts.LAYER:
                values = [_shown(value) for value in line.y - line.bottom]
        tops = [(_steps(x[a : b + 1], y[a:b]), a, b) for a, b in _known_runs(y)]
        stroke = area = ""
        if line.kind not in (parts.BAND, parts.LAYER):
            stroke = "".join(f"M{top}" for top, _, _ in tops)
        if line.kind != parts.STEPS:
            for top, a, b in tops:
                area += f"M{top}L{_steps(x[a : b + 1][::-1], bottom[a:b][::-1])}Z"
        return drawn._replace(
            stroke=stroke,
            area=area,
            step=float(across[1] - across[0]),
            values="|".join(values),
        )
    if line.kind in (parts.GUIDE, parts.JOINED):
        points = (f"{left:.0f} {top:.0f}" for left, top in zip(x, y, strict=True))
        drawn = drawn._replace(stroke="M" + "L".join(points))
    marks = []
    names = itertools.chain(line.names, itertools.repeat(""))
    for left, top, note, name in zip(100 * across, 100 * down, line.notes, names, strict=False):
        is_near = (abs(left - a) < _NAME_WIDTH and abs(top - b) < _NAME_HEIGHT for a, b in named)
        name = "" if any(is_near) else shortened(name, _MOST_NAME_CHARACTERS)
        if name:
            named.append((left, top))
        marks.append(Mark(round(left, 2), round(top, 2), note, name))
    return drawn._replace(marks=tuple(marks))


def _shown(value: float) -> str:
    return "" if math.isnan(value) else show_coarse(value)


def _known_runs(values: Values) -> list[tuple[int, int]]:
    changes = np.flatnonzero(np.diff(np.concatenate([[0], ~np.isnan(values), [0]])))
    return list(zip(changes[::2], changes[1::2], strict=True))


def _steps(edges: Values, levels: Values) -> str:
    rises = (f"H{edges[n]:.0f}V{levels[n]:.0f}" for n in np.flatnonzero(np.diff(levels)) + 1)
    return f"{edges[0]:.0f} {levels[0]:.0f}{''.join(rises)}H{edges[-1]:.0f}"


def _image(shares: Values) -> str:
    data = io.BytesIO()
    Image.fromarray(heat_colours(shares)).save(data, "png")
    return f"data:image/png;base64,{base64.b64encode(data.getvalue()).decode()}"
