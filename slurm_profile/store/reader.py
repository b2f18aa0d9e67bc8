"""Read recordings. A published file never changes in place, so it is opened without locks."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.slurm.environment import Request
from slurm_profile.store.format import (
    APPLICATION_ID,
    FORMAT_VERSION,
    TABLES,
    CommandUse,
    CoreUse,
    Demand,
    Detail,
    Gpu,
    GpuCommand,
    GpuUse,
    Header,
    Mark,
    Phase,
    Recording,
    Status,
    Usage,
    Work,
    column_types,
)

_Row = TypeVar("_Row")
_TYPES: dict[type[Any], dict[str, tuple[type, ...]]] = {}
# A Unix time must stay within what a calendar can show.
_MAX_TIME, _MAX_NUMBER = 10**11, 2**63


class UnreadableRecording(ProfjobError):
    """The message names the file and what is wrong with it."""


def read_header(path: str) -> Header:
    with opened(path) as database:
        return one_row(database, Header)


def read_recording(path: str) -> Recording:
    with opened(path) as database:
        return recording_from(database, path)


def read_samples(
    path: str, columns: Sequence[str], table: str = "samples"
) -> list[tuple[float | None, ...]]:
    """The samples in order of time. A column that the file lacks is all None."""
    with opened(path) as database:
        present = {row[1] for row in database.execute(f"PRAGMA table_info({table})")}
        chosen = ", ".join(f"{name} + 0" if name in present else "NULL" for name in columns)
        return database.execute(f"SELECT {chosen} FROM {table} ORDER BY t_s").fetchall()


def recording_from(database: sqlite3.Connection, path: str) -> Recording:
    present = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}

    def rows(row_type: type[_Row]) -> list[_Row]:
        table = TABLES[row_type]
        return read_rows(database, row_type, table) if table in present else []

    return Recording(
        path=path,
        header=one_row(database, Header),
        request=one_row(database, Request),
        status=one_row(database, Status),
        totals=one_row(database, Usage),
        commands=rows(CommandUse),
        cores=rows(CoreUse),
        demand=rows(Demand),
        details=rows(Detail),
        samples=database.execute("SELECT count(*) FROM samples").fetchone()[0],
        gpus=rows(Gpu),
        gpu_totals=rows(GpuUse),
        gpu_commands=rows(GpuCommand),
        phases=rows(Phase),
        marks=rows(Mark),
        work=rows(Work),
    )


def one_row(database: sqlite3.Connection, row_type: type[_Row]) -> _Row:
    rows = read_rows(database, row_type, TABLES[row_type])
    if len(rows) != 1:
        raise ValueError(f"{len(rows)} rows in its table `{TABLES[row_type]}`")
    return rows[0]


def read_rows(
    database: sqlite3.Connection,
    row_type: type[_Row],
    table: str,
    clauses: str = "",
    bound: Sequence[object] = (),
) -> list[_Row]:
    """Raises ValueError for a value that the format does not allow."""
    types = _TYPES.get(row_type) or _TYPES.setdefault(row_type, column_types(row_type))
    cursor = database.execute(f"SELECT * FROM {table} {clauses}", bound)
    names = [column[0] for column in cursor.description]
    rows = []
    for row in cursor:
        values: dict[str, Any] = {k: v for k, v in zip(names, row, strict=True) if k in types}
        for name, value in values.items():
            limit = _MAX_TIME if name.endswith("_time") else _MAX_NUMBER
            if type(value) not in types[name] or (
                isinstance(value, int | float) and not 0 <= value < limit
            ):
                raise ValueError(f"a bad value in `{table}.{name}`")
        rows.append(row_type(**values))
    return rows


@contextlib.contextmanager
def opened(path: str) -> Iterator[sqlite3.Connection]:
    quoted = path.replace("%", "%25").replace("?", "%3f").replace("#", "%23")
    try:
        if not os.path.isfile(path) or not os.access(path, os.R_OK):
            raise UnreadableRecording(f"{path} is not a file that you can read")
        uri = f"file://{quoted}?immutable=1"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            database.execute("PRAGMA trusted_schema = OFF")
            if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                raise ValueError("not a recording")
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT_VERSION:
                raise UnreadableRecording(
                    f"{path} has format {version}; upgrade profjob to read it"
                )
            yield database
    except (sqlite3.Error, ValueError, TypeError) as error:
        raise UnreadableRecording(f"{path} is damaged ({cause(error)})") from error
