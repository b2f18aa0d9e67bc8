"""Speed-up and parallel efficiency against size, and the race between GPU and CPU."""

from slurm_profile.analysis.compare.crossover import Crossover
from slurm_profile.analysis.compare.scaling import Scaling
from slurm_profile.model.arithmetic import grouped
from slurm_profile.report.views.charts.axes import linear_axis, log_axis, show_size, size_axis
from slurm_profile.report.views.charts.parts import GUIDE, JOINED, PLACES, Chart, Line
from slurm_profile.report.views.comparison.scaling import NOUNS, label
from slurm_profile.report.views.comparison.summary import show_factor
from slurm_profile.text.units import show_number, show_percent
from slurm_profile.text.words import counted, printable


def scaling_charts(found: list[Scaling]) -> list[Chart]:
    kinds = grouped(found, lambda series: (series.kind, series.resource)).values()
    return [_chart(same, figure) for same in kinds for figure in ("speedup", "efficiency")]


def crossover_chart(found: Crossover) -> Chart:
    races = {"End to end" if found.compute else "Speed-up": found.overall}
    if found.compute:
        races["Compute alone"] = found.compute
    sizes = list(found.overall.speedups)
    key = printable(found.key)[:40]
    lines = []
    for place, (name, race) in enumerate(races.items()):
        x = list(race.speedups)
        y = list(race.speedups.values())
        notes = [f"{key} {show_size(at)}: {show_factor(n)}" for at, n in race.speedups.items()]
        lines.append(Line(name, JOINED, x, y, place, notes=notes))
    values = [0.5, 2, *(value for line in lines for value in line.y)]
    lines.append(Line("As fast as the CPU", GUIDE, [sizes[0], sizes[-1]], [1, 1]))
    axes = size_axis(key, sizes), log_axis("GPU speed-up", min(values), max(values), _times)
    return Chart("race", "GPU against CPU", *axes, lines, "Above 1×, the GPU is faster.")


def _chart(alike: list[Scaling], figure: str) -> Chart:
    shown = alike[:PLACES]
    first = alike[0]
    noun = NOUNS[first.resource]
    show = show_factor if figure == "speedup" else show_percent
    lines = []
    for place, series in enumerate(shown):
        x = [point.size for point in series.points]
        y = [getattr(point, figure) for point in series.points]
        notes = [f"{counted(size, noun)}: {show(value)}" for size, value in zip(x, y, strict=True)]
        lines.append(Line(label(series) or "Measured", JOINED, x, y, place, notes=notes))
    sizes = sorted({size for line in lines for size in line.x})
    if figure == "speedup":
        for index, start in enumerate(sorted({series.points[0].size for series in shown})):
            ideal = [start, sizes[-1]], [1, sizes[-1] / start]
            lines.append(Line("" if index else "Ideal", GUIDE, *ideal))
        values = [value for line in lines for value in line.y]
        y_axis = log_axis("", min(values), max(values), _times)
    else:
        least = first.least_efficiency
        y_axis = linear_axis("", max(1, *(value for line in lines for value in line.y)), show)
        lines.append(Line(f"Efficient: {show(least)}", GUIDE, [sizes[0], sizes[-1]], [least] * 2))
    caption = f"The first {len(shown)} of {len(alike)} series." if len(alike) > len(shown) else ""
    title = f"{first.kind.title()} scaling over {noun}s: {figure.replace('speedup', 'speed-up')}"
    x_axis = size_axis(f"{noun[0].upper()}{noun[1:]}s", sizes)
    return Chart(f"{first.kind}-{first.resource}-{figure}", title, x_axis, y_axis, lines, caption)


def _times(factor: float) -> str:
    return f"{show_number(factor)}×"
