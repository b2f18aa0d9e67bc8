"""A chart as a picture, for a mail. Importing this loads matplotlib."""

import atexit
import io
import math
import os
import shutil
import tempfile
import warnings
from typing import Any

import numpy as np

from slurm_profile.report.render.chart_colours import (
    COLOURS,
    DASHES,
    GRID,
    GUIDE_DASHES,
    INK,
    heat_colours,
)
from slurm_profile.report.views.charts import parts
from slurm_profile.report.views.charts.parts import Chart, Line

# For a user without a home, matplotlib would fail, or make a folder named `~`.
if "MPLCONFIGDIR" not in os.environ and os.path.expanduser("~") == "~":
    os.environ["MPLCONFIGDIR"] = tempfile.mkdtemp(prefix="profjob-")
    atexit.register(shutil.rmtree, os.environ["MPLCONFIGDIR"], ignore_errors=True)

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Narrow enough that its text stays legible on a phone, and twice as sharp as a mail shows it.
_SIZE_INCHES = (4.7, 2.2)
_DPI = 220
_MOST_LABEL_CHARACTERS = 36


def as_png(chart: Chart) -> bytes:
    """Draw a chart as a PNG. Its background is white, which a dark mail client leaves alone."""
    labelled = [line for line in chart.lines if line.label]
    width, height = _SIZE_INCHES
    figure = Figure((width, height + 0.2 * math.ceil(len(labelled) / 2)), layout="constrained")
    axes = figure.add_subplot()
    if chart.heat:
        extent = chart.x.low, chart.x.high, 0, 1
        axes.imshow(
            heat_colours(chart.heat.shares), aspect="auto", extent=extent, interpolation="none"
        )
    handles = [_draw(axes, line) for line in labelled]
    _frame(axes, chart)
    data = io.BytesIO()
    # matplotlib warns of glyphs that its font lacks.
    with warnings.catch_warnings(action="ignore"):
        if handles:
            labels = [line.label[:_MOST_LABEL_CHARACTERS].replace("$", r"\$") for line in labelled]
            style = {"frameon": False, "fontsize": 9, "labelcolor": INK}
            figure.legend(handles, labels, loc="outside lower left", ncols=2, **style)
        figure.savefig(data, format="png", dpi=_DPI, facecolor="white")
    return data.getvalue()


def _frame(axes: Axes, chart: Chart) -> None:
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(INK)
    axes.tick_params(colors=INK, length=0, pad=5)
    axes.grid(axis="y", color=GRID)
    axes.set_axisbelow(True)
    for drawn, axis in ((axes.xaxis, chart.x), (axes.yaxis, chart.y)):
        drawn.set_ticks([at for at, _ in axis.ticks], [text for _, text in axis.ticks])
        drawn.set_label_text(axis.title, color=INK)
    axes.set(xlim=(chart.x.low, chart.x.high), ylim=(chart.y.low, chart.y.high))


def _draw(axes: Axes, line: Line) -> Any:
    colour = COLOURS[line.place]
    if line.kind == parts.GUIDE:
        return axes.plot(line.x, line.y, color=INK, dashes=GUIDE_DASHES, linewidth=1.2)[0]
    if line.kind in (parts.POINTS, parts.CROSSES):
        marker = "o" if line.kind == parts.POINTS else "x"
        size = 5 if len(line.x) < 200 else 2
        return axes.plot(line.x, line.y, marker, color=colour, markersize=size, clip_on=False)[0]
    x = np.repeat(line.x, 2)[1:-1]
    y = np.repeat(line.y, 2)
    if line.bottom is not None:
        bottom = np.repeat(line.bottom, 2)
        alpha = 0.6 if line.kind == parts.LAYER else 0.25
        return axes.fill_between(x, bottom, y, color=colour, alpha=alpha, linewidth=0)
    if line.kind == parts.FILLED:
        axes.fill_between(x, y, color=colour, alpha=0.15, linewidth=0)
    return axes.plot(x, y, color=colour, dashes=DASHES[line.place], linewidth=1.6, clip_on=False)[0]
