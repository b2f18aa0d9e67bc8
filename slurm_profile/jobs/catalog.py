"""An index of the store, to find jobs without opening every recording.

It is a cache: deleting it costs one rebuild. Each host has its own, so SQLite is never shared.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence

from slurm_profile.store import layout
from slurm_profile.store.reader import UnreadableRecording, read_header
from slurm_profile.text import storable

# Wraps a long loop, to show progress. It gets the items and what is being done to them.
Progress = Callable[[Sequence[str], str], Iterable[str]]

_VERSION = 1
_SCHEMA = """
CREATE TABLE IF NOT EXISTS seen (
    folder TEXT PRIMARY KEY, parent TEXT, changed_ns INTEGER) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS seen_parent ON seen (parent);
CREATE TABLE IF NOT EXISTS entries (
    folder TEXT, file TEXT, job TEXT, job_id TEXT, name TEXT, start_time REAL,
    PRIMARY KEY (folder, file)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS entries_job ON entries (job);
CREATE INDEX IF NOT EXISTS entries_job_id ON entries (job_id);
CREATE INDEX IF NOT EXISTS entries_name ON entries (name);
CREATE INDEX IF NOT EXISTS entries_start ON entries (start_time);
"""
# File systems round a folder's time, and hosts' clocks differ, so a fresh time proves nothing.
_SETTLED_NS = 5 * 10**9


def no_progress(items: Sequence[str], _: str) -> Iterable[str]:
    return items


class Catalog:
    """Queries return job folders, the most recently started first."""

    def __init__(self, store: str, progress: Progress = no_progress) -> None:
        self._root, self._progress = layout.recordings_root(store), progress
        path = os.path.join(store, f"catalog-{_VERSION}.{layout.safe_name(os.uname().nodename)}")
        try:
            self._open(path if os.path.isdir(self._root) else ":memory:")
        except sqlite3.OperationalError:  # Read-only, full or locked.
            self._open(":memory:")
        except sqlite3.DatabaseError:  # Damaged.
            try:
                os.unlink(path)
                self._open(path)
            except (sqlite3.Error, OSError):
                self._open(":memory:")

    def close(self) -> None:
        self._database.close()

    def recent(self, limit: int | None = None) -> list[str]:
        return self._folders("1", (), limit)

    def with_label(self, job: str) -> list[str]:
        return self._folders("job = ?", (storable(job),))

    def with_id(self, job_id: str) -> list[str]:
        """By Slurm's own number, which each task of an array also has."""
        return self._folders("job_id = ?", (storable(job_id),))

    def parts_of(self, job: str) -> list[str]:
        """The tasks of an array, or the parts of a heterogeneous job."""
        job = storable(job)
        between = "job > ? AND job < ?"
        return self._folders(
            f"({between}) OR ({between})", (job + "_", job + "_~", job + "+", job + "+~")
        )

    def with_name(self, name: str) -> list[str]:
        return self._folders("name = ?", (storable(name),))

    def names(self) -> list[str]:
        rows = self._database.execute("SELECT DISTINCT name FROM entries WHERE name IS NOT NULL")
        return [name for (name,) in rows]

    def _folders(self, where: str, values: Sequence[str], limit: int | None = None) -> list[str]:
        found: dict[str, None] = {}
        query = f"SELECT folder FROM entries WHERE {where} ORDER BY start_time DESC"
        for (folder,) in self._database.execute(query, values):
            if len(found) == limit:
                break
            found[os.path.join(self._root, folder)] = None
        return list(found)

    def _open(self, path: str) -> None:
        self._database = sqlite3.connect(path, timeout=2)
        try:
            self._database.executescript("PRAGMA synchronous = OFF;" + _SCHEMA)
            with self._database:
                folders = [folder for shard in self._changed("") for folder in self._changed(shard)]
                for folder in self._progress(folders, "Indexing recordings"):
                    self._index(folder)
        except sqlite3.Error:
            self._database.close()
            raise

    def _changed(self, parent: str) -> list[str]:
        """The folders in `parent` that have changed or gone since they were last indexed."""
        run = self._database.execute
        before = dict(run("SELECT folder, changed_ns FROM seen WHERE parent = ?", [parent]))
        now = _folder_times(self._root, parent)
        changed = [folder for folder, time_ns in now.items() if before.get(folder) != time_ns]
        for folder in changed:
            settled = time.time_ns() - now[folder] > _SETTLED_NS
            run("REPLACE INTO seen VALUES (?, ?, ?)", [folder, parent, now[folder] * settled])
        for folder in before.keys() - now.keys():
            run("DELETE FROM seen WHERE folder = ?", [folder])
            changed.append(folder)
        return changed

    def _index(self, folder: str) -> None:
        run = self._database.execute
        known = dict(run("SELECT file, name FROM entries WHERE folder = ?", [folder]))
        paths = layout.recordings_in(os.path.join(self._root, folder))
        files = {storable(os.path.basename(path)): path for path in paths}
        for file in known.keys() - files.keys():
            run("DELETE FROM entries WHERE folder = ? AND file = ?", [folder, file])
        for file, path in files.items():
            if known.get(file) is None:
                run("REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?)", [folder, file, *_entry(path)])


def _entry(path: str) -> tuple[str, str, str | None, float]:
    try:
        header = read_header(path)
    except UnreadableRecording:
        # Still listed, so that whoever asks for the job hears what is wrong with it.
        folder = os.path.dirname(path)
        job_id = folder.rpartition(".")[2]
        return job_id, job_id, None, os.stat(folder).st_mtime
    return header.job, header.job_id, header.name, header.start_time


def _folder_times(root: str, parent: str) -> dict[str, int]:
    try:
        with os.scandir(os.path.join(root, parent)) as entries:
            return {
                os.path.join(parent, entry.name): entry.stat().st_mtime_ns
                for entry in entries
                if entry.name.isascii() and entry.is_dir()
            }
    except (FileNotFoundError, NotADirectoryError):
        return {}
