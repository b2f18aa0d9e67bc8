"""Scaling series as tables, each with its verdict."""

from slurm_profile.analysis.compare.comparison import Comparison
from slurm_profile.analysis.compare.scaling import Scaling, ScalingPoint
from slurm_profile.report.views.comparison.summary import cost_scale, show_factor
from slurm_profile.report.views.parts import Columns, Table, table_of
from slurm_profile.text.units import UNKNOWN, show_duration, show_percent
from slurm_profile.text.words import counted, listed, printable

NOUNS = {"nodes": "node", "cpus": "CPU", "gpus": "GPU"}
MOST_SERIES = 12


def label(series: Scaling) -> str:
    plain = ("name", "partition", "gpu_model")
    return printable(", ".join(v if k in plain else f"{k}={v}" for k, v in series.setting.items()))


def tables(comparison: Comparison) -> list[Table]:
    found = [_table(series, comparison) for series in comparison.scalings[:MOST_SERIES]]
    if more := len(comparison.scalings) - len(found):
        found[-1] = found[-1]._replace(
            remark=f"{found[-1].remark} `--json` has {more:,} more series."
        )
    return found


def _table(series: Scaling, comparison: Comparison) -> Table:
    noun = NOUNS[series.resource]
    best = series.largest_efficient
    per = comparison.per_unit
    scale = cost_scale(comparison)
    columns: Columns[ScalingPoint] = {
        f"{noun[0].upper()}{noun[1:]}s": lambda point: f"{point.size:,}",
        "Runs": lambda point: f"{point.runs:,}",
        "Time": lambda point: show_duration(point.elapsed_s),
        "Speed-up": lambda point: show_factor(point.speedup),
        "Parallel efficiency": lambda point: show_percent(point.efficiency),
        scale.heading: lambda point: scale.cell(point.cost_per_unit if per else point.cost),
    }
    size = counted(best.size, noun)
    bar = show_percent(series.least_efficiency)
    verdict = f"The largest size that is still {bar} efficient is {size}."
    if best is series.points[0]:
        verdict = f"No size above {size} is {bar} efficient."
    elif best is series.points[-1]:
        verdict = (
            f"It is still {show_percent(best.efficiency)} efficient at {size}, the largest tried."
        )
    if series.unexplained:
        labels = listed([f"`{printable(key)}`" for key in series.unexplained])
        verdict += f" That holds only if {labels}, which also changed, left the work the same."
    title = f"{series.kind.title()} scaling" + (f": {label(series)}" if series.setting else "")
    return table_of(title, series.points, columns, verdict, {UNKNOWN})
