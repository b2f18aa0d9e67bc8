"""Add up the chosen jobs over time, and by how they ended. One pass over them gives both."""

import math

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.formula import literal
from slurm_profile.model.totals import Outcome, Point, Use
from slurm_profile.query.tables.database import Tables
from slurm_profile.text.units import DAY_S, HOUR_S

# The trend takes the first of these widths that gives at most this many points.
_WIDTHS_S = (10, 60, 600, HOUR_S, 6 * HOUR_S, DAY_S, 7 * DAY_S, 30 * DAY_S)
_MOST_POINTS = 100
# The figures of a `Point`: the hours held, measured and wasted, of cores and then of GPUs.
_HOURS = (
    "core_hours",
    "core_hours + 0 * core_waste",
    "wasted_core_hours",
    "gpu_hours",
    "gpu_hours + 0 * gpu_waste",
    "wasted_gpu_hours",
)


def over_time(
    tables: Tables, jobs: str, total: Use, first: float, last: float
) -> tuple[list[Point], list[Outcome]]:
    """The trend, with each job's hours spread evenly over its time, and the outcomes by size."""
    span_s = last - first
    width_s = next((w for w in _WIDTHS_S if span_s / w <= _MOST_POINTS), span_s / _MOST_POINTS)
    count = math.ceil(span_s / width_s)
    scale = literal(1 / width_s)
    # `head` and `tail` are a job's start and end, counted in spans from `first`. It has a share
    # of its hours in its first span, a share in its last, and the rest in those between.
    placed = f"""SELECT *, (began - {literal(first)}) * {scale} AS head,
        (stopped - {literal(first)}) * {scale} AS tail FROM {jobs}"""
    parts = f"""SELECT *, (floor(head) + 1 - head) / (tail - head + 1e-30) AS in_head,
        (tail - floor(tail)) / (tail - head + 1e-30) AS in_tail FROM ({placed})"""
    sums = ", ".join(f"sum({n}), sum(({n}) * in_head), sum(({n}) * in_tail)" for n in _HOURS)
    found = tables.rows(
        f"SELECT state, floor(head), floor(tail), count(*), {sums} FROM ({parts}) GROUP BY 1, 2, 3"
    )
    hours = [[0.0] * (count + 1) for _ in _HOURS]
    for _, head, tail, _, *values in (row for row in found if count and row[1] is not None):
        for place, series in enumerate(hours):
            amounts = (value or 0.0 for value in values[3 * place : 3 * place + 3])
            _spread(series, min(int(head), count - 1), min(int(tail), count), *amounts)
    edges = [min(first + width_s * index, last) for index in range(count + 1)]
    for series in hours if count else ():
        series[-2] += series[-1]  # Of jobs that took no time, at the very end.
    trend = [
        _point(edges[index], edges[index + 1], [series[index] for series in hours], total)
        for index in range(count)
    ]
    outcomes = [
        Outcome(state, sum(row[3] for row in same), _sum(same, 4), _sum(same, 13))
        for state, same in grouped(found, lambda row: row[0]).items()
    ]
    return trend, sorted(outcomes, key=lambda each: (-(each.core_hours or 0), each.state))


def _spread(
    series: list[float], head: int, tail: int, whole: float, in_head: float, in_tail: float
) -> None:
    """Add `whole` hours to the spans from `head` to `tail`, of which those two get their parts."""
    series[head] += in_head if tail > head else whole
    series[tail] += in_tail if tail > head else 0
    for between in range(head + 1, tail):
        series[between] += (whole - in_head - in_tail) / (tail - head - 1)


def _point(start: float, end: float, hours: list[float], total: Use) -> Point:
    names = Point._fields[2:]
    known = [None if getattr(total, n) is None else h for n, h in zip(names, hours, strict=True)]
    for held, measured, wasted in ((0, 1, 2), (3, 4, 5)):
        if hours[held] and not hours[measured]:
            known[wasted] = None
    return Point(start, end, *known)


def _sum(rows: list[tuple[float | None, ...]], place: int) -> float | None:
    known = [value for row in rows if (value := row[place]) is not None]
    return sum(known) if known else None
