"""Add up the chosen jobs: in all, by each thing that they have in common, and over time."""

import math
from typing import Any

from slurm_profile.model.choice import Choice
from slurm_profile.model.totals import CORES_PER_GPU, Point, Totals, Use
from slurm_profile.query.columns import (
    ROW_COLUMNS,
    among,
    at_most,
    condition,
    literal,
    row_from_stored,
)
from slurm_profile.query.tables import Tables
from slurm_profile.slurm import states
from slurm_profile.text.units import DAY_S, GIB, HOUR_S, UNKNOWN

# Job names can be as many as jobs.
MOST_WORKLOADS = 10_000
# The trend takes the first of these widths that gives at most this many points.
_WIDTHS_S, _MOST_POINTS = (10, 60, 600, HOUR_S, 6 * HOUR_S, DAY_S, 7 * DAY_S, 30 * DAY_S), 100
_SUMS = {
    "core_hours": "core_hours",
    "measured_core_hours": "core_hours + 0 * core_waste",
    "wasted_core_hours": "wasted_core_hours",
    "gpu_hours": "gpu_hours",
    "measured_gpu_hours": "gpu_hours + 0 * gpu_waste",
    "wasted_gpu_hours": "wasted_gpu_hours",
    "mpi_core_hours": "core_hours * core_efficiency * mpi_share + 0 * core_waste",
    "gb_hours": f"hours * mem_bytes / {GIB}",
    "measured_gb_hours": f"hours * mem_bytes / {GIB} + 0 * mem_peak_bytes",
    "used_gb_hours": f"hours * {at_most('mem_peak_bytes', 'mem_bytes')} / {GIB} + 0 * mem_bytes",
    "wasted_gb_hours": "wasted_gb_hours",
    "cost": "cost",
    "wasted_cost": "wasted_cost",
    "priced_core_hours": "core_hours + 0 * cost",
    "slowed_core_hours": "CASE WHEN slowed_by_others THEN core_hours END",
    "slowed_gpu_hours": "CASE WHEN slowed_by_others THEN gpu_hours END",
}
_ADDED = ", ".join(f"sum({sql}) AS {name}" for name, sql in _SUMS.items())
_ADDED_AGAIN = ", ".join(f"sum({name}) AS {name}" for name in _SUMS)
_WORST_FIRST = f"""coalesce(wasted_core_hours, 0) + {CORES_PER_GPU} * coalesce(wasted_gpu_hours, 0)
    DESC, coalesce(core_hours, 0) DESC, 1"""
_LARGEST_FIRST = "coalesce(core_hours, 0) DESC, 1"
_WAITS = "quantile_cont(queue_wait_s, 0.5), quantile_cont(queue_wait_s, 0.9)"


def totals_of(tables: Tables, choice: Choice) -> Totals:
    jobs = tables.chosen(choice)
    # One pass over the jobs gives a small table, from which most of the rest follows.
    keys = 'cluster, partition, "user", account, program, state'
    tables.rows("DROP TABLE IF EXISTS sums")
    tables.rows(
        f"""CREATE TABLE sums AS SELECT {keys}, count(*) AS jobs, {_ADDED},
        min(began) AS began, max(stopped) AS stopped,
        sum(CAST(recorded AS INTEGER)) AS recorded, sum(recorder_cpu_s) AS recorder_cpu_s,
        sum(CASE WHEN recorded THEN elapsed_s * cpus END) AS recorded_cpu_s
        FROM {jobs} GROUP BY {keys}"""
    )
    ((first, last, recorded, recorded_cpu_s, recorder_cpu_s),) = tables.rows(
        """SELECT min(began), max(stopped), sum(recorded), sum(recorded_cpu_s), sum(recorder_cpu_s)
        FROM sums"""
    )
    clusters = [name for (name,) in tables.rows("SELECT DISTINCT cluster FROM sums") if name]
    partition = _named("partition")
    partition = f"{_named('cluster')} || '/' || {partition}" if clusters[1:] else partition
    (total,) = _uses(tables, "'all'") or [Use("all", 0)]
    (overall,) = _waits(tables, choice, "'all'").values() or [{}]
    waits = _waits(tables, choice, partition)
    workloads, workload_count = _workloads(tables, jobs)
    active = f"{condition(choice)} AND {among('state', states.ACTIVE)} AND recorded"
    running = tables.rows(
        f"SELECT {ROW_COLUMNS} FROM stored WHERE {active} AND NOT slowed_by_others"
    )
    return Totals(
        *(first, last, clusters, int(recorded or 0), recorded_cpu_s or 0.0, recorder_cpu_s),
        total=total._replace(**overall),
        partitions=[
            use._replace(**waits.get(use.key, {}))
            for use in _uses(tables, partition, _LARGEST_FIRST)
        ],
        users=_uses(tables, _named('"user"')),
        accounts=_uses(tables, _named("account")),
        workloads=workloads,
        workload_count=workload_count,
        programs=_uses(tables, _named("program"), _LARGEST_FIRST),
        outcomes=_uses(tables, "state", _LARGEST_FIRST),
        trend=_trend(tables, jobs, total, first, last) if last and last > first else [],
        running=list(map(row_from_stored, running)),
    )


def total_of(tables: Tables, choice: Choice) -> Use:
    (waits,) = _waits(tables, choice, "'all'").values() or [{}]
    sql = (
        f"""SELECT 'all', count(*), count(DISTINCT "user"), {_ADDED} FROM {tables.chosen(choice)}"""
    )
    return _use(*tables.rows(sql)[0])._replace(**waits)


def uses_by(tables: Tables, choice: Choice, *columns: str) -> dict[tuple[Any, ...], Use]:
    """The most wasteful first. The `key` of each is its last column."""
    keys = ", ".join(f'"{column}"' for column in columns)
    found = tables.rows(
        f"""SELECT * FROM (SELECT {keys}, count(*), count(DISTINCT "user"), {_ADDED}
        FROM {tables.chosen(choice)} GROUP BY {keys}) ORDER BY {_WORST_FIRST}"""
    )
    return {tuple(row[: len(columns)]): _use(*row[len(columns) - 1 :]) for row in found}


def earliest_start(tables: Tables) -> float | None:
    found: float | None = tables.rows("SELECT min(started) FROM stored")[0][0]
    return found


def _named(column: str) -> str:
    return f"coalesce({column}, '{UNKNOWN}')"


def _uses(tables: Tables, key: str, order: str = _WORST_FIRST) -> list[Use]:
    sql = (
        f"""SELECT {key}, sum(jobs), count(DISTINCT "user"), {_ADDED_AGAIN} FROM sums GROUP BY 1"""
    )
    return [_use(*row) for row in tables.rows(f"SELECT * FROM ({sql}) ORDER BY {order}")]


def _workloads(tables: Tables, jobs: str) -> tuple[list[Use], int]:
    key = f"""workload || ' (' || {_named('"user"')} || ')'"""
    sql = f"""SELECT workload, "user", count(*) AS jobs, {_ADDED}
        FROM {jobs} GROUP BY 1, 2"""
    found = tables.rows(
        f"""SELECT {key}, jobs, 1, {", ".join(_SUMS)}, count(*) OVER () FROM ({sql})
        ORDER BY {_WORST_FIRST} LIMIT {MOST_WORKLOADS}"""
    )
    return [_use(*row[:-1]) for row in found], found[0][-1] if found else 0


def _waits(tables: Tables, choice: Choice, key: str) -> dict[str, dict[str, Any]]:
    found = tables.rows(f"SELECT {key}, {_WAITS} FROM stored WHERE {condition(choice)} GROUP BY 1")
    return {name: {"queue_wait_s": usual, "long_queue_wait_s": long} for name, usual, long in found}


def _use(key: str, jobs: int, users: int, *figures: float | None) -> Use:
    sums: dict[str, Any] = dict(zip(_SUMS, map(_finite, figures), strict=True))
    idle = sums["wasted_core_hours"] and sums["wasted_core_hours"] - (sums["mpi_core_hours"] or 0)
    memory = _share(sums.pop("used_gb_hours"), sums.pop("measured_gb_hours"))
    cores = _share(idle, sums["measured_core_hours"])
    gpus = _share(sums["wasted_gpu_hours"], sums["measured_gpu_hours"])
    return Use(
        key=key,
        jobs=int(jobs),
        user_count=users,
        cpu_efficiency=None if cores is None else 1 - cores,
        gpu_utilization=None if gpus is None else 1 - gpus,
        mem_efficiency=memory,
        **sums,
    )


def _trend(tables: Tables, jobs: str, total: Use, first: float, last: float) -> list[Point]:
    """Each job's hours are spread evenly over its time."""
    span_s, figures = last - first, Point._fields[2:]
    width_s = next((w for w in _WIDTHS_S if span_s / w <= _MOST_POINTS), span_s / _MOST_POINTS)
    count = math.ceil(span_s / width_s)
    # In widths from the first. A job has a part in its first span, a part in its last, and a rest.
    placed = f"""SELECT (began - {literal(first)}) / {literal(width_s)} AS head,
        (stopped - {literal(first)}) / {literal(width_s)} AS tail,
        {", ".join(f"{_SUMS[name]} AS {name}" for name in figures)}
        FROM {jobs} WHERE stopped > began"""
    parts = f"""SELECT *, (floor(head) + 1 - head) / (tail - head) AS in_head,
        (tail - floor(tail)) / (tail - head) AS in_tail FROM ({placed}) WHERE tail > head"""
    sums = ", ".join(f"sum({n}), sum({n} * in_head), sum({n} * in_tail)" for n in figures)
    hours = [[0.0] * (count + 1) for _ in figures]
    sql = f"SELECT floor(head), floor(tail), {sums} FROM ({parts}) GROUP BY 1, 2"
    for head, tail, *values in tables.rows(sql):
        head, tail = min(int(head), count - 1), min(int(tail), count)
        for place, series in enumerate(hours):
            whole, in_head, in_tail = (value or 0.0 for value in values[3 * place : 3 * place + 3])
            series[head] += in_head if tail > head else whole
            series[tail] += in_tail if tail > head else 0
            for between in range(head + 1, tail):
                series[between] += (whole - in_head - in_tail) / (tail - head - 1)
    edges = [min(first + width_s * index, last) for index in range(count + 1)]
    return [
        _point(edges[index], edges[index + 1], [series[index] for series in hours], total)
        for index in range(count)
    ]


def _point(start: float, end: float, hours: list[float], total: Use) -> Point:
    names = Point._fields[2:]
    known = [None if getattr(total, n) is None else h for n, h in zip(names, hours, strict=True)]
    for held, measured, wasted in ((0, 1, 2), (3, 4, 5)):
        if hours[held] and not hours[measured]:
            known[wasted] = None
    return Point(start, end, *known)


def _share(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def _finite(value: float | None) -> float | None:
    return None if value is None or not math.isfinite(value) else float(value)
