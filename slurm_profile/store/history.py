"""Jobs from Slurm's accounting: `history/<name>.sqlite`, a file for each import.

A job may be imported again, as when it has ended since. The newest file then speaks for it.
"""

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from slurm_profile.slurm.accounting.jobs import AccountedJob
from slurm_profile.store import imports, layout
from slurm_profile.store.format import create_table
from slurm_profile.store.reader import UnreadableRecording, opened, read_rows
from slurm_profile.text.words import storable

FOLDER = "history"
TABLES = f"""{create_table("jobs", AccountedJob, ["key TEXT"])}
CREATE TABLE origin (file TEXT, import_time REAL);"""
LABEL_INDEX = "CREATE INDEX IF NOT EXISTS jobs_job ON jobs (job);"
INDEXES = f"""{LABEL_INDEX} CREATE INDEX jobs_id ON jobs (job_id);
CREATE INDEX jobs_name ON jobs (name); CREATE INDEX jobs_start ON jobs (start_time);"""
# What one statement may be given before SQLite 3.32.
_MOST_VALUES = 999
# So few jobs stay in the processor's cache while they are worked on.
_JOBS_AT_A_TIME = 500
_Row: Any = NamedTuple("_Row", [("key", str), *AccountedJob.__annotations__.items()])  # type: ignore[misc]

Skip = Callable[[str], None]
# A condition in SQL, and its values.
_Question = tuple[str, Sequence[str]]


class Origin(NamedTuple):
    file: str
    import_time: float


class Entry(NamedTuple):
    """An imported job. Its `key` stays the same when it is imported again."""

    key: str
    job: AccountedJob
    origin: Origin

    @property
    def time(self) -> float:
        return self.job.start_time or self.job.submit_time or self.origin.import_time


def import_paths(store: str) -> list[str]:
    return layout.recordings_in(os.path.join(store, FOLDER))


def import_files(store: str, skip: Skip) -> list[tuple[str, int]]:
    """Each import's file, the oldest first, with a length that holds all of its jobs."""
    found = []
    for path in import_paths(store):
        try:
            with opened(path) as database:
                (origin,) = read_rows(database, Origin, "origin")
                (length,) = database.execute("SELECT max(rowid) FROM jobs").fetchone()
                found.append((origin.import_time, path, int(length or 0)))
        except UnreadableRecording as error:
            skip(str(error))
    return [(path, length) for _, path, length in sorted(found)]


def read_slice(path: str, start: int, length: int) -> Iterator[list[Entry]]:
    """Up to `length` jobs of one file, from `start` on, in batches. Raises UnreadableRecording."""
    end = start + length
    with opened(path) as database:
        for first in range(start, end, _JOBS_AT_A_TIME):
            last = min(first + _JOBS_AT_A_TIME, end)
            if entries := _entries(database, f"WHERE rowid > {first} AND rowid <= {last}"):
                yield entries


def recent(store: str, skip: Skip, limit: int | None, name: str | None = None) -> list[Entry]:
    question: _Question = ("1", []) if name is None else ("name = ?", [name])
    return _read(store, skip, [question], limit)


def between(store: str, skip: Skip, user: str, since: float, until: float) -> list[Entry]:
    """That user's jobs that started then. With an empty `user`, those whose user is unknown."""
    where = f"coalesce(user, '') = ? AND start_time BETWEEN {int(since)} AND {int(until)}"
    return _read(store, skip, [(where, [user])])


def with_label(store: str, skip: Skip, label: str) -> list[Entry]:
    """The jobs with that label, or if there are none, with that plain number of Slurm's."""
    return with_labels(store, skip, [label]) or _read(store, skip, [("job_id = ?", [label])])


def with_labels(store: str, skip: Skip, labels: Sequence[str]) -> list[Entry]:
    batches = [labels[at : at + _MOST_VALUES] for at in range(0, len(labels), _MOST_VALUES)]
    return _read(
        store, skip, [(f"job IN ({', '.join('?' * len(each))})", each) for each in batches]
    )


def parts_of(store: str, skip: Skip, label: str) -> list[Entry]:
    """The tasks of an array, or the parts of a heterogeneous job."""
    bounds = [label + end for end in ("_", "_~", "+", "+~")]
    return _read(store, skip, [("(job > ? AND job < ?) OR (job > ? AND job < ?)", bounds)])


def _read(
    store: str, skip: Skip, questions: Sequence[_Question], limit: int | None = None
) -> list[Entry]:
    """The jobs that answer any of the questions, the newest first."""
    order = f"ORDER BY start_time DESC, rowid DESC LIMIT {int(limit or -1)}"

    def read(database: sqlite3.Connection) -> list[Entry]:
        found = []
        for where, values in questions:
            found += _entries(database, f"WHERE {where} {order}", [storable(v) for v in values])
        return found

    entries = imports.read_databases(store, FOLDER, skip, read)
    entries.sort(key=lambda entry: entry.origin.import_time)
    newest = {entry.key: entry for entry in entries}.values()
    return sorted(newest, key=lambda entry: -entry.time)[:limit]


def _entries(database: sqlite3.Connection, clauses: str, values: Sequence[str] = ()) -> list[Entry]:
    (origin,) = read_rows(database, Origin, "origin")
    rows: list[Any] = read_rows(database, _Row, "jobs", clauses, values)
    return [Entry(row[0], AccountedJob._make(row[1:]), origin) for row in rows]
