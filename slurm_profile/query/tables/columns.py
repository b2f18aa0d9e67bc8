"""The columns of a job: those that are stored, and those that SQL works out from them.

All SQL here, and all that is built on it, must run in both DuckDB and SQLite.
"""

import contextlib
import math
import operator
import time
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from slurm_profile.model.choice import Choice
from slurm_profile.model.row import JobRow, RowFinding
from slurm_profile.settings.loading import Prices
from slurm_profile.slurm.hostlist import expand_hosts
from slurm_profile.store.format import column_types
from slurm_profile.text.units import GIB, HOUR_S
from slurm_profile.text.words import storable

_SQL_TYPES = {str: "VARCHAR", int: "BIGINT", float: "DOUBLE", bool: "BOOLEAN"}
_LAST_TIME, _MOST_HOSTS, _MOST_COMPARED = 10**11, 20_000, 12
_FIELDS = {
    name: _SQL_TYPES[(typing.get_args(kind) or [kind])[0]]
    for name, kind in typing.get_type_hints(JobRow).items()
    if name != "findings"
}
FINDING = {name: _SQL_TYPES[kinds[0]] for name, kinds in column_types(RowFinding).items()}
_PROPERTIES = {
    "cores": "BIGINT",
    "core_efficiency": "DOUBLE",
    "end_time": "DOUBLE",
    "slowed_by_others": "BOOLEAN",
    "on_slurm": "BOOLEAN",
}
# With `findings`, these are stored. `hosts` has a job's nodes as `,n1,n2,`.
STORED = _FIELDS | _PROPERTIES | {"hosts": "VARCHAR", "start_date": "VARCHAR"}
_FINDING_FIELDS = ", ".join(f"{name} {kind}" for name, kind in FINDING.items())
_UNKNOWNS = ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in STORED.items())
_NO_JOBS = f"SELECT {_UNKNOWNS}, NULL::STRUCT({_FINDING_FIELDS})[] AS findings WHERE false"
# The table `jobs`, as docs/questions.md has it.
PUBLIC = (
    *("label AS job", "cluster", "attempt", '"user"', "account", "name", "program", "partition"),
    *("state", "exit_code", "submitted AS submit_time", "started AS start_time", "end_time"),
    *("start_date", "elapsed_s", "queue_wait_s", "time_limit_s", "nodes", "node_list", "cpus"),
    *("cores", "gpus", "mem_bytes AS mem_requested_bytes", "mem_peak_bytes", "cpu_efficiency"),
    *("core_efficiency", "gpu_utilization", "mpi_share", "energy_j", "core_hours", "gpu_hours"),
    *("billing_hours", "wasted_core_hours", "wasted_gpu_hours", "wasted_gb_hours", "cost"),
    *("wasted_cost", "slowed_by_others", "recorded", "accounted", "energy_of"),
)
PUBLIC_NAMES = [column.split()[-1].strip('"') for column in PUBLIC]
_properties_of = operator.attrgetter(*_PROPERTIES)


def stored_columns(rows: Sequence[JobRow]) -> list[list[Any]]:
    """In the order of `STORED`. What a database would refuse is unknown."""
    cells = ((*row[:-1], *_properties_of(row), _hosts(row), date_of(row.started)) for row in rows)
    columns = list(zip(*cells, strict=True)) or [()] * len(STORED)
    return [_fit(column, kind) for column, kind in zip(columns, STORED.values(), strict=True)]


def row_from_stored(values: Sequence[Any]) -> JobRow:
    """From `ROW_COLUMNS`."""
    kinds = zip(values, _FIELDS.values(), strict=False)
    return JobRow._make([*(bool(v) if kind == "BOOLEAN" else v for v, kind in kinds), ()])


def date_of(unix_time: float | None) -> str | None:
    if unix_time is None:
        return None
    return time.strftime("%Y-%m-%d", time.localtime(min(unix_time, _LAST_TIME)))


def names(columns: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in columns)


def literal(value: str | float | None) -> str:
    """A view can have no parameters."""
    if isinstance(value, str):
        return "'" + storable(value).replace("\0", "").replace("'", "''") + "'"
    return f"CAST({'NULL' if value is None else repr(float(value))} AS DOUBLE)"


ROW_COLUMNS, PER_GIB = names(_FIELDS), literal(1 / GIB)


def among(column: str, values: Iterable[str]) -> str:
    cells = list(map(literal, values))
    if len(cells) > _MOST_COMPARED:  # DuckDB may compare a row with each value of a plain list.
        return f"{column} IN (VALUES {', '.join(f'({cell})' for cell in cells)})"
    return f"{column} IN ({', '.join(cells) or 'NULL'})"


def at_most(value: str, limit: str) -> str:
    """Unknown if the value is."""
    return f"(CASE WHEN {value} > {limit} THEN {limit} ELSE {value} END)"


def at_least(value: str, limit: str) -> str:
    return f"(CASE WHEN {value} < {limit} THEN {limit} ELSE {value} END)"


def condition(choice: Choice, on_slurm: bool = True) -> str:
    terms = ["on_slurm" if on_slurm else "1 = 1"]
    terms += [f"end_time >= {literal(choice.since)}"] if choice.since is not None else []
    terms += [f"started < {literal(choice.until)}"] if choice.until is not None else []
    for name, values in choice.lists.items():
        terms.append(_on_nodes(values) if name == "node" else among(f'"{name}"', values))
    return " AND ".join(terms)


def chosen(choice: Choice, prices: Mapping[str, Prices], on_slurm: bool = True) -> str:
    """A table of these jobs. Their hours are those within the period, from `began` to `stopped`."""
    began = "started" if choice.since is None else at_least("started", literal(choice.since))
    stopped = "end_time" if choice.until is None else at_most("end_time", literal(choice.until))
    timed = f"""SELECT *, {began} AS began, {stopped} AS stopped
        FROM stored WHERE {condition(choice, on_slurm)}"""
    return with_figures(timed, prices, is_whole=choice.since is None and choice.until is None)


def with_figures(timed: str, prices: Mapping[str, Prices], is_whole: bool = True) -> str:
    """Of a query that has the stored columns, and unless its jobs count whole, their two ends."""
    inside_s = "elapsed_s" if is_whole else "(elapsed_s - (began - started) - (end_time - stopped))"
    # What others made a job wait for is not its waste.
    own = "CASE WHEN NOT slowed_by_others THEN {} END"
    shares = f"""SELECT *, {inside_s} / {literal(HOUR_S)} AS hours,
        coalesce(stage, name) AS workload,
        {own.format("1 - core_efficiency * (1 - coalesce(mpi_share, 0))")} AS core_waste,
        {own.format(f"1 - {at_most('gpu_utilization', '1')}")} AS gpu_waste,
        CASE WHEN NOT mem_may_be_low
            THEN {at_least("mem_bytes - mem_peak_bytes", "0")} END AS unused_bytes
        FROM ({timed})"""
    # A node is as wasted as its GPUs, or without any, as its cores.
    node_waste = "CASE WHEN gpus > 0 THEN gpu_waste ELSE core_waste END"
    hours = f"""SELECT *, hours * nodes AS node_hours, hours * cores AS core_hours,
        hours * gpus AS gpu_hours, hours * mem_bytes * {PER_GIB} AS gb_hours,
        hours * billing AS billing_hours,
        hours * nodes * {node_waste} AS wasted_node_hours,
        hours * cores * core_waste AS wasted_core_hours,
        hours * gpus * gpu_waste AS wasted_gpu_hours,
        hours * unused_bytes * {PER_GIB} AS wasted_gb_hours
        FROM ({shares})"""
    return with_prices(hours, prices)


def with_prices(hours: str, prices: Mapping[str, Prices]) -> str:
    """Of a query that has a `partition`, and the hours that were held and wasted there."""
    held = ("node_hours", "core_hours", "gpu_hours", "gb_hours")
    return f"""(SELECT *, {price_of(prices, held)} AS cost,
        {price_of(prices, [f"wasted_{name}" for name in held], partly=True)} AS wasted_cost
        FROM ({hours}))"""


def price_of(prices: Mapping[str, Prices], hours: Sequence[str], partly: bool = False) -> str:
    """Of so many hours of nodes, cores, GPUs and GiB. `partly` adds up those that are known."""
    cases = []
    for partition, each in prices.items():
        terms = [f"{literal(p)} * {n}" for p, n in zip(each, hours, strict=True) if p]
        price = " + ".join(terms) or "0.0"
        if partly and terms[1:]:
            known = " + ".join(f"coalesce({term}, 0)" for term in terms)
            price = f"{known} + 0 * coalesce({', '.join(terms)})"
        cases.append(f"WHEN {literal(partition)} THEN {price}")
    return f"(CASE partition {' '.join(cases)} END)" if cases else literal(None)


def _on_nodes(nodes: Sequence[str]) -> str:
    terms = [f"instr(hosts, {literal(f',{node},')}) > 0" for node in nodes]
    while len(terms) > 1:  # Both databases limit how deep an expression is.
        terms = [f"({' OR '.join(terms[at : at + 20])})" for at in range(0, len(terms), 20)]
    return terms[0]


def _hosts(row: JobRow) -> str | None:
    if not row.node_list or "[" not in row.node_list:
        return row.node_list and f",{row.node_list},"
    with contextlib.suppress(ValueError):
        return f",{','.join(expand_hosts(row.node_list)[:_MOST_HOSTS])},"
    return None


def _fit(column: Sequence[Any], kind: str) -> list[Any]:
    known = list(filter(None, column))
    if kind == "VARCHAR" and "".join(known).isascii():
        return list(column)
    if kind == "VARCHAR":
        return [text if text is None or text.isascii() else storable(text) for text in column]
    limit = math.inf if kind == "DOUBLE" else 1 << 62
    if sum(map(abs, known)) < limit:
        return list(column)
    return [value if value is None or -limit < value < limit else None for value in column]


def parquet(files: list[str], places: str = "") -> str:
    """A table of these files, in DuckDB. Columns go by name, and one that a file lacks is unknown.

    `places` names further columns that say where a row is, such as `filename`.
    """
    paths = ", ".join(map(literal, files))
    read = f"read_parquet([{paths}], hive_partitioning = false, union_by_name = true)"
    columns = f"*, {places}" if places else "*"
    return f"({_NO_JOBS} UNION ALL BY NAME SELECT {columns} FROM {read})"
