"""The chosen jobs in an order, as rows of the table `jobs`."""

import contextlib
import difflib
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from slurm_profile.errors import ProfjobError
from slurm_profile.model.choice import Choice
from slurm_profile.model.job import Job
from slurm_profile.model.row import JobRow, Judge, row_of
from slurm_profile.query.tables.columns import (
    PUBLIC,
    PUBLIC_NAMES,
    ROW_COLUMNS,
    condition,
    literal,
    row_from_stored,
    with_figures,
)
from slurm_profile.query.tables.database import SqliteTables, Tables
from slurm_profile.settings.loading import Prices
from slurm_profile.text.units import DAY_S
from slurm_profile.text.words import either, printable

# What `--sort` takes beside the columns' own names.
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
# All but these come with the largest first.
_RISING = (
    *("job", "cluster", "user", "account", "name", "program", "partition", "state", "node_list"),
    *("cpu_efficiency", "core_efficiency", "gpu_utilization"),
)
_FIGURES = dict(zip(PUBLIC_NAMES, (each.split(" AS ")[0] for each in PUBLIC), strict=True))
_FEW = 1000
_FLAGS = ("slowed_by_others", "recorded", "accounted")


class Listed(NamedTuple):
    """`figures` are by the names of `jobs`, and are of the whole job whatever the period."""

    row: JobRow
    figures: dict[str, Any]


def listed_jobs(
    tables: Tables, choice: Choice, column: str, reverse: bool, limit: int | None
) -> Iterator[Listed]:
    """Jobs of which `column` is unknown come last."""
    way = "ASC" if rises(column) != reverse else "DESC"
    keys = ["length(job_id)", "job_id"] if column == "job" else [_FIGURES[column]]
    order = ", ".join(tables.ordered(key, way) for key in keys)
    order += "" if column == "start_time" else ", started DESC"
    where = f"WHERE {condition(choice, on_slurm=False)}"
    if (
        limit and limit <= _FEW
    ):  # Find them by a few columns, and then read the rest of those alone.
        newest = tables.newest_time if (column, reverse) == ("start_time", False) else None
        for days in (4, 32, None) if newest else [None]:
            since = min(newest or 0, choice.until or math.inf) - (days or 0) * DAY_S
            jobs = _jobs(tables, where + f" AND started > {literal(since)}" * bool(days))
            found = tables.rows(f"SELECT started FROM {jobs} ORDER BY {order} LIMIT {limit}")
            if len(found) == limit:
                break
        if not found:
            return iter(())
        if all(started for (started,) in found):
            where += f" AND started IN ({', '.join(literal(started) for (started,) in found)})"
    return _listed(tables, where, f"{order}, length(label) DESC, label DESC", limit)


def rises(column: str) -> bool:
    """Whether its smallest come first, unless the order is turned round."""
    return column in _RISING


def as_listed(jobs: list[Job], prices: Mapping[str, Prices], judge: Judge) -> list[Listed]:
    """In their own order."""
    with contextlib.closing(SqliteTables([row_of(job, judge) for job in jobs], prices)) as tables:
        return list(_listed(tables, "", None, None))


def _jobs(tables: Tables, where: str) -> str:
    return with_figures(f"SELECT * FROM stored {where}", tables.prices)


def _listed(tables: Tables, where: str, order: str | None, limit: int | None) -> Iterator[Listed]:
    sql = f"SELECT {ROW_COLUMNS}, {', '.join(PUBLIC)} FROM {_jobs(tables, where)}"
    sql += f" ORDER BY {order}" * bool(order) + f" LIMIT {limit}" * bool(limit)
    for values in tables.stream(sql):
        figures = dict(zip(PUBLIC_NAMES, values[-len(PUBLIC) :], strict=True))
        yield Listed(row_from_stored(values), figures | {n: bool(figures[n]) for n in _FLAGS})


def sort_column(text: str) -> str:
    """The column that a user means by this key."""
    key = text.lower().replace("-", "_")
    if (column := SORT_KEYS.get(key, key)) in PUBLIC_NAMES:
        return column
    close = difflib.get_close_matches(key, [*SORT_KEYS, *PUBLIC_NAMES], cutoff=0.75) or [
        *SORT_KEYS,
        "cores",
    ]
    raise ProfjobError(f"can't sort by `{printable(text)}`\nTry {either(close)}.")
