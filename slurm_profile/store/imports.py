"""Runs that were measured elsewhere: `imports/<name>.sqlite`, a file for each import."""

import contextlib
import os
import sqlite3
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from slurm_profile.store import layout
from slurm_profile.store.format import APPLICATION_ID, FORMAT_VERSION, create_table
from slurm_profile.store.images import to_bytes
from slurm_profile.store.reader import UnreadableRecording, opened, read_rows
from slurm_profile.text.words import storable

ID_PREFIX = "import-"
# The SQL that marks a database as one of ours.
IDENTITY = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};"
_T = TypeVar("_T")


class Run(NamedTuple):
    """A row of the table `runs`. `job` comes from its content, and `parameters` is JSON."""

    job: str
    name: str
    file: str
    line: int
    import_time: float
    partition: str | None = None
    nodes: int = 1
    cpus: int | None = None
    gpus: int | None = None
    elapsed_s: float | None = None
    work: float | None = None
    unit: str | None = None
    rate: float | None = None
    parameters: str = "{}"


def add_runs(store: str, runs: list[Run], skip: Callable[[str], None]) -> list[Run]:
    """Store the runs that are new, all of them or none, and return them."""
    known = {run.job for run in read_runs(store, skip)}
    new = [run for run in runs if run.job not in known]
    if new:
        with contextlib.closing(sqlite3.connect(":memory:")) as database:
            database.executescript(
                f"""{IDENTITY} {create_table("runs", Run)}
                CREATE INDEX runs_name ON runs (name); CREATE INDEX runs_job ON runs (job);"""
            )
            marks = ", ".join("?" * len(Run._fields))
            database.executemany(f"INSERT INTO runs VALUES ({marks})", new)
            database.commit()
            layout.put(store, new_path(store, "imports", new[0].import_time), to_bytes(database))
    return new


def new_path(store: str, folder: str, import_time: float) -> str:
    """A name for one import's file, in a folder of the store."""
    return os.path.join(store, folder, f"{int(import_time)}-{os.urandom(4).hex()}{layout.SUFFIX}")


def read_databases(
    store: str,
    folder: str,
    skip: Callable[[str], None],
    read: Callable[[sqlite3.Connection], list[_T]],
) -> list[_T]:
    """The rows of every import's file in a folder of the store. `skip` hears of damaged files."""
    rows: list[_T] = []
    for path in layout.recordings_in(os.path.join(store, folder)):
        try:
            with opened(path) as database:
                rows += read(database)
        except UnreadableRecording as error:
            skip(str(error))
    return rows


def read_runs(
    store: str,
    skip: Callable[[str], None],
    name: str | None = None,
    job: str | None = None,
    limit: int | None = None,
) -> list[Run]:
    """The imported runs, the newest import first, and of one file the last line first."""
    wanted = {k: storable(v) for k, v in {"name": name, "job": job}.items() if v is not None}
    where = " AND ".join(f"{column} = ?" for column in wanted) or "1"
    clauses = f"WHERE {where} ORDER BY rowid DESC LIMIT {int(limit or -1)}"
    values = list(wanted.values())
    runs = read_databases(
        store, "imports", skip, lambda db: read_rows(db, Run, "runs", clauses, values)
    )
    # Two imports at the same moment may each have stored a run.
    distinct = {run.job: run for run in runs}.values()
    return sorted(distinct, key=lambda run: -run.import_time)[:limit]
