"""The rows of the jobs that the caller has imported from `sacct`.

An import's file never changes, so the rows of each slice of it are worked out once, and cached.
"""

import functools
import os
from collections.abc import Callable
from typing import NamedTuple

from slurm_profile.model.row import JobRow, Judge
from slurm_profile.query.jobs.unrecorded import rules_stamp
from slurm_profile.query.tables import row_cache
from slurm_profile.query.tables.accounted import accounted_rows
from slurm_profile.query.tables.columns import select_rows
from slurm_profile.query.tables.database import Tables
from slurm_profile.settings.loading import Settings
from slurm_profile.store import history
from slurm_profile.store.reader import UnreadableRecording
from slurm_profile.system.files import list_folder, remove
from slurm_profile.system.parallel import each_in_parallel

# So many jobs are in memory at a time, in each process.
SLICE_JOBS = 16_000
_PREFIX = "import-"


class _Slice(NamedTuple):
    """Up to `SLICE_JOBS` jobs of one import, and the file for their rows."""

    source: str
    start: int
    path: str


class _Outcome(NamedTuple):
    """A query for a slice's rows, or why there is none."""

    sql: str | None = None
    problem: str | None = None


def imported_files(
    tables: Tables, settings: Settings, skip: Callable[[str], None], judge: Judge | None = None
) -> list[str]:
    """Parquet files with those rows, the oldest import first.

    Each row has its `import_key`, which is the same in every import of that job.
    """
    slices = _slices(settings, skip, judge)
    files = {each: each.path for each in slices}
    missing = [each for each in slices if not row_cache.is_sound(each.path)]
    outcomes = each_in_parallel(functools.partial(_read, settings, judge), missing)
    for each, outcome in zip(missing, outcomes, strict=True):
        if outcome.problem:
            skip(outcome.problem)
        if outcome.sql:
            files[each] = _save(tables, outcome.sql, each.path)
        else:
            del files[each]
    _forget_removed_imports(settings.store)
    return list(files.values())


def _slices(settings: Settings, skip: Callable[[str], None], judge: Judge | None) -> list[_Slice]:
    imports = history.import_files(settings.store, skip)
    if not imports:
        return []
    conditions = (rules_stamp(), settings.threads_per_core, judge and judge.stamp)
    slices = []
    for source, length in imports:
        for start in range(0, length, SLICE_JOBS):
            name = f"{_PREFIX}{_stem(source)}-{start}"
            if judge:
                name += "-judged"
            path = row_cache.cache_path(settings.store, name, conditions)
            slices.append(_Slice(source, start, path))
    return slices


def _read(settings: Settings, judge: Judge | None, piece: _Slice) -> _Outcome:
    try:
        rows: list[JobRow] = []
        keys: list[str] = []
        for entries in history.read_slice(piece.source, piece.start, SLICE_JOBS):
            jobs = [entry.job for entry in entries]
            rows += accounted_rows(jobs, settings, judge, entries[0].origin.import_time)
            keys += [entry.key for entry in entries]
    except UnreadableRecording as error:
        return _Outcome(problem=str(error))
    return _Outcome(select_rows(rows, {"import_key": keys}) if rows else None)


def _save(tables: Tables, sql: str, path: str) -> str:
    """Return the file's path, which is a temporary one if the store can't take it."""
    try:
        row_cache.save(tables, sql, path)
    except OSError:
        path = os.path.join(tables.scratch.path, os.path.basename(path))
        tables.write(sql, path)
    return path


def _forget_removed_imports(store: str) -> None:
    kept = tuple(f"{_PREFIX}{_stem(path)}-" for path in history.import_paths(store))
    folder = row_cache.cache_folder(store)
    for name in list_folder(folder):
        if name.startswith(_PREFIX) and not name.startswith(kept):
            remove(os.path.join(folder, name))


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0].replace(".", "-")
