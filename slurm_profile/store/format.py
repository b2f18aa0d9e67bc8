"""A recording's tables in SQLite.

Readers pick columns by name and take a missing one as unknown, so adding a column or a table
needs no new version.
"""

from collections.abc import Iterable
from typing import Any, get_args

from slurm_profile.model import profile, recording, wall
from slurm_profile.model.command_run import CommandRun, Unattributed
from slurm_profile.model.metrics import MEAN, SUM
from slurm_profile.model.profile import LoneTask
from slurm_profile.model.usage import GPUS, LABELLED, PLAIN_LABELLED, MetricTable, Usage
from slurm_profile.slurm.environment import Request

FORMAT_VERSION = 1
APPLICATION_ID = 0x50726F66  # "Prof"

# Each table is the field of that name in a `Recording`. The first four have one row.
SINGLE_ROWS: dict[type[Any], str] = {
    recording.Header: "header",
    Request: "request",
    recording.Status: "status",
    Usage: "totals",
}
# These are made with their first row, so that a job without any pays nothing for them.
OPTIONAL: dict[type[Any], str] = {
    profile.Sampling: "profile_sampling",
    profile.TimeUse: "profile_times",
    profile.Rank: "profile_ranks",
    profile.Hotspot: "hotspots",
    profile.PythonHotspot: "python_hotspots",
    wall.WallUse: "wall_times",
    wall.WallSampling: "wall_sampling",
    wall.LoaderUse: "loader_uses",
    wall.MemoryLine: "memory_lines",
    wall.StallStack: "stall_stacks",
    CommandRun: "command_runs",
    Unattributed: "unattributed",
    recording.FileSystem: "file_systems",
    LoneTask: "lone_tasks",
}
# These are also made with their first row. They are read only for a page, and only for one node.
ON_DEMAND: dict[type[Any], str] = {
    recording.Core: "topology",
    recording.ThreadPlace: "thread_places",
}
LISTS: dict[type[Any], str] = {
    recording.CommandUse: "commands",
    recording.CoreUse: "cores",
    recording.Demand: "demand",
    recording.Detail: "details",
    recording.Gpu: "gpus",
    recording.GpuCommand: "gpu_commands",
    recording.Phase: "phases",
    recording.Mark: "marks",
    recording.Work: "work",
    recording.StepUse: "steps",
    recording.ProcessUse: "processes",
    **OPTIONAL,
}
_TOTALS = {table.row: table.totals for table in LABELLED.values()}
TABLES = SINGLE_ROWS | LISTS | ON_DEMAND | _TOTALS
MADE_LATER = {*OPTIONAL, *ON_DEMAND, *(table.row for table in PLAIN_LABELLED.values())}
_SQL_TYPES = {str: "TEXT", int: "INTEGER", float: "REAL"}


def column_types(row_type: type[Any]) -> dict[str, tuple[type, ...]]:
    """The Python types that each column may hold, the stored one first."""
    return {name: get_args(kind) or (kind,) for name, kind in row_type.__annotations__.items()}


def create_table(table: str, row_type: type[Any], first: Iterable[str] = ()) -> str:
    rest = (f"{name} {_SQL_TYPES[kinds[0]]}" for name, kinds in column_types(row_type).items())
    return f"CREATE TABLE IF NOT EXISTS {table} ({', '.join([*first, *rest])});"


def merged(table: MetricTable, name: str) -> str:
    """SQL for a column of several samples as one."""
    over_time = table.metrics[name].over_time if name in table.metrics else None
    if over_time == MEAN:
        return f"sum({name} * dt_s) / sum(({name} NOT NULL) * dt_s)"
    return f"sum({name})" if over_time == SUM or name == "dt_s" else f"max({name})"


def spans(table: MetricTable, width_s: float) -> str:
    """SQL to group the samples that merge into one span of that width."""
    span = f"CAST(t_s / {float(width_s)} AS INTEGER)"
    return f"{table.label.name}, {span}" if table.label else span


def schema() -> str:
    tables = [
        create_table(table, row_type)
        for row_type, table in TABLES.items()
        if row_type not in MADE_LATER
    ]
    tables.append(create_table(GPUS.samples, GPUS.row))
    return "\n".join([*tables, create_table("samples", Usage, ["t_s REAL", "dt_s REAL"])])
