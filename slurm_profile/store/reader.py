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
    Header,
    Recording,
    Status,
    Usage,
    column_types,
)

_Row = TypeVar("_Row")
_TYPES = {row_type: column_types(row_type) for row_type in TABLES}
# A Unix time must stay within what a calendar can show.
_MAX_TIME, _MAX_NUMBER = 10**11, 2**63


class UnreadableRecording(ProfjobError):
    """The message names the file and what is wrong with it."""


def read_header(path: str) -> Header:
    with _opened(path) as database:
        return one_row(database, Header)


def read_recording(path: str) -> Recording:
    with _opened(path) as database:
        return recording_from(database, path)


def read_samples(path: str, columns: Sequence[str]) -> list[tuple[float | None, ...]]:
    """The samples in order of time. A column that the file lacks is all None."""
    with _opened(path) as database:
        present = {row[1] for row in database.execute("PRAGMA table_info(samples)")}
        chosen = ", ".join(f"{name} + 0" if name in present else "NULL" for name in columns)
        return database.execute(f"SELECT {chosen} FROM samples ORDER BY t_s").fetchall()


def recording_from(database: sqlite3.Connection, path: str) -> Recording:
    return Recording(
        path=path,
        header=one_row(database, Header),
        request=one_row(database, Request),
        status=one_row(database, Status),
        totals=one_row(database, Usage),
        commands=_rows(database, CommandUse),
        cores=_rows(database, CoreUse),
        demand=_rows(database, Demand),
        details=_rows(database, Detail),
        samples=database.execute("SELECT count(*) FROM samples").fetchone()[0],
    )


def one_row(database: sqlite3.Connection, row_type: type[_Row]) -> _Row:
    rows = _rows(database, row_type)
    if len(rows) != 1:
        raise ValueError(f"{len(rows)} rows in its table `{TABLES[row_type]}`")
    return rows[0]


def _rows(database: sqlite3.Connection, row_type: type[_Row]) -> list[_Row]:
    types = _TYPES[row_type]
    cursor = database.execute(f"SELECT * FROM {TABLES[row_type]}")
    names = [column[0] for column in cursor.description]
    rows = []
    for row in cursor:
        values: dict[str, Any] = {k: v for k, v in zip(names, row, strict=True) if k in types}
        for name, value in values.items():
            limit = _MAX_TIME if name.endswith("_time") else _MAX_NUMBER
            if type(value) not in types[name] or (
                isinstance(value, int | float) and not 0 <= value < limit
            ):
                raise ValueError(f"a bad value in `{TABLES[row_type]}.{name}`")
        rows.append(row_type(**values))
    return rows


@contextlib.contextmanager
def _opened(path: str) -> Iterator[sqlite3.Connection]:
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
