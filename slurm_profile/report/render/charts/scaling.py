"""Speed-up and parallel efficiency, against size."""

from matplotlib.ticker import FuncFormatter, LogLocator

from slurm_profile.analysis.scaling import Scaling
from slurm_profile.model.arithmetic import grouped
from slurm_profile.report.render.charts.figure import (
    COLOURS,
    Chart,
    guide_line,
    key_for,
    new_axes,
    size_axes,
    style_of,
)
from slurm_profile.report.views.scaling import NOUNS, label
from slurm_profile.text.units import show_number, show_percent


def scaling_charts(found: list[Scaling]) -> list[Chart]:
    kinds = grouped(found, lambda series: (series.kind, series.resource)).values()
    return [_chart(same, figure) for same in kinds for figure in ("speedup", "efficiency")]


def _chart(alike: list[Scaling], figure: str) -> Chart:
    shown, axes, keys = alike[: len(COLOURS)], new_axes(), []
    for index, series in enumerate(shown):
        pairs = [(point.size, getattr(point, figure)) for point in series.points]
        axes.plot(*zip(*pairs, strict=True), marker="o", markersize=4, **style_of(index))
        keys.append(key_for(label(series) or "Measured", index))
    sizes = sorted({point.size for series in shown for point in series.points})
    caption = f"The first {len(shown)} of {len(alike)} series." if len(alike) > len(shown) else ""
    if figure == "speedup":
        axes.set(yscale="log", ylabel="Speed-up")
        for start in {series.points[0].size for series in shown}:
            ideal = guide_line(axes, [start, sizes[-1]], [1, sizes[-1] / start], "Ideal")
        low, high = axes.get_ylim()
        axes.yaxis.set_major_locator(
            LogLocator(2, (1, 1.5) if high / low < 5 else (1,), numticks=7)
        )
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{show_number(value)}×"))
        keys.append(ideal)
    else:
        least = shown[0].least_efficiency
        keys.append(
            guide_line(
                axes, [sizes[0], sizes[-1]], [least] * 2, f"Efficient: {show_percent(least)}"
            )
        )
        axes.set(ylim=(0, max(axes.get_ylim()[1], 1.08)), ylabel="Parallel efficiency")
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: show_percent(value)))
    noun = NOUNS[shown[0].resource]
    axes.set(xscale="log", xlabel=f"{noun[0].upper()}{noun[1:]}s")
    size_axes(axes, sizes, 7)
    title = f"{shown[0].kind.title()} scaling over {noun}s: {figure.replace('speedup', 'speed-up')}"
    return Chart(title, axes, keys, caption)
