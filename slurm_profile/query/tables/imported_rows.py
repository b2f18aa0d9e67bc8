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
from slurm_profile.query.tables.columns import select_rows, whole_parquet
from slurm_profile.query.tables.database import Tables
from slurm_profile.settings.loading import Settings
from slurm_profile.store import history
from slurm_profile.store.reader import UnreadableRecording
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


def imported_table(
    tables: Tables, settings: Settings, skip: Callable[[str], None], judge: Judge | None = None
) -> str | None:
    """A table of those rows, if there are any.

    A row's `import_key` is the same in every import of that job. Of those, the latest has the
    highest `import_place`.
    """
    slices = _slices(settings, skip, judge)
    files = {each: row_cache.opened(tables, each.path) for each in slices}
    missing = [each for each in slices if files[each] is None]
    outcomes = each_in_parallel(functools.partial(_read, settings, judge), missing)
    parts = []
    for each, outcome in zip(missing, outcomes, strict=True):
        if outcome.problem:
            skip(outcome.problem)
        if not outcome.sql:
            continue
        row_cache.save(tables, outcome.sql, each.path)
        files[each] = row_cache.opened(tables, each.path)
        if files[each] is None:  # The store can't take them, so they stay in memory.
            place = slices.index(each)
            tables.rows(f"CREATE TABLE slice_{place} AS {outcome.sql}")
            parts.append(f"SELECT *, {place} AS import_place FROM slice_{place}")
    _clear_up(settings.store, slices)
    places = {path: place for place, path in enumerate(files.values()) if path}
    if places:
        tables.files += places
        place_of_file = f"{list(places.values())}[file_index::BIGINT + 1] AS import_place"
        parts.append(f"SELECT *, {place_of_file} FROM {whole_parquet(list(places))}")
    return f"({' UNION ALL BY NAME '.join(parts)})" if parts else None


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


def _clear_up(store: str, slices: list[_Slice]) -> None:
    """Remove the rows of imports that are gone, among others."""
    kept = tuple(f"{_PREFIX}{_stem(path)}-" for path in history.import_paths(store))
    in_use = [each.path for each in slices]
    row_cache.clear_up(store, _PREFIX, in_use, lambda name: not name.startswith(kept))


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0].replace(".", "-")
