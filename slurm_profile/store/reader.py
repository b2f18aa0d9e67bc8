"""Read recordings. A published file never changes in place, so it is opened without locks."""

import contextlib
import functools
import os
import sqlite3
import stat
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.model.recording import (
    Header,
    Recording,
)
from slurm_profile.model.usage import LABELLED, UNLABELLED, MetricTable
from slurm_profile.store.format import (
    APPLICATION_ID,
    FORMAT_VERSION,
    LISTS,
    SINGLE_ROWS,
    TABLES,
    column_types,
    merged,
    spans,
)
from slurm_profile.store.images import from_bytes
from slurm_profile.store.packs import MAX_FILE_BYTES, is_packed, read_packed

_Row = TypeVar("_Row")
# A column's place in the file, its name, its types, and the limit of a number in it.
_Column = tuple[int, str, tuple[type, ...], int]
# A Unix time must stay within what a calendar can show.
_MAX_TIME = 10**11
_MAX_NUMBER = 2**63
_PAGE_BYTES = 1024  # Ours, and a divisor of SQLite's default.
# A view, or a column that is computed, could keep its reader busy for ever.
_COMPUTED = """SELECT 1 FROM sqlite_master WHERE type = 'view' OR (type = 'table' AND rootpage = 0)
UNION ALL SELECT 1 FROM sqlite_master m, pragma_table_xinfo(m.name) c WHERE c.hidden"""
# Most recordings have one of a few schemas, so each of those is checked once.
_SCHEMA = "SELECT type, rootpage = 0, sql FROM sqlite_master"
_MOST_SCHEMAS = 100
_MOST_SCHEMA_CHARACTERS = 50_000
_plain_schemas: set[tuple[Any, ...]] = set()
_MOST_KEPT = 8
_Open = dict[tuple[str, int | None], sqlite3.Connection]
_kept: ContextVar[_Open | None] = ContextVar("kept", default=None)


class UnreadableRecording(ProfjobError):
    """A file that can't be used. The message names it, and what is wrong with it."""


class Picks(NamedTuple):
    """A choice of samples: `runs` evenly spaced runs of `together` samples each.

    `shift` moves them all by that share of the space between two.
    """

    runs: int
    together: int
    shift: float


def read_header(path: str, owner: int | None = None) -> Header:
    with opened(path, owner) as database:
        return one_row(database, Header)


def read_recording(path: str, owner: int | None = None) -> Recording:
    with opened(path, owner) as database:
        return recording_from(database, path)._replace(owner=owner)


def read_owned(path: str, owner: int | None) -> bytes:
    """The bytes of a plain file that belongs to `owner`, if one is given. Links are refused."""
    if is_packed(path):
        return read_packed(path, owner)
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        info = os.fstat(file.fileno())
        if not stat.S_ISREG(info.st_mode) or owner not in (None, info.st_uid):
            raise PermissionError("not a file of its folder's owner")
        if len(data := file.read(min(info.st_size, MAX_FILE_BYTES + 1))) > MAX_FILE_BYTES:
            raise OSError("too large to be a recording")
        return data


def read_samples(
    recording: Recording,
    columns: Sequence[str],
    table: MetricTable = UNLABELLED,
    width_s: float = 0,
    picks: Picks | None = None,
) -> list[tuple[Any, ...]]:
    """The samples in order of time. A column that the file lacks is all None.

    With a `width_s`, those that end in one span of that width are merged.
    """
    with opened(recording.path, recording.owner) as database:
        # Each page is read once. With so small a cache, sorting would go to a file.
        database.executescript("PRAGMA cache_size = 50; PRAGMA temp_store = MEMORY")
        present = {row[1] for row in database.execute(f"PRAGMA table_info({table.samples})")}
        chosen = [
            _selected(table, name, width_s) if name in present else "NULL" for name in columns
        ]
        rest = f"GROUP BY {spans(table, width_s)}" if width_s else "ORDER BY t_s"
        if picks and present:
            rest = f"WHERE rowid IN ({_picked(picks, _count(database, table))}) ORDER BY t_s"
        query = f"SELECT {', '.join(chosen)} FROM {table.samples} {rest}"
        return database.execute(query).fetchall() if present else []


def _selected(table: MetricTable, name: str, width_s: float) -> str:
    """SQL for one column. Adding 0 turns any text that a damaged file has there into a number."""
    column = merged(table, name) if width_s else name
    return column if (name, str) == table.label else f"{column} + 0"


def _count(database: sqlite3.Connection, table: MetricTable) -> int:
    """The number of samples, from the last row's id. Counting them would read them all."""
    return max(
        int(database.execute(f"SELECT max(rowid) FROM {table.samples}").fetchone()[0] or 0), 0
    )


def _picked(picks: Picks, count: int) -> str:
    runs = count // picks.together
    step = max(runs / picks.runs, 1)
    firsts = (int((n + picks.shift) * step) * picks.together for n in range(min(picks.runs, runs)))
    return ", ".join([str(first + n + 1) for first in firsts for n in range(picks.together)])


def read_table(recording: Recording, row_type: type[_Row]) -> list[_Row]:
    """Read one of the tables that a `Recording` does not include."""
    with opened(recording.path, recording.owner) as database:
        table = TABLES[row_type]
        is_there = database.execute(f"PRAGMA table_info({table})").fetchone()
        return read_rows(database, row_type, table) if is_there else []


def recording_from(database: sqlite3.Connection, path: str) -> Recording:
    present = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}

    def rows(row_type: type[Any], table: str) -> list[Any]:
        return read_rows(database, row_type, table) if table in present else []

    recording = Recording(
        path=path,
        samples=_count(database, UNLABELLED),
        labelled={name: rows(table.row, table.totals) for name, table in LABELLED.items()},
        **{table: one_row(database, row_type) for row_type, table in SINGLE_ROWS.items()},
        **{table: rows(row_type, table) for row_type, table in LISTS.items()},  # type: ignore[arg-type]
    )
    if "sampling" not in present:
        return recording
    from slurm_profile.store import older_profiles as older  # Recorders never need it.

    return older.with_older_profile(
        recording,
        rows(older.OldSampling, "sampling"),
        rows(older.OldKind, "kinds"),
        rows(older.OldRank, "ranks"),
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
    """A table's rows, by column name. Raises ValueError for a value that the format forbids."""
    cursor = database.execute(f"SELECT * FROM {table} {clauses}", bound)
    if not (rows := cursor.fetchall()):
        return []
    present = tuple([column[0] for column in cursor.description])
    columns, unknown = _columns(row_type, present)  # type: ignore[arg-type]
    for index, name, kinds, limit in columns:
        for row in rows:
            value = row[index]
            if type(value) not in kinds or (limit and value and not 0 <= value < limit):
                raise ValueError(f"a bad value in `{table}.{name}`")
    fields = row_type._fields  # type: ignore[attr-defined]
    if present == fields[: len(present)] and not unknown:
        return [row_type(*row) for row in rows]
    return [row_type(**unknown, **{name: row[i] for i, name, _, _ in columns}) for row in rows]


@functools.lru_cache(256)
def _columns(
    row_type: type[Any], present: tuple[str, ...]
) -> tuple[list[_Column], dict[str, None]]:
    """The columns that the file has, and those that it lacks and that have no default."""
    types = column_types(row_type)
    found = []
    for name, kinds in types.items():
        if name in present:
            limit = _MAX_TIME if name.endswith("_time") else _MAX_NUMBER
            found.append((present.index(name), name, kinds, 0 if kinds[0] is str else limit))
    lacking = types.keys() - {*present, *row_type._field_defaults}
    return found, dict.fromkeys(name for name in lacking if type(None) in types[name])


@contextlib.contextmanager
def keeping_open() -> Iterator[None]:
    """Within this block, keep the first few recordings open, so that each is opened only once."""
    kept: _Open = {}
    before = _kept.set(kept)
    try:
        yield
    finally:
        _kept.reset(before)
        for database in kept.values():
            database.close()


@contextlib.contextmanager
def opened(path: str, owner: int | None = None) -> Iterator[sqlite3.Connection]:
    """Open a recording for reading. One with an `owner` is checked as that user's input."""
    keeping = _kept.get()
    kept = {} if keeping is None else keeping
    try:
        database = kept.get((path, owner)) or _connect(path, owner)
        try:
            if (path, owner) not in kept:
                _check(database, path, owner)
                if keeping is not None and len(kept) < _MOST_KEPT:
                    kept[path, owner] = database
            yield database
        finally:
            if (path, owner) not in kept:
                database.close()
    except (sqlite3.Error, ValueError, TypeError) as error:
        raise UnreadableRecording(f"{path} is damaged ({cause(error)})") from error


def _check(database: sqlite3.Connection, path: str, owner: int | None) -> None:
    database.execute("PRAGMA trusted_schema = OFF")
    if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise ValueError("not a recording")
    version = database.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise UnreadableRecording(f"{path} has format {version}; upgrade profjob to read it")
    if owner is None or (schema := tuple(database.execute(_SCHEMA))) in _plain_schemas:
        return
    if database.execute(_COMPUTED).fetchone():
        raise ValueError("it has more than plain tables")
    if len(_plain_schemas) < _MOST_SCHEMAS and len(str(schema)) < _MOST_SCHEMA_CHARACTERS:
        _plain_schemas.add(schema)


def _connect(path: str, owner: int | None) -> sqlite3.Connection:
    if owner is None and not is_packed(path):
        if not os.path.isfile(path) or not os.access(path, os.R_OK):
            raise UnreadableRecording(f"{path} is not a file that you can read")
        with contextlib.suppress(OSError):
            _check_size(os.path.getsize(path))
        quoted = path.replace("%", "%25").replace("?", "%3f").replace("#", "%23")
        return sqlite3.connect(f"file://{quoted}?immutable=1", uri=True)
    try:
        data = read_owned(path, owner)
    except OSError as error:
        raise UnreadableRecording(f"{path} can't be used ({cause(error)})") from error
    _check_size(len(data))
    return from_bytes(data)


def _check_size(size_bytes: int) -> None:
    """Refuse a file that ends inside a page, which SQLite would silently fill with zeros."""
    if not size_bytes or size_bytes % _PAGE_BYTES:
        raise ValueError("cut off, or not a recording")
