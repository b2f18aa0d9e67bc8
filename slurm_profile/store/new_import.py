"""An import from `sacct` while it is being read. Its jobs wait in a temporary database."""

import contextlib
import functools
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from slurm_profile.model.arithmetic import are_all_unknown, grouped
from slurm_profile.slurm import states
from slurm_profile.slurm.accounting.jobs import (
    SAME_JOB_S,
    TIME_ZONE_S,
    AccountedJob,
    UnstartedTasks,
)
from slurm_profile.store import history, imports
from slurm_profile.system.files import replacing
from slurm_profile.system.parallel import each_in_parallel

_LABELS_AT_A_TIME = 900
_COLUMNS = [f'"{name}"' for name in ("key", *AccountedJob._fields)]
_FIELDS = ", ".join(_COLUMNS[1:])
_MARKS = ", ".join("?" * len(_COLUMNS))


class Counts(NamedTuple):
    """How many of an import's jobs were new, were brought up to date, and were known already."""

    added: int
    updated: int
    known: int


class _Waiting(NamedTuple):
    rowid: int
    job: AccountedJob


class _Compared(NamedTuple):
    """Jobs that earlier imports have: the `known` need no row, and the `updated` another one."""

    known: list[int]
    updated: dict[int, tuple[Any, ...]]
    problems: list[str]


def packed(jobs: Iterable[AccountedJob]) -> list[tuple[Any, ...]]:
    """Jobs as rows of the table `jobs`. Plain tuples pass quickly between processes."""
    return [(f"{job.cluster or ''} {job.job} {job.attempt} {job.start_time}", *job) for job in jobs]


class NewImport:
    """Nothing reaches the store before `publish`, and then all of it does."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._database = sqlite3.connect(path)
        self._database.executescript(
            f"""PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
            {imports.IDENTITY} {history.TABLES}"""
        )

    def close(self) -> None:
        self._database.close()

    def add(self, rows: list[tuple[Any, ...]]) -> None:
        """Add jobs that have been `packed`."""
        # Python's sqlite3 is slow to bind None, so columns with nothing else are left out.
        columns = zip(_COLUMNS, zip(*rows, strict=True), strict=False)
        known = {name: values for name, values in columns if not are_all_unknown(values)}
        if known:
            marks = ", ".join("?" * len(known))
            sql = f"INSERT INTO jobs ({', '.join(known)}) VALUES ({marks})"
            self._database.executemany(sql, zip(*known.values(), strict=True))

    def clear(self) -> None:
        self._database.execute("DELETE FROM jobs")

    def count(self, condition: str = "1") -> int:
        return int(
            self._database.execute(f"SELECT count(*) FROM jobs WHERE {condition}").fetchone()[0]
        )

    @property
    def has_usage(self) -> bool:
        return self.count("cpu_s IS NOT NULL OR mem_peak_bytes") > 0

    def labels(self) -> list[str]:
        return [label for (label,) in self._database.execute("SELECT job FROM jobs ORDER BY rowid")]

    def has_any_of(self, labels: set[str]) -> bool:
        return bool(labels) and not labels.isdisjoint(self.labels())

    def batches(self, size: int) -> Iterator[list[AccountedJob]]:
        found = self._database.execute(f"SELECT {_FIELDS} FROM jobs ORDER BY rowid")
        while rows := found.fetchmany(size):
            yield [AccountedJob._make(row) for row in rows]

    def revise_repeated(self, revise: Callable[[list[AccountedJob]], list[AccountedJob]]) -> None:
        """Replace each set of jobs that share a label. `revise` must not add to them."""
        self._index_labels()
        repeated = self._database.execute("SELECT job FROM jobs GROUP BY job HAVING count(*) > 1")
        for (label,) in repeated.fetchall():
            same = _with_labels(self._database, [label])
            rows = packed(revise([each.job for each in same]))
            self._replace({each.rowid: row for each, row in zip(same, rows, strict=False)})
            self._delete([each.rowid for each in same[len(rows) :]])

    def note_unstarted(self, unstarted: list[UnstartedTasks]) -> None:
        """Tell one task of each array which of the others have not started."""
        if unstarted:
            self._index_labels()
        for (array, field), same in grouped(unstarted, lambda each: each[:2]).items():
            first_task = "SELECT min(rowid) FROM jobs WHERE job > ? AND job < ?"
            self._database.execute(
                f"UPDATE jobs SET {field} = ? WHERE rowid = ({first_task})",
                [",".join(each.indices for each in same), f"{array}_", f"{array}_~"],
            )

    def publish(self, store: str, origin: history.Origin, skip: Callable[[str], None]) -> Counts:
        """Put into the store what its earlier imports lack. Raises OSError."""
        known, updated = self._compare_with(store, skip)
        stored = self.count()
        if stored:
            self._database.execute("INSERT INTO origin VALUES (?, ?)", origin)
            self._database.executescript(history.INDEXES)
            if known:
                self._database.execute("VACUUM")
            path = imports.new_path(store, history.FOLDER, origin.import_time)
            os.makedirs(store, 0o700, exist_ok=True)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(self._path, "rb") as source, replacing(path) as target:
                shutil.copyfileobj(source, target)
        return Counts(stored - updated, updated, known)

    def _compare_with(self, store: str, skip: Callable[[str], None]) -> tuple[int, int]:
        """Drop the jobs that the store has, and merge those that it has otherwise. Count both."""
        if not history.import_paths(store):
            return 0, 0
        self._index_labels()
        self._database.commit()
        labels = sorted(set(self.labels()))
        starts = range(0, len(labels), _LABELS_AT_A_TIME)
        batches = (labels[start : start + _LABELS_AT_A_TIME] for start in starts)
        # The workers read the database, so it changes only once they are done.
        results = list(each_in_parallel(functools.partial(_compare, self._path, store), batches))
        for problem in dict.fromkeys(each for result in results for each in result.problems):
            skip(problem)
        for result in results:
            self._delete(result.known)
            self._replace(result.updated)
        return sum(len(each.known) for each in results), sum(len(each.updated) for each in results)

    def _index_labels(self) -> None:
        self._database.execute(history.LABEL_INDEX)

    def _replace(self, rows: dict[int, tuple[Any, ...]]) -> None:
        sql = f"REPLACE INTO jobs (rowid, key, {_FIELDS}) VALUES (?, {_MARKS})"
        self._database.executemany(sql, [(rowid, *row) for rowid, row in rows.items()])

    def _delete(self, rowids: list[int]) -> None:
        self._database.executemany("DELETE FROM jobs WHERE rowid = ?", [[each] for each in rowids])


@contextlib.contextmanager
def new_import() -> Iterator[NewImport]:
    """Raises OSError if the temporary folder can't hold it."""
    with tempfile.TemporaryDirectory(prefix="profjob-") as folder:
        try:
            with contextlib.closing(NewImport(os.path.join(folder, "import.sqlite"))) as opened:
                yield opened
        except sqlite3.OperationalError as error:
            raise OSError(
                None, f"{error}; set TMPDIR to a folder with more room", folder
            ) from error


def _with_labels(database: sqlite3.Connection, labels: Sequence[str]) -> list[_Waiting]:
    marks = ", ".join("?" * len(labels))
    sql = f"SELECT rowid, {_FIELDS} FROM jobs WHERE job IN ({marks}) ORDER BY rowid"
    return [_Waiting(row[0], AccountedJob._make(row[1:])) for row in database.execute(sql, labels)]


def _compare(path: str, store: str, labels: list[str]) -> _Compared:
    with contextlib.closing(sqlite3.connect(path)) as database:
        waiting = _with_labels(database, labels)
    result = _Compared([], {}, [])
    entries = history.with_labels(store, result.problems.append, labels)
    by_label = grouped(entries, lambda entry: entry.job.job)
    for rowid, job in waiting:
        old = _take_same(job, by_label.get(job.job, []))
        if old is None:
            continue
        new = old.job if old.job == job else _updated(old.job, job)
        if new == old.job:
            result.known.append(rowid)
        else:
            result.updated[rowid] = (old.key, *new)
    return result


def _take_same(job: AccountedJob, entries: list[history.Entry]) -> history.Entry | None:
    """Remove and return the entry of this very attempt, so that no other job can match it too."""

    def distance_s(entry: history.Entry) -> float:
        old = entry.job
        if job.cluster and old.cluster and job.cluster != old.cluster:
            return SAME_JOB_S
        if job.start_time is None or old.start_time is None:
            return 0 if job.attempt == old.attempt else SAME_JOB_S
        gap_s = abs(job.start_time - old.start_time)
        off_by_s = min(gap_s % TIME_ZONE_S, -gap_s % TIME_ZONE_S)
        return gap_s if off_by_s <= 1 else SAME_JOB_S

    nearest = min(entries, key=distance_s, default=None)
    if nearest is None or distance_s(nearest) >= SAME_JOB_S:
        return None
    entries.remove(nearest)
    return nearest


def _updated(old: AccountedJob, new: AccountedJob) -> AccountedJob:
    """Lay `new` over `old`. A file with fewer columns, or an older one, takes nothing away."""
    if new.state in states.ACTIVE and old.state not in states.ACTIVE:
        return old
    if new.state == states.RESIZING and old.held_share:
        return old
    values = {name: value for name, value in new._asdict().items() if value is not None}
    values["attempt"] = max(old.attempt, new.attempt)
    values["steps"] = max(old.steps or 0, new.steps or 0)
    if new.mem_is_estimate and old.mem_is_estimate == 0:
        del values["mem_is_estimate"], values["mem_peak_bytes"], values["node_mem_peak_bytes"]
    for name, value in list(values.items()):
        is_cut_off = isinstance(value, str) and value.endswith("+")
        if is_cut_off and getattr(old, name):
            del values[name]
    return old._replace(**values)
