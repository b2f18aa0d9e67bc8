"""An index of a store, to find jobs without opening every recording.

It is a cache: deleting it costs one rebuild. Each host has its own, so SQLite is never shared.
"""

import contextlib
import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Sequence

from slurm_profile.store import layout
from slurm_profile.store.reader import UnreadableRecording, read_header
from slurm_profile.store.shelves import Shelf
from slurm_profile.text import storable

# Wraps a long loop, to show progress. It gets the items and what is being done to them.
Progress = Callable[[Sequence[str], str], Iterable[str]]
# The keys of job folders, each with its latest start.
Found = dict[str, float]

_VERSION = 2
_SCHEMA = """
CREATE TABLE IF NOT EXISTS seen (
    folder TEXT PRIMARY KEY, parent TEXT, changed_ns INTEGER) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS seen_parent ON seen (parent);
CREATE TABLE IF NOT EXISTS entries (
    folder TEXT, file TEXT, changed_ns INTEGER, job TEXT, job_id TEXT, name TEXT, start_time REAL,
    PRIMARY KEY (folder, file)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS entries_job ON entries (job);
CREATE INDEX IF NOT EXISTS entries_job_id ON entries (job_id);
CREATE INDEX IF NOT EXISTS entries_name_start ON entries (name, start_time);
CREATE INDEX IF NOT EXISTS entries_start ON entries (start_time);
"""
# File systems round a folder's time, and hosts' clocks differ, so a fresh time proves nothing.
_SETTLED_NS = 5 * 10**9


def no_progress(items: Sequence[str], _: str) -> Iterable[str]:
    return items


def open_cache(
    home: str | None, name: str, fill: Callable[[sqlite3.Connection], None]
) -> sqlite3.Connection:
    """This host's cache of that name, in the folder `home` if it can be kept there."""

    def attempt(path: str) -> sqlite3.Connection:
        database = sqlite3.connect(path, timeout=2)
        try:
            database.execute("PRAGMA synchronous = OFF")
            with database:
                fill(database)
        except BaseException:
            database.close()
            raise
        return database

    if home:
        path = os.path.join(home, f"{name}.{layout.safe_name(os.uname().nodename)}")
        with contextlib.suppress(OSError):
            os.makedirs(home, 0o700, exist_ok=True)
        try:
            return attempt(path)
        except sqlite3.OperationalError:  # Read-only, full or locked.
            pass
        except sqlite3.DatabaseError:  # Damaged.
            with contextlib.suppress(sqlite3.Error, OSError):
                os.unlink(path)
                return attempt(path)
    return attempt(":memory:")


class Catalog:
    """It is kept in `home`, the reader's own store, whoever owns the shelf."""

    def __init__(self, shelf: Shelf, home: str | None, progress: Progress = no_progress) -> None:
        self._root, self._owner = layout.recordings_root(shelf.path), shelf.owner
        self._progress = progress
        which = "" if shelf.owner is None else f"-{zlib.crc32(os.fsencode(shelf.path)):08x}"
        home = home if os.path.isdir(self._root) else None
        self._database = open_cache(home, f"catalog-{_VERSION}{which}", self._refresh)

    def close(self) -> None:
        self._database.close()

    def recent(self, limit: int | None = None) -> Found:
        return self._folders("1", (), limit)

    def with_label(self, job: str) -> Found:
        return self._folders("job = ?", (storable(job),))

    def with_id(self, job_id: str) -> Found:
        """By Slurm's own number, which each task of an array also has."""
        return self._folders("job_id = ?", (storable(job_id),))

    def parts_of(self, job: str) -> Found:
        """The tasks of an array, or the parts of a heterogeneous job."""
        job = storable(job)
        between = "job > ? AND job < ?"
        return self._folders(
            f"({between}) OR ({between})", (job + "_", job + "_~", job + "+", job + "+~")
        )

    def with_name(self, name: str) -> Found:
        return self._folders("name = ?", (storable(name),))

    def around(self, name: str, start_time: float, before: int, after: int) -> Found:
        """The jobs of this name that started just before and just after that time."""
        values = (storable(name), start_time)
        earlier = self._folders("name = ? AND start_time <= ?", values, before + 1)
        return earlier | self._folders("name = ? AND start_time > ?", values, after, "ASC")

    def names(self) -> list[str]:
        rows = self._database.execute("SELECT DISTINCT name FROM entries WHERE name IS NOT NULL")
        return [name for (name,) in rows]

    def _folders(
        self, where: str, values: Sequence[object], limit: int | None = None, order: str = "DESC"
    ) -> Found:
        found: Found = {}
        query = f"SELECT folder, start_time FROM entries WHERE {where} ORDER BY start_time {order}"
        for folder, start_time in self._database.execute(query, values):
            if len(found) == limit:
                break
            found.setdefault(folder, start_time)
        return found

    def _refresh(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.executescript(_SCHEMA)
        folders = [folder for shard in self._changed("") for folder in self._changed(shard)]
        for folder in self._progress(folders, "Indexing recordings"):
            self._index(folder)

    def _changed(self, parent: str) -> list[str]:
        """The folders in `parent` that have changed or gone since they were last indexed."""
        run = self._database.execute
        before = dict(run("SELECT folder, changed_ns FROM seen WHERE parent = ?", [parent]))
        now = folder_times(self._root, parent)
        changed = [folder for folder, time_ns in now.items() if before.get(folder) != time_ns]
        for folder in changed:
            run("REPLACE INTO seen VALUES (?, ?, ?)", [folder, parent, settled(now[folder])])
        for folder in before.keys() - now.keys():
            run("DELETE FROM seen WHERE folder = ?", [folder])
            changed.append(folder)
        return changed

    def _index(self, folder: str) -> None:
        run = self._database.execute
        known = dict(run("SELECT file, changed_ns FROM entries WHERE folder = ?", [folder]))
        for path in layout.recordings_in(os.path.join(self._root, folder)):
            file = storable(os.path.basename(path))
            with contextlib.suppress(FileNotFoundError):
                # The agent learns a job's name as the job goes on.
                if known.pop(file, None) != (time_ns := _changed_ns(os.lstat(path))):
                    row = [folder, file, settled(time_ns), *self._entry(path)]
                    run("REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        for file in known:
            run("DELETE FROM entries WHERE folder = ? AND file = ?", [folder, file])

    def _entry(self, path: str) -> tuple[str, str, str | None, float]:
        try:
            header = read_header(path, self._owner)
        except UnreadableRecording:
            # Still listed, so that whoever asks for the job hears what is wrong with it.
            folder = os.path.dirname(path)
            job_id = folder.rpartition(".")[2]
            return job_id, job_id, None, os.stat(folder).st_mtime
        return header.job, header.job_id, header.name, header.start_time


def settled(time_ns: int) -> int:
    """The time, or 0 if it is too fresh to prove that nothing has changed since."""
    return time_ns if time.time_ns() - time_ns > _SETTLED_NS else 0


def folder_times(root: str, parent: str) -> dict[str, int]:
    """When each folder in `parent` last changed."""
    try:
        with os.scandir(os.path.join(root, parent)) as entries:
            return {
                os.path.join(parent, entry.name): _changed_ns(entry.stat())
                for entry in entries
                if entry.name.isascii() and entry.is_dir()
            }
    except (FileNotFoundError, NotADirectoryError):
        return {}


def _changed_ns(info: os.stat_result) -> int:
    return min(max(info.st_mtime_ns, 1), 1 << 62)  # Its owner can set any.
