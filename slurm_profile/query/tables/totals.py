"""Add up the chosen jobs: in all, and by each thing that they have in common."""

import bisect
import itertools
import math
from typing import Any

from slurm_profile.model.choice import Choice
from slurm_profile.model.formula import literal
from slurm_profile.model.totals import CORES_PER_GPU, Totals, Use
from slurm_profile.query.tables.choosing import condition, with_prices
from slurm_profile.query.tables.columns import BARE_ROW_COLUMNS, among, names, row_from
from slurm_profile.query.tables.database import Tables
from slurm_profile.query.tables.energy import energy_of
from slurm_profile.query.tables.trend import over_time
from slurm_profile.slurm import states
from slurm_profile.text.units import HOUR_S, UNKNOWN

# The sums of a `Use`, each with what a job adds to it. `+ 0 * x` leaves out a job without an `x`.
_HOURS = {
    "core_hours": "core_hours",
    "gpu_hours": "gpu_hours",
    "gb_hours": "gb_hours",
    "wasted_core_hours": "wasted_core_hours",
    "wasted_gpu_hours": "wasted_gpu_hours",
    "wasted_gb_hours": "wasted_gb_hours",
    "measured_core_hours": "core_hours + 0 * core_waste",
    "measured_gpu_hours": "gpu_hours + 0 * gpu_waste",
    "mpi_core_hours": "core_hours * busy_share * mpi_share + 0 * core_waste",
    "measured_gb_hours": "gb_hours + 0 * unused_bytes",
}
# These are needed only where nodes have a price.
_NODE_HOURS = {"node_hours": "node_hours", "wasted_node_hours": "wasted_node_hours"}
_SLOWED = {"slowed_core_hours": "core_hours", "slowed_gpu_hours": "gpu_hours"}
_MONEY = {
    "cost": "cost",
    "wasted_cost": "wasted_cost",
    "priced_core_hours": "core_hours + 0 * cost",
}
_SUMS = [*_HOURS, *_SLOWED, *_MONEY]
_ADDED = ", ".join(f"sum({_MONEY.get(name, name)}) AS {name}" for name in _SUMS)
_WORST_FIRST = f"""coalesce(wasted_core_hours, 0) + {CORES_PER_GPU} * coalesce(wasted_gpu_hours, 0)
    DESC, coalesce(core_hours, 0) DESC, 1"""
_LARGEST_FIRST = "coalesce(core_hours, 0) DESC, 1"


def totals_of(tables: Tables, choice: Choice, known: Choice, most_workloads: int | None) -> Totals:
    """All totals of the chosen jobs. The trend covers the period that is `known`.

    There may be as many workloads as jobs, so only the `most_workloads` that waste most are kept.
    """
    where = condition(choice)
    # One pass over the jobs gives a smaller table, from which most of the rest follows.
    tables.rows("DROP TABLE IF EXISTS sums")
    sums = _sums(tables, choice, "cluster", "account", "program", "workload")
    tables.rows(f"CREATE TEMP TABLE sums AS SELECT * FROM {sums}")
    active = f"{among('state', states.ACTIVE)} AND recorded AND NOT slowed_by_others"
    ((first, last, recorded, recorded_cpu_s, recorder_cpu_s, first_active),) = tables.rows(
        f"""SELECT min(started), max(end_time), sum(CAST(recorded AS INTEGER)),
        sum(CASE WHEN recorded THEN elapsed_s * cpus END), sum(recorder_cpu_s),
        min(CASE WHEN {active} THEN started END)
        FROM stored WHERE {where}"""
    )
    first = first and max(first, choice.since or 0)
    last = last and min(last, choice.until or last)
    clusters = [name for (name,) in tables.rows("SELECT DISTINCT cluster FROM sums") if name]
    partition = _named("partition")
    if len(clusters) > 1:
        partition = f"{_named('cluster')} || '/' || {partition}"
    (total,) = _uses(tables, "'all'") or [Use("all", 0)]
    waits = _waits(tables, choice, partition)
    workloads, workload_count = _workloads(tables, most_workloads)
    running = f"stored WHERE {where} AND {active} AND started >= {literal(first_active)}"
    span = (min(known.since or first, first), max(known.until or last, last)) if last else (0, 0)
    trend, outcomes = over_time(tables, tables.chosen(choice), total, *span)
    return Totals(
        first,
        last,
        clusters,
        int(recorded or 0),
        recorded_cpu_s or 0.0,
        recorder_cpu_s,
        total=total._replace(**_usual([pair for each in waits.values() for pair in each])),
        partitions=[
            use._replace(**_usual(waits.get(use.key, [])))
            for use in _uses(tables, partition, _LARGEST_FIRST)
        ],
        users=_uses(tables, _named('"user"')),
        accounts=_uses(tables, _named("account")),
        workloads=workloads,
        workload_count=workload_count,
        programs=_uses(tables, _named("program"), _LARGEST_FIRST),
        outcomes=outcomes,
        trend=trend,
        running=[*map(row_from, tables.rows(f"SELECT {BARE_ROW_COLUMNS} FROM {running}"))],
        energy=energy_of(tables, choice),
    )


def total_of(tables: Tables, choice: Choice) -> Use:
    (total,) = _uses(tables, "'all'", sums=_sums(tables, choice)) or [Use("all", 0)]
    return total._replace(**_usual(_waits(tables, choice, "''").get("", [])))


def uses_by(tables: Tables, choice: Choice, *columns: str) -> dict[tuple[Any, ...], Use]:
    """The use for each value of these columns, the most wasteful first. Its `key` is the last."""
    keys = names(columns)
    found = tables.rows(
        f"""SELECT * FROM (SELECT {keys}, sum(jobs), count(DISTINCT "user"), {_ADDED}
        FROM {_sums(tables, choice, *columns)} GROUP BY {keys}) ORDER BY {_WORST_FIRST}"""
    )
    return {tuple(row[: len(columns)]): _use(*row[len(columns) - 1 :]) for row in found}


def earliest_start(tables: Tables) -> float | None:
    found: float | None = tables.rows("SELECT min(started) FROM stored")[0][0]
    return found


def _named(column: str) -> str:
    return f"coalesce({column}, '{UNKNOWN}')"


def _sums(tables: Tables, choice: Choice, *columns: str) -> str:
    """A table of sums by partition, user and `columns`. Pricing those is quicker than each job."""
    keys = names(dict.fromkeys(("partition", "user", *columns)))
    hours = _HOURS
    if any(each.node_hour for each in tables.prices.values()):
        hours = _HOURS | _NODE_HOURS

    def summed(count: str, figures: dict[str, str], where: str) -> str:
        added = {name: f"sum({sql})" for name, sql in figures.items()}
        every_sum = _HOURS | _NODE_HOURS | _SLOWED
        sums = (f"{added.get(name, literal(None))} AS {name}" for name in every_sum)
        # Jobs that lack something that has a price are summed apart, so that they get no price.
        return f"""SELECT {keys}, {count} AS jobs, {", ".join(sums)} FROM {tables.chosen(choice)}
            WHERE {where} GROUP BY {keys}, node_hours + core_hours + gpu_hours + gb_hours IS NULL"""

    of_all = summed("count(*)", hours, "true")
    of_slowed = summed("0", _SLOWED, "slowed_by_others")
    return with_prices(f"{of_all} UNION ALL {of_slowed}", tables.prices)


def _uses(tables: Tables, key: str, order: str = _WORST_FIRST, sums: str = "sums") -> list[Use]:
    sql = f'SELECT {key}, sum(jobs), count(DISTINCT "user"), {_ADDED} FROM {sums} GROUP BY 1'
    return [_use(*row) for row in tables.rows(f"SELECT * FROM ({sql}) ORDER BY {order}")]


def _workloads(tables: Tables, most: int | None) -> tuple[list[Use], int]:
    key = f"""workload || ' (' || {_named('"user"')} || ')'"""
    sql = f'SELECT workload, "user", sum(jobs) AS jobs, {_ADDED} FROM sums GROUP BY 1, 2'
    found = tables.rows(
        f"""SELECT {key}, jobs, 1, {", ".join(_SUMS)}, count(*) OVER () FROM ({sql})
        ORDER BY {_WORST_FIRST} {f"LIMIT {most}" if most else ""}"""
    )
    return [_use(*row[:-1]) for row in found], found[0][-1] if found else 0


def _waits(tables: Tables, choice: Choice, key: str) -> dict[str, list[tuple[float, int]]]:
    """For each `key`, how many jobs waited how long. Past an hour, waits are rounded to minutes."""
    minutes = "round(queue_wait_s / 60) * 60"
    wait = f"CASE WHEN queue_wait_s > {HOUR_S} THEN {minutes} ELSE queue_wait_s END"
    counts = f"""SELECT cluster, partition, {wait} AS wait_s, count(*) AS jobs FROM stored
        WHERE {condition(choice)} AND queue_wait_s IS NOT NULL GROUP BY 1, 2, 3"""
    found: dict[str, list[tuple[float, int]]] = {}
    for name, wait_s, jobs in tables.rows(f"SELECT {key}, wait_s, jobs FROM ({counts})"):
        found.setdefault(name, []).append((wait_s, jobs))
    return found


def _usual(waits: list[tuple[float, int]]) -> dict[str, Any]:
    """The median wait and the 90th percentile, as fields of a `Use`."""
    if not (waits := sorted(waits)):
        return {}
    ends = list(itertools.accumulate(jobs for _, jobs in waits))

    def quantile(share: float) -> float:
        place = share * (ends[-1] - 1)
        low, high = (waits[bisect.bisect(ends, at)][0] for at in (int(place), math.ceil(place)))
        return low + (high - low) * (place % 1)

    return {"queue_wait_s": quantile(0.5), "long_queue_wait_s": quantile(0.9)}


def _use(key: str, jobs: int, users: int, *figures: float | None) -> Use:
    sums: dict[str, Any] = dict(zip(_SUMS, map(_finite, figures), strict=True))
    memory = _share(sums["wasted_gb_hours"], sums.pop("measured_gb_hours"))
    cores = _share(sums["wasted_core_hours"], sums["measured_core_hours"])
    gpus = _share(sums["wasted_gpu_hours"], sums["measured_gpu_hours"])
    return Use(
        key=key,
        jobs=int(jobs),
        user_count=users,
        cpu_efficiency=None if cores is None else 1 - cores,
        gpu_utilization=None if gpus is None else 1 - gpus,
        mem_efficiency=None if memory is None else 1 - memory,
        **sums,
    )


def _share(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def _finite(value: float | None) -> float | None:
    return None if value is None or not math.isfinite(value) else float(value)
