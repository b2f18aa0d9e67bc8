"""The chosen jobs in an order, as rows of the table `jobs`."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from slurm_profile.model.choice import Choice
from slurm_profile.model.job import Job
from slurm_profile.model.row import JobRow, Judge, row_of
from slurm_profile.query.columns import (
    PUBLIC,
    PUBLIC_NAMES,
    ROW_COLUMNS,
    condition,
    row_from_stored,
    with_figures,
)
from slurm_profile.query.tables import SqliteTables, Tables
from slurm_profile.settings.loading import Prices

# What `--sort` takes beside the columns' own names. All but these come with the largest first.
SORT_KEYS = {
    "start": "start_time",
    "end": "end_time",
    "time": "elapsed_s",
    "elapsed": "elapsed_s",
    "wait": "queue_wait_s",
    "waste": "wasted_core_hours",
    "gpu_waste": "wasted_gpu_hours",
    "memory_waste": "wasted_gb_hours",
    "memory": "mem_peak_bytes",
    "cpu": "core_efficiency",
    "gpu": "gpu_utilization",
}
_RISING = (
    *("job", "cluster", "user", "account", "name", "program", "partition", "state", "node_list"),
    *("cpu_efficiency", "core_efficiency", "gpu_utilization"),
)
_FIGURES = dict(zip(PUBLIC_NAMES, (each.split(" AS ")[0] for each in PUBLIC), strict=True))
_FLAGS = ("slowed_by_others", "recorded", "accounted")


class Listed(NamedTuple):
    """`figures` are by the names of `jobs`, and are of the whole job whatever the period."""

    row: JobRow
    figures: dict[str, Any]


def listed_jobs(
    tables: Tables, choice: Choice, column: str, reverse: bool, limit: int | None
) -> Iterator[Listed]:
    """Jobs of which `column` is unknown come last."""
    way = "ASC" if (column in _RISING) != reverse else "DESC"
    keys = ["length(job_id)", "job_id"] if column == "job" else [_FIGURES[column]]
    order = ", ".join(tables.ordered(key, way) for key in keys)
    order += ", label DESC" if column == "start_time" else ", started DESC, label DESC"
    return _listed(tables, f"WHERE {condition(choice, on_slurm=False)}", order, limit)


def as_listed(jobs: list[Job], prices: Mapping[str, Prices], judge: Judge) -> list[Listed]:
    """In their own order."""
    with contextlib.closing(SqliteTables([row_of(job, judge) for job in jobs], prices)) as tables:
        return list(_listed(tables, "", None, None))


def _listed(tables: Tables, where: str, order: str | None, limit: int | None) -> Iterator[Listed]:
    jobs = with_figures(
        f"SELECT *, started AS began, end_time AS stopped FROM stored {where}", tables.prices
    )
    sql = f"SELECT {ROW_COLUMNS}, {', '.join(PUBLIC)} FROM {jobs}"
    sql += f" ORDER BY {order}" * bool(order) + f" LIMIT {limit}" * bool(limit)
    for values in tables.stream(sql):
        figures = dict(zip(PUBLIC_NAMES, values[-len(PUBLIC) :], strict=True))
        yield Listed(row_from_stored(values), figures | {n: bool(figures[n]) for n in _FLAGS})
