"""The chosen jobs in an order, as lines of the table `jobs`."""

import difflib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from slurm_profile.errors import ProfjobError
from slurm_profile.model.choice import Choice
from slurm_profile.model.figures import FLAG, PUBLIC, TEXT
from slurm_profile.model.formula import literal
from slurm_profile.model.row import JobRow
from slurm_profile.query.tables.choosing import PUBLIC_COLUMNS, condition, with_figures
from slurm_profile.query.tables.columns import BARE_ROW_COLUMNS, STORED, row_from
from slurm_profile.query.tables.database import Tables
from slurm_profile.text.units import DAY_S
from slurm_profile.text.words import either, printable

START = "start_time"
# What `--sort` takes beside the columns' own names.
SORT_KEYS = {
    "start": START,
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
# The worst of these is the smallest.
_EFFICIENCIES = ("cpu_efficiency", "core_efficiency", "gpu_utilization")
_FLAGS = [key for key, figure in PUBLIC.items() if figure.unit is FLAG]
_TIME = "coalesce(started, placed_time)"
# Up to this many jobs are first found by a few columns. The rest is then read of those alone.
_FEW = 1000
# The newest jobs of a large archive are looked for in its last few days first.
_RECENT_DAYS = (4, 32)


class Listed(NamedTuple):
    """`figures` has the names of the table `jobs`. They are of the whole job, in any period."""

    row: JobRow
    figures: dict[str, Any]


def listed_jobs(
    tables: Tables,
    choice: Choice,
    column: str,
    reverse: bool,
    limit: int | None,
    by_import_time: bool = False,
) -> Iterator[Listed]:
    """The chosen jobs, sorted by a column of `jobs`. Those in which it is unknown come last.

    With `by_import_time`, the newest come first, and a run with no start is as new as its import.
    """
    order = f"{_TIME} DESC NULLS LAST" if by_import_time else _order(column, reverse)
    where = condition(choice, on_slurm=False)
    if limit and limit <= _FEW:
        is_newest_first = column == START and not reverse
        windows = _recent_windows(tables, choice) if is_newest_first else []
        starts = _first_starts(tables, where, windows, column, order, limit)
        if not starts:
            return
        if None not in starts:
            where += f" AND started IN ({', '.join(map(literal, starts))})"
    jobs = with_figures(f"FROM stored WHERE {where}", tables.prices)
    sql = f"""SELECT {BARE_ROW_COLUMNS}, {PUBLIC_COLUMNS} FROM {jobs}
        ORDER BY {order}, length(label) DESC, label DESC"""
    if limit:
        sql += f" LIMIT {limit}"
    for values in tables.stream(sql):
        figures = dict(zip(PUBLIC, values[-len(PUBLIC) :], strict=True))
        for key in _FLAGS:
            figures[key] = bool(figures[key])
        yield Listed(row_from(values), figures)


def rises(column: str) -> bool:
    """Whether the smallest come first, unless the order is turned round."""
    is_word = PUBLIC[column].unit is TEXT and column != "start_date"
    return is_word or column in _EFFICIENCIES


def sort_column(text: str) -> str:
    """The column that a user means by this key."""
    key = text.lower().replace("-", "_")
    column = SORT_KEYS.get(key, key)
    if column in PUBLIC:
        return column
    close = difflib.get_close_matches(key, [*SORT_KEYS, *PUBLIC], cutoff=0.75)
    choices = close or [*SORT_KEYS, "cores"]
    raise ProfjobError(f"can't sort by `{printable(text)}`\nTry {either(choices)}.")


def _order(column: str, reverse: bool) -> str:
    way = "ASC NULLS LAST" if rises(column) != reverse else "DESC NULLS LAST"
    if column == "job":
        return f"length(job_id) {way}, job_id {way}, {_TIME} DESC"
    return f'"{PUBLIC[column].name}" {way}, {_TIME} DESC'


def _recent_windows(tables: Tables, choice: Choice) -> list[str]:
    if tables.newest_time is None:
        return []
    end = min(tables.newest_time, choice.until or math.inf)
    return [f"started > {literal(end - days * DAY_S)}" for days in _RECENT_DAYS]


def _first_starts(
    tables: Tables, where: str, windows: list[str], column: str, order: str, limit: int
) -> list[float | None]:
    """When the first jobs in that order started. It tries the `windows` before it reads all."""
    for window in [*windows, "true"]:
        jobs = f"stored WHERE {where} AND {window}"
        if PUBLIC[column].name not in STORED:
            jobs = with_figures(f"FROM {jobs}", tables.prices)
        found = tables.rows(f"SELECT started FROM {jobs} ORDER BY {order} LIMIT {limit}")
        if len(found) == limit:
            break
    return [started for (started,) in found]
