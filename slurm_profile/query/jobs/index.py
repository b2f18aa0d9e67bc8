"""The job index, which finds jobs without opening every recording.

It is a cache, and is filled only as far as each question needs, the newest jobs first.
"""

import contextlib
import math
import os
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from slurm_profile.query.changes import UNSETTLED, Times, folders_in, stamp_of, times_of
from slurm_profile.query.jobs.cache import Progress, no_progress, with_cache
from slurm_profile.store import layout, packs
from slurm_profile.store.reader import UnreadableRecording, read_header
from slurm_profile.store.user_folders import UserFolder
from slurm_profile.system.parallel import in_parallel
from slurm_profile.text.units import parse_count
from slurm_profile.text.words import storable

# The keys of job folders, each with its latest start.
Found = dict[str, float]
# The files of a job's folder, each with its line for `entries`, or None if it has not changed.
_Files = dict[str, list[object] | None]

_T = TypeVar("_T")
_VERSION = 10
OWN = "own"
# `seen` has the shards, packs and job folders, and `entries` the recordings. Until the contents of
# a folder have been looked at, its `waiting_ns` is its time. A new `stamp` makes it wait again.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS seen (
    parent TEXT, folder TEXT, stamp INTEGER, time_ns INTEGER, waiting_ns INTEGER,
    PRIMARY KEY (parent, folder)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS seen_waiting ON seen (waiting_ns) WHERE waiting_ns NOT NULL;
CREATE TABLE IF NOT EXISTS entries (
    folder TEXT, file TEXT, stamp INTEGER, job TEXT, job_id TEXT, name TEXT, start_time REAL,
    PRIMARY KEY (folder, file)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS entries_job ON entries (job);
CREATE INDEX IF NOT EXISTS entries_job_id ON entries (job_id);
CREATE INDEX IF NOT EXISTS entries_name_start ON entries (name, start_time);
CREATE INDEX IF NOT EXISTS entries_start ON entries (start_time);
"""
# So many jobs are indexed at a time. A question that needs none of them still does one batch.
BATCH = 150
# In a hurry: the one batch, and how many recordings of each job are read.
_HURRIED_BATCH = 200
_HURRIED_FILES = 4
# So many folders are listed in the time that it takes to index one.
_LISTED_PER_INDEXED = 30
# Work is saved this often, so that a first full index can be interrupted.
_COMMIT_EVERY = 500


def ask_index(
    folders: list[UserFolder],
    home: str | None,
    progress: Progress,
    question: Callable[["JobIndex"], _T],
) -> _T:
    """Put a question to the index of one user's folders. Raises OSError if they can't be read.

    It is kept in `home`, the reader's own store. Without one it is made for this question alone.
    """
    name = f"catalog-{_VERSION}-{owner_of(folders)}"
    has_recordings = any(os.path.isdir(layout.recordings_root(folder.path)) for folder in folders)

    def ask(database: sqlite3.Connection) -> _T:
        return question(JobIndex(database, folders, progress, hurried=home is None))

    return with_cache(home if has_recordings else None, name, ask)


def owner_of(folders: list[UserFolder]) -> str:
    """A word for whose folders these are: a user id, or `OWN` if the caller's store is one."""
    owners = {folder.owner for folder in folders}
    if None in owners:
        return OWN
    return min(map(str, owners), default="")


class JobIndex:
    """Where one user's recorded jobs are, by their ids, names and starts.

    One that is `hurried`, as for a mail, reads only the first few recordings of each job.
    """

    def __init__(
        self,
        database: sqlite3.Connection,
        folders: list[UserFolder],
        progress: Progress,
        hurried: bool,
    ) -> None:
        self._database = database
        self._run = database.execute
        self._progress = progress
        self._roots = [(layout.recordings_root(folder.path), folder.owner) for folder in folders]
        self._batch = _HURRIED_BATCH if hurried else BATCH
        self._most_files = _HURRIED_FILES if hurried else None
        self._has_worked = False
        self._looked_at = 0
        database.executescript(_SCHEMA)
        self._list("")
        shards = self._run("SELECT folder FROM seen WHERE parent = ''")
        self._packs = [name for (name,) in shards if packs.is_pack(name)]

    def changed_since(self, since_time: float = 0) -> dict[str, int]:
        """The stamp of each job folder that was written to since then, the newest first."""
        self._take(self._waiting("parent = ''", []))
        query = """SELECT folder, stamp FROM seen WHERE parent != '' AND time_ns >= ?
            ORDER BY time_ns DESC"""
        return dict(self._run(query, [since_time * 1e9]))

    def stamps_of(self, keys: Iterable[str]) -> dict[str, int]:
        """The stamp of each of these job folders, which another question has found."""
        query = "SELECT folder, stamp FROM seen WHERE parent = ? AND folder = ?"
        stamps: dict[str, int] = {}
        for key in keys:
            stamps.update(self._run(query, [os.path.dirname(key), key]))
        return stamps

    def recent(self, limit: int | None = None, name: str | None = None) -> Found:
        if name is None:
            return self._newest("1", (), limit)
        return self._newest("name = ?", (storable(name),), limit)

    def with_label(self, job: str) -> Found:
        """The newest job with that label, and any others with it that are indexed already."""
        if "_" in job or "+" in job:
            self._newest("job = ?", (storable(job),), 1)
        else:
            self.with_id(job)
        return self._folders("job = ?", (storable(job),))

    def with_id(self, job_id: str) -> Found:
        """The jobs with that plain number of Slurm's. Each task of an array has its own."""
        pattern = f"*.{layout.safe_name(job_id)}"
        packed = [name for name in self._packs if packs.may_hold(name, job_id)]
        for shard in (layout.shard_of(job_id), *packed):
            self._take(self._waiting("parent = '' AND folder = ?", [shard]))
            self._take(self._waiting("parent = ? AND folder GLOB ?", [shard, pattern]))
        return self._folders("job_id = ?", (storable(job_id),))

    def parts_of(self, job: str) -> Found:
        """The tasks of an array, or the parts of a heterogeneous job."""
        between = "job > ? AND job < ?"
        bounds = [storable(job) + end for end in ("_", "_~", "+", "+~")]
        # No task's own id is lower than its array's, unless ids wrapped, so in a hurry that is
        # where the search begins.
        lowest_id = (parse_count(job) or 0) if self._most_files else 0
        number = "substr(folder, length(rtrim(folder, '0123456789')) + 1)"
        later = f"parent != '' AND CAST({number} AS INTEGER) >= ?"
        self._complete(later, [lowest_id])
        return self._folders(f"({between}) OR ({between})", bounds)

    def around(self, name: str, start_time: float, before: int, after: int) -> Found:
        """The jobs of this name that started just before and after that time, as far as known."""
        if not self._has_worked:
            self._work(f"abs(waiting_ns - {int(min(start_time * 1e9, 2**62))})")
        values = (storable(name), start_time)
        earlier = self._folders("name = ? AND start_time <= ?", values, before + 1)
        return earlier | self._folders("name = ? AND start_time > ?", values, after, "ASC")

    def names(self) -> list[str]:
        self._complete()
        rows = self._run("SELECT DISTINCT name FROM entries WHERE name IS NOT NULL")
        return [name for (name,) in rows]

    def _newest(self, where: str, values: Sequence[object], limit: int | None) -> Found:
        """Index batches, the newest first, until no waiting folder can hold a newer job.

        A job can't have started after its folder last changed.
        """
        for _ in range(10 if limit else 0):
            waiting_ns = self._work("waiting_ns DESC")
            found = self._folders(where, values, limit)
            oldest = min(found.values()) if len(found) == limit else -math.inf
            if waiting_ns is None or waiting_ns / 1e9 < oldest:
                return found
        self._complete()
        return self._folders(where, values, limit)

    def _folders(
        self, where: str, values: Sequence[object], limit: int | None = None, order: str = "DESC"
    ) -> Found:
        found: Found = {}
        query = f"SELECT folder, start_time FROM entries WHERE {where} ORDER BY start_time {order}"
        for folder, start_time in self._run(query, values):
            if len(found) == limit:
                break
            found.setdefault(folder, start_time)
        return found

    def _work(self, order: str) -> int | None:
        """Do one batch, and return the time of the newest folder that still waits."""
        self._has_worked = True
        left = self._batch
        while left > 0 and (rows := self._waiting("1", [], order, left)):
            # Stop at the first shard, since the folders in it may be newer than the next rows.
            shard_places = [place for place, (parent, _, _) in enumerate(rows) if not parent]
            if shard_places:
                rows = rows[: shard_places[0] + 1]
            looked_at = self._looked_at
            self._take(rows)
            left -= len(rows) + (self._looked_at - looked_at) // _LISTED_PER_INDEXED
        (newest,) = self._run(
            "SELECT max(waiting_ns) FROM seen WHERE waiting_ns NOT NULL"
        ).fetchone()
        return None if newest is None else int(newest)

    def _complete(self, where: str = "1", values: Sequence[object] = ()) -> None:
        self._take(self._waiting("parent = ''", []))
        self._take(self._waiting(where, values), self._progress)

    def _waiting(
        self, where: str, values: Sequence[object], order: str = "waiting_ns DESC", limit: int = -1
    ) -> list[tuple[str, str, int]]:
        return self._run(
            f"SELECT parent, folder, waiting_ns FROM seen WHERE waiting_ns NOT NULL AND {where} "
            f"ORDER BY {order} LIMIT {limit}",
            values,
        ).fetchall()

    def _take(self, rows: list[tuple[str, str, int]], progress: Progress = no_progress) -> None:
        """Look into these shards and folders."""
        shown = progress([folder for _, folder, _ in rows], "Indexing recordings")
        asked = [(folder, self._known(folder)) for parent, folder, _ in rows if parent]
        files = in_parallel(self._files, asked)
        for count, (row, folder) in enumerate(zip(rows, shown, strict=True), 1):
            if row[0]:
                self._index(folder, next(files))
            else:
                self._list(folder)
            done = (
                "UPDATE seen SET waiting_ns = NULL WHERE (parent, folder, waiting_ns) = (?, ?, ?)"
            )
            self._run(done, row)
            if count % _COMMIT_EVERY == 0:
                self._database.commit()

    def _list(self, parent: str) -> None:
        """Note the folders in `parent` that have changed, and forget those that have gone."""
        before = dict(self._run("SELECT folder, stamp FROM seen WHERE parent = ?", [parent]))
        now: dict[str, list[Times]] = {}
        for root, _ in self._roots:
            for folder, times in folders_in(root, parent).items():
                now.setdefault(folder, []).append(times)
        self._looked_at += len(now)
        changed = []
        for folder, in_each_root in now.items():
            stamp = stamp_of(*in_each_root)
            if stamp == UNSETTLED or stamp != before.get(folder):
                time_ns = max(times.modified_ns for times in in_each_root)
                changed.append((parent, folder, stamp, time_ns))
        if changed:
            self._database.executemany("REPLACE INTO seen VALUES (?1, ?2, ?3, ?4, ?4)", changed)
        for folder in before.keys() - now.keys():
            self._run("DELETE FROM seen WHERE parent = ? AND folder = ?", [parent, folder])
            self._run("DELETE FROM seen WHERE parent = ?", [folder])
            # `0` is the character after `/`, so these bounds hold all that is inside the folder.
            inside = [folder, f"{folder}/", f"{folder}0"]
            self._run("DELETE FROM entries WHERE folder = ? OR folder > ? AND folder < ?", inside)

    def _files(self, asked: tuple[str, dict[str, int]]) -> _Files:
        """Look into a job's folder, given with the stamps that the index has for its files."""
        folder, known = asked
        files: _Files = {}
        for number, (root, owner) in enumerate(self._roots):
            try:
                paths = packs.recordings_in(os.path.join(root, folder))
            except OSError:
                if not packs.is_pack(os.path.dirname(folder)):
                    raise
                # A damaged pack is still listed, so that whoever reads it is told what is wrong.
                files[f"{number}/"] = [UNSETTLED, "", "", None, 0.0]
                continue
            for path in paths[: self._most_files]:
                file = storable(f"{number}/{os.path.basename(path)}")
                with contextlib.suppress(FileNotFoundError):
                    # A known file may have changed, since the agent learns a job's name late.
                    stamp = stamp_of(times_of(os.lstat(_holder(path))))
                    is_same = stamp != UNSETTLED and stamp == known.get(file)
                    files[file] = None if is_same else [stamp, *self._entry(path, owner)]
        return files

    def _known(self, folder: str) -> dict[str, int]:
        return dict(self._run("SELECT file, stamp FROM entries WHERE folder = ?", [folder]))

    def _index(self, folder: str, files: _Files) -> None:
        for file in self._known(folder).keys() - files.keys():
            self._run("DELETE FROM entries WHERE folder = ? AND file = ?", [folder, file])
        rows = [[folder, file, *entry] for file, entry in files.items() if entry]
        self._database.executemany("REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def _entry(self, path: str, owner: int | None) -> tuple[str, str, str | None, float]:
        try:
            header = read_header(path, owner)
        except UnreadableRecording:
            # Still listed, so that whoever asks for the job hears what is wrong with it.
            folder = os.path.dirname(path)
            job_id = folder.rpartition(".")[2]
            return job_id, job_id, None, os.lstat(_holder(path)).st_mtime
        return header.job, header.job_id, header.name, header.start_time


def _holder(path: str) -> str:
    """The file itself, or its pack."""
    return os.path.dirname(os.path.dirname(path)) if packs.is_packed(path) else path
