"""Scaling series as tables, each with its verdict."""

from slurm_profile.analysis.comparison import Comparison
from slurm_profile.analysis.scaling import Scaling
from slurm_profile.report.views.comparison import show_charge, show_factor
from slurm_profile.report.views.parts import Table, table_of
from slurm_profile.text.units import UNKNOWN, show_duration, show_percent
from slurm_profile.text.words import counted, listed, printable, singular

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
    noun, best = NOUNS[series.resource], series.largest_efficient
    per = f" per {printable(singular(comparison.unit))}" if comparison.by_rate else ""
    columns = {
        f"{noun[0].upper()}{noun[1:]}s": [f"{point.size:,}" for point in series.points],
        "Runs": [f"{point.runs:,}" for point in series.points],
        "Time": [show_duration(point.elapsed_s) for point in series.points],
        "Speed-up": [show_factor(point.speedup) for point in series.points],
        "Parallel efficiency": [show_percent(point.efficiency) for point in series.points],
        f"Cost{per} ({comparison.cost_unit})": [
            show_charge(comparison, point.cost_per_unit if per else point.cost)
            for point in series.points
        ],
    }
    columns = {heading: cells for heading, cells in columns.items() if set(cells) != {UNKNOWN}}
    size, bar = counted(best.size, noun), show_percent(series.least_efficiency)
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
    return table_of(title, columns, verdict)
