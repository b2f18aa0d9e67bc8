"""One chart: as inline SVG whose colours follow the page's theme, or as PNG for a mail."""

import io
import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from slurm_profile.query.series import Values
from slurm_profile.text.units import DAY_S, HOUR_S, show_number

# Okabe and Ito's colours, which colour-blind readers tell apart. Each line has its own dashes too.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
DASHES: tuple[tuple[float, ...], ...] = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (2, 2), (8, 2))
INK, GRID = "#555f6b", "#dde1e6"
_LIMIT_DASHES = (3, 3)
_VARIABLES = {INK: "muted", GRID: "line"} | {c: f"c{i}" for i, c in enumerate(COLOURS)}

# Narrow enough that its text stays legible on a phone.
_SIZE_INCHES = (4.7, 2.35)
# Up to this many nodes or GPUs get a line each. More become a band.
MOST_LINES = 4
# Twice the width at which a mail shows it, for sharp screens.
_PNG_DPI = 220
_MOST_LABEL_CHARACTERS = 36


@dataclass(frozen=True)
class Key:
    """An entry of a legend. The page sets legends in HTML, where long names wrap."""

    label: str
    colour: str
    dashes: str = ""
    band: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    axes: Axes
    keys: list[Key] = field(default_factory=list)
    caption: str = ""

    @property
    def svg(self) -> Markup:
        with _quietly():
            return _to_svg(self.axes, self.title)

    @property
    def png(self) -> bytes:
        return _to_png(self)


class Plot:
    """Values over time. They are given in base units, and shown in multiples of `unit`."""

    def __init__(self, span_s: float, unit: float, unit_name: str) -> None:
        self._time_unit, time_name = time_unit(span_s)
        self._unit, self._top = unit, 0.0
        self.has_values = False
        self._keys: list[Key] = []
        self.axes = new_axes()
        self.axes.set(xlim=(0, span_s / self._time_unit), xlabel=f"Time ({time_name})")
        self.axes.set_ylabel(unit_name)

    def line(
        self, edges_s: Values, values: Values, label: str, index: int, fill: bool = False
    ) -> None:
        style = style_of(index)
        x, y = self._steps(edges_s, values)
        self.axes.plot(x, y, clip_on=False, **style)
        if fill:
            self.axes.fill_between(x, y, color=style["color"], alpha=0.15, linewidth=0)
        self._keys.append(key_for(label, index))

    def band(self, edges_s: Values, rows: Values, noun: str) -> None:
        """From the lowest of several rows to the highest, with their median as a line."""
        x, bottom = self._steps(edges_s, np.nanmin(rows, 0))
        top = self._steps(edges_s, np.nanmax(rows, 0))[1]
        self.axes.fill_between(x, bottom, top, color=COLOURS[0], alpha=0.25, linewidth=0)
        self._keys.append(Key(f"Lowest to highest {noun}", _VARIABLES[COLOURS[0]], band=True))
        self.line(edges_s, np.nanmedian(rows, 0), "Median", 0)

    def limit(self, value: float, label: str) -> None:
        self._top = max(self._top, value / self._unit)
        across = self.axes.get_xlim()
        self._keys.append(guide_line(self.axes, across, [value / self._unit] * 2, label))

    def chart(self, title: str, caption: str = "") -> Chart:
        self.axes.set_ylim(0, self._top * 1.1 or 1)
        return Chart(title, self.axes, self._keys, caption)

    def _steps(self, edges_s: Values, values: Values) -> tuple[Values, Values]:
        self.has_values |= not np.isnan(values).all()
        self._top = max(self._top, float(np.nanmax(values, initial=0)) / self._unit)
        return np.repeat(edges_s, 2)[1:-1] / self._time_unit, np.repeat(values, 2) / self._unit


def style_of(index: int) -> dict[str, Any]:
    colour, dashes = COLOURS[index % len(COLOURS)], DASHES[index % len(DASHES)]
    return {"color": colour, "dashes": dashes, "linewidth": 1.6}


def key_for(label: str, index: int) -> Key:
    style = style_of(index)
    return Key(label, _VARIABLES[style["color"]], _dash_array(style["dashes"]))


def guide_line(axes: Axes, x: Sequence[float], y: Sequence[float], label: str) -> Key:
    """A line to hold the data against."""
    axes.plot(x, y, color=INK, dashes=_LIMIT_DASHES, linewidth=1.2)
    return Key(label, _VARIABLES[INK], _dash_array(_LIMIT_DASHES))


def size_axes(axes: Axes, sizes: Sequence[float], most: int) -> None:
    """Mark some of the sizes that were tried, and no places between them."""
    ticks = sizes[:: math.ceil(len(sizes) / most)]
    axes.set_xticks(ticks, [f"{size:g}" if size >= 1e6 else show_number(size) for size in ticks])
    axes.minorticks_off()


def time_unit(span_s: float) -> tuple[int, str]:
    units = ((DAY_S, "days"), (HOUR_S, "hours"), (60, "minutes"))
    return next((unit for unit in units if span_s >= 3 * unit[0]), (1, "seconds"))


def new_axes(height_inches: float = _SIZE_INCHES[1]) -> Axes:
    axes = Figure(figsize=(_SIZE_INCHES[0], height_inches), layout="constrained").add_subplot()
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(INK)
    axes.tick_params(colors=INK, length=0, pad=5)
    axes.grid(axis="y", color=GRID)
    axes.set_axisbelow(True)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set_color(INK)
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(lambda value, _: show_number(value)))
    return axes


def _to_png(chart: Chart) -> bytes:
    """With its legend drawn in, and on white, which a dark mail client leaves alone."""
    figure = chart.axes.get_figure()
    assert isinstance(figure, Figure)
    colours = {variable: colour for colour, variable in _VARIABLES.items()}
    handles = [
        Line2D(
            [],
            [],
            color=colours[key.colour],
            dashes=[float(length) / 2 for length in key.dashes.split()],
            linewidth=7 if key.band else 1.6,
            alpha=0.25 if key.band else 1,
        )
        for key in chart.keys
    ]
    labels = [key.label[:_MOST_LABEL_CHARACTERS].replace("$", r"\$") for key in chart.keys]
    data = io.BytesIO()
    with _quietly():
        if handles:
            figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(handles) / 2))
            style = {"frameon": False, "fontsize": 9, "labelcolor": INK}
            figure.legend(handles, labels, loc="outside lower left", ncols=2, **style)
        figure.savefig(data, format="png", dpi=_PNG_DPI, facecolor="white")
    return data.getvalue()


def _quietly() -> "warnings.catch_warnings[None]":
    """Of glyphs that only the browser has."""
    return warnings.catch_warnings(action="ignore")


def _to_svg(axes: Axes, name: str) -> Markup:
    """`name` must be unique on its page, because it salts the ids of clip paths."""
    figure = axes.get_figure()
    assert isinstance(figure, Figure)
    text = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": name}):
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, metadata=blank)
    svg = text.getvalue()
    view_box = re.findall(r'viewBox="[^"]*"', svg)[0]
    svg = svg[svg.index(">", svg.index("<svg")) + 1 :]
    svg = re.sub(r'<style.*?</style>|(?<=<g) id="[^"]*"', "", svg, flags=re.DOTALL)
    svg = re.sub(r' style="[^"]*"', lambda style: _themed(style[0]), svg)
    svg = re.sub(r' d="[^"]*"', lambda path: re.sub(r"(\.\d)\d+", r"\1", path[0]), svg)
    svg = re.sub(r"\s+", " ", svg)
    return Markup('<svg role="img" aria-label="{}" ').format(name) + Markup(f"{view_box}>{svg}")


def _themed(style: str) -> str:
    style = re.sub(r"font-family:[^;\"]*;?", "", style)
    return re.sub(
        r"#\w{6}", lambda c: f"var(--{v})" if (v := _VARIABLES.get(c[0])) else c[0], style
    )


def _dash_array(dashes: tuple[float, ...]) -> str:
    return " ".join(str(2 * length) for length in dashes)
