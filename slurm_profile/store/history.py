"""Jobs from Slurm's accounting: `history/<name>.sqlite`, a file for each import.

A job may be imported again, as when it has ended since. The newest file then speaks for it.
"""

import sqlite3
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from slurm_profile.slurm import states
from slurm_profile.slurm.accounting.jobs import AccountedJob
from slurm_profile.store import imports
from slurm_profile.store.format import create_table
from slurm_profile.store.reader import read_rows
from slurm_profile.text.words import storable

# A file read in another time zone, or one that gives only the end, moves a start this far at most.
_SAME_START_S = 26 * 3600
# What one statement may be given before SQLite 3.32.
_MOST_VALUES = 999
_Row: Any = NamedTuple("_Row", [("key", str), *AccountedJob.__annotations__.items()])  # type: ignore[misc]
_SCHEMA = f"""{create_table("jobs", _Row)}
CREATE INDEX jobs_job ON jobs (job); CREATE INDEX jobs_id ON jobs (job_id);
CREATE INDEX jobs_name ON jobs (name); CREATE INDEX jobs_start ON jobs (start_time);
CREATE TABLE origin (file TEXT, import_time REAL);"""

Skip = Callable[[str], None]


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


def add_jobs(store: str, jobs: list[AccountedJob], origin: Origin, skip: Skip) -> tuple[int, int]:
    """Store all that is new, or nothing. Returns how many jobs were added, and how many changed."""
    labels = sorted({job.job for job in jobs})
    batches = [labels[at : at + _MOST_VALUES] for at in range(0, len(labels), _MOST_VALUES)]
    questions = [(f"job IN ({', '.join('?' * len(batch))})", batch) for batch in batches]
    known: dict[str, list[Entry]] = {}
    for entry in _read(store, skip, questions):
        known.setdefault(entry.job.job, []).append(entry)
    rows, added = [], 0
    for job in jobs:
        if (old := _take_same(job, known.get(job.job, []))) is None:
            rows.append((f"{job.cluster or ''} {job.job} {job.attempt} {job.start_time}", *job))
            added += 1
        elif (new := _updated(old.job, job)) != old.job:
            rows.append((old.key, *new))
    if rows:

        def fill(database: sqlite3.Connection) -> None:
            marks = ", ".join("?" * len(rows[0]))
            database.executemany(f"INSERT INTO jobs VALUES ({marks})", rows)
            database.execute("INSERT INTO origin VALUES (?, ?)", origin)

        imports.put_database(store, "history", origin.import_time, _SCHEMA, fill)
    return added, len(rows) - added


def recent(store: str, skip: Skip, limit: int | None, name: str | None = None) -> list[Entry]:
    return _read(store, skip, [("1", []) if name is None else ("name = ?", [name])], limit)


def between(store: str, skip: Skip, user: str, since: float, until: float) -> list[Entry]:
    """That user's, or all whose user is unknown if `user` is empty."""
    where = f"coalesce(user, '') = ? AND start_time BETWEEN {int(since)} AND {int(until)}"
    return _read(store, skip, [(where, [user])])


def with_label(store: str, skip: Skip, label: str) -> list[Entry]:
    found = _read(store, skip, [("job = ?", [label])])
    return found or _read(store, skip, [("job_id = ?", [label])])


def parts_of(store: str, skip: Skip, label: str) -> list[Entry]:
    """The tasks of an array, or the parts of a heterogeneous job."""
    bounds = [label + end for end in ("_", "_~", "+", "+~")]
    return _read(store, skip, [("(job > ? AND job < ?) OR (job > ? AND job < ?)", bounds)])


def _read(
    store: str, skip: Skip, questions: Sequence[tuple[str, Sequence[str]]], limit: int | None = None
) -> list[Entry]:
    """The newest first. Each question is a condition, and its values."""
    order = f"ORDER BY start_time DESC, rowid DESC LIMIT {int(limit or -1)}"

    def read(database: sqlite3.Connection) -> list[Entry]:
        (origin,) = read_rows(database, Origin, "origin")
        rows: list[Any] = []
        for where, values in questions:
            bound = [storable(value) for value in values]
            rows += read_rows(database, _Row, "jobs", f"WHERE {where} {order}", bound)
        return [Entry(row[0], AccountedJob._make(row[1:]), origin) for row in rows]

    entries = imports.read_databases(store, "history", skip, read)
    entries.sort(key=lambda entry: entry.origin.import_time)
    newest = {entry.key: entry for entry in entries}.values()
    return sorted(newest, key=lambda entry: -entry.time)[:limit]


def _take_same(job: AccountedJob, entries: list[Entry]) -> Entry | None:
    """The stored entry of this very attempt, which no other can then be taken for."""

    def distance_s(old: AccountedJob) -> float:
        if job.cluster and old.cluster and job.cluster != old.cluster:
            return _SAME_START_S
        if job.start_time is None or old.start_time is None:
            return 0 if job.attempt == old.attempt else _SAME_START_S
        gap_s = abs(job.start_time - old.start_time)
        # Time zones differ by quarters of an hour.
        return gap_s if min(gap_s % 900, -gap_s % 900) <= 1 else _SAME_START_S

    nearest = min(entries, key=lambda entry: distance_s(entry.job), default=None)
    if nearest is None or distance_s(nearest.job) >= _SAME_START_S:
        return None
    entries.remove(nearest)
    return nearest


def _updated(old: AccountedJob, new: AccountedJob) -> AccountedJob:
    """A file with fewer columns, or an older one, takes nothing away."""
    if new.state in states.ACTIVE and old.state not in states.ACTIVE:
        return old
    values = {name: value for name, value in new._asdict().items() if value is not None}
    values["attempt"] = max(old.attempt, new.attempt)
    values["steps"] = max(old.steps or 0, new.steps or 0)
    if new.mem_is_estimate and old.mem_is_estimate == 0:
        del values["mem_is_estimate"], values["mem_peak_bytes"], values["node_mem_peak_bytes"]
    for name, value in list(values.items()):
        if isinstance(value, str) and value[-1] == "+" and getattr(old, name):  # Cut off.
            del values[name]
    return old._replace(**values)
