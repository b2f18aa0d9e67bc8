"""The site's archive as tables: read it, and add jobs to it.

A job stays in the file in which it was first put, and a file is replaced in one step. So whenever
a writer is killed, each job is there once or not yet.
"""

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from slurm_profile.errors import ProfjobError
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.row import JobRow, RowFinding
from slurm_profile.query.archive.copy import ArchiveCopy
from slurm_profile.query.archive.day_files import DamagedDay, DayFiles
from slurm_profile.query.jobs.unrecorded import SAME_JOB_S
from slurm_profile.query.tables.columns import (
    ROW_COLUMNS,
    date_of,
    literal,
    parquet,
    row_from_stored,
)
from slurm_profile.query.tables.database import DuckTables
from slurm_profile.query.tables.recording_refs import RecordingRef, refs_in
from slurm_profile.query.tables.same_job import is_same, once_each
from slurm_profile.settings.loading import Prices
from slurm_profile.store.archive import Archive, day_of_file, has_duckdb, spare_of
from slurm_profile.text.dates import parse_date
from slurm_profile.text.units import DAY_S
from slurm_profile.text.words import listed, storable

NEEDS_EXTRA = "the site's archive needs DuckDB\nInstall it with: pip install '.[site]'"
_PLACES = "filename, file_row_number"
# What `site archive --verify` compares with Slurm's record of a job.
_COMPARED = ("label", "started", "elapsed_s", "user", "account", "partition", "cpus", "billing")


class Added(NamedTuple):
    """Counts of jobs, and what the archive now has under their labels."""

    new: int = 0
    updated: int = 0
    rows: Sequence[JobRow] = ()


class _Filed(NamedTuple):
    row: JobRow
    file: str
    place: int


class ArchiveTables(DuckTables):
    def __init__(self, archive: Archive, prices: Mapping[str, Prices]) -> None:
        if not has_duckdb():
            raise ProfjobError(NEEDS_EXTRA)
        super().__init__(prices)
        self._archive = archive
        self.day_files = DayFiles(archive, self.database)
        # What `join` has found.
        self.damaged: list[DamagedDay] = []

    def join(
        self, fresh: Sequence[JobRow], slurms_only: bool = False, copy: ArchiveCopy | None = None
    ) -> None:
        """Make `stored`: the archive, and those of `fresh` that it lacks or has as running."""
        # With the newest first, a list of the latest jobs need not read the others.
        days, running = self._sound_days()[::-1], self._running()
        self.rows("SET parquet_metadata_cache = true")
        with contextlib.suppress(IndexError, ValueError):
            self.newest_time = parse_date(day_of_file(days[0])) + DAY_S
        self.files, where = days + running, "accounted" if slurms_only else "true"
        self._load_labels(row.label for row in fresh)
        filed = [each for each in self._like(fresh, days) if each.row.accounted or not slurms_only]
        self.load("fresh", _without(fresh, filed))
        parts = copy.parts(self, days) if copy else [f"FROM {parquet(days)}"] * bool(days)
        parts = ["FROM fresh", *(f"FROM ({part}) WHERE {where}" for part in parts)]
        if running and not slurms_only:
            parts.append(_all_but(running[0], _same_as(fresh, self._like(fresh, running))))
        self.rows(f"CREATE VIEW joined AS {' UNION ALL BY NAME '.join(parts)}")
        self.rows("CREATE VIEW stored AS FROM joined")

    def leave_out(self, condition: str) -> None:
        self.rows(f"CREATE OR REPLACE VIEW stored AS FROM joined WHERE ({condition}) IS NOT TRUE")

    def add(self, rows: Sequence[JobRow], only_fills: bool = False) -> Added:
        """Of jobs that have ended, and whose start is known. They may replace what is known."""
        if not rows:
            return Added()
        with self._archive.writing():
            self._restore_missing_days(rows)
            self._load_labels(row.label for row in rows)
            filed = grouped(self._like(rows, self._archive.day_files()), lambda f: f.row.label)
            put: dict[str, list[JobRow]] = {}
            gone: list[_Filed] = []
            stored: list[JobRow] = []
            new = updated = 0
            for label, same in grouped(rows, lambda row: row.label).items():
                before = filed.get(label, [])
                known = [each.row for each in before]
                stored += (after := once_each(same + known if only_fills else known + same))
                gone += (replaced := [each for each in before if each.row not in after])
                for row in (row for row in after if row not in known):
                    old = next((each for each in replaced if is_same(each.row, row)), None)
                    file = old.file if old else self._archive.day_file(date_of(row.end_time) or "")
                    put.setdefault(file, []).append(row)
                    new, updated = new + (not old), updated + bool(old)
            by_file = grouped(gone, lambda each: each.file)
            # Files that only lose a row come last, when the row that replaces it is on the disk.
            for file in [*sorted(put), *sorted(by_file.keys() - put.keys())]:
                self._rewrite(file, put.get(file, []), by_file.get(file, []))
            if ended := _same_as(rows, self._like(rows, self._running())):
                self._rewrite(self._archive.running_file, [], ended)
        return Added(new, updated, stored)

    def set_running(self, rows: Sequence[JobRow]) -> None:
        with self._archive.writing():
            rows = once_each(rows)
            self._load_labels(row.label for row in rows)
            self.load("fresh", _without(rows, self._like(rows, self._archive.day_files())))
            self.day_files.write(self._archive.running_file, "FROM fresh")

    def count(self) -> int:
        """Of the jobs that have ended."""
        days = self._archive.day_files()
        return int(self.rows(f"SELECT count(*) FROM {parquet(days)}")[0][0]) if days else 0

    def refs_by_file(self, job_ids: Iterable[str]) -> dict[str, list[RecordingRef]]:
        """The recordings that the rows of these jobs were made of, by the rows' day files."""
        days = self._archive.day_files()
        damaged = self.day_files.damaged(days)
        days = [file for file in days if file not in damaged]
        found: dict[str, list[RecordingRef]] = {}
        if days:
            self._load_labels(job_ids)
            sql = f"""SELECT filename, recordings FROM {parquet(days, "filename")}
                WHERE job_id IN (FROM labels) AND recorded"""
            for file, text in self.rows(sql):
                found.setdefault(file, []).extend(refs_in(text))
        return found

    def only_in_spare(self, file: str) -> list[JobRow]:
        """The rows of a day's spare copy that its file lacks, or has otherwise."""
        spare = spare_of(file)
        if self.day_files.is_like_spare(file):
            return []
        if not (self.day_files.is_sound(file) and self.day_files.is_sound(spare)):
            return []
        own, spared = (self._fetch(f"FROM {parquet([each], _PLACES)}") for each in (file, spare))
        known = {each.row for each in own}
        return [each.row for each in spared if each.row not in known]

    def differing(self, accounted: Sequence[JobRow]) -> list[JobRow]:
        """Those of Slurm's rows of ended jobs that the archive lacks, or has with other figures."""
        days = self._archive.day_files()
        if not (accounted and days):
            return list(accounted)
        self.load("fresh", accounted)
        first = min(row.end_time or 0 for row in accounted)
        last = max(row.end_time or 0 for row in accounted)
        same = " AND ".join(f'filed."{n}" IS NOT DISTINCT FROM fresh."{n}"' for n in _COMPARED)
        sql = f"""SELECT label FROM fresh ANTI JOIN (FROM {parquet(days)} WHERE accounted
            AND end_time BETWEEN {literal(first)} AND {literal(last)}) AS filed ON {same}"""
        labels = {label for (label,) in self.rows(sql)}
        return [row for row in accounted if row.label in labels]

    def _sound_days(self) -> list[str]:
        """A damaged day's spare copy stands in for it."""
        days = self._archive.day_files()
        self.damaged = self.day_files.damaged_days(days)
        for each in self.damaged:
            if each.has_spare:
                days[days.index(each.file)] = spare_of(each.file)
            else:
                days.remove(each.file)
        self.damaged += [DamagedDay(file, False) for file in self._archive.missing_files()]
        return days

    def _running(self) -> list[str]:
        file = self._archive.running_file
        return [file] if self.day_files.is_sound(file) else []

    def _restore_missing_days(self, rows: Sequence[JobRow]) -> None:
        """A new file for one of these rows' days would replace that day's only copy."""
        for file in self._archive.missing_files():
            if any(date_of(row.end_time) == day_of_file(file) for row in rows):
                self.day_files.mend(file, thorough=True)

    def _rewrite(self, file: str, put: list[JobRow], gone: list[_Filed]) -> None:
        self.load("fresh", put)
        sql = "FROM fresh"
        if os.path.exists(file):
            if not self.day_files.is_sound(file):  # A new checksum would hide the damage.
                raise _damage_error([file])
            sql += f" UNION ALL BY NAME {_all_but(file, gone)}"
        self.day_files.write(file, sql)

    @contextlib.contextmanager
    def _explained(self, before: str) -> Iterator[None]:
        """A question may be the first to meet damage deep inside a file."""
        import duckdb

        faults_of_sql = (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException)
        try:
            with super()._explained(before):
                yield
        except ProfjobError as error:
            if isinstance(error.__cause__, self.error) and not isinstance(
                error.__cause__, faults_of_sql
            ):
                days = self.files or self._archive.day_files()
                if damaged := self.day_files.damaged(days, thorough=True):
                    raise _damage_error(damaged) from error
            raise

    def _load_labels(self, labels: Iterable[str]) -> None:
        text = literal(json.dumps([storable(label) for label in labels]))
        self.rows(
            f"""CREATE OR REPLACE TABLE labels AS SELECT unnest(from_json({text}, '["TEXT"]'))"""
        )

    def _like(self, rows: Sequence[JobRow], files: list[str]) -> list[_Filed]:
        """Those that have the label of one of the rows, whose labels must be loaded."""
        if not (rows and files):
            return []
        where = "label IN (FROM labels)"
        if all(row.started for row in rows):  # Then most files need not be read.
            first = min(min(row.started or 0, row.begun or row.started or 0) for row in rows)
            last = max(row.end_time or 0 for row in rows)
            where += f" AND end_time > {literal(first - SAME_JOB_S)}"
            where += f" AND started < {literal(last + SAME_JOB_S)}"
        sql = f"SELECT DISTINCT filename FROM {parquet(files, 'filename')} WHERE {where}"
        files = sorted(file for (file,) in self.rows(sql))
        return self._fetch(f"FROM {parquet(files, _PLACES)} WHERE {where}") if files else []

    def _fetch(self, sql: str) -> list[_Filed]:
        found = self.rows(f"SELECT {ROW_COLUMNS}, findings, filename, file_row_number FROM ({sql})")
        return [
            _Filed(
                row_from_stored(values)._replace(
                    findings=tuple(RowFinding(**each) for each in values[-3] or ())
                ),
                *values[-2:],
            )
            for values in found
        ]


def archived_rows(archive: Archive, label: str, skip: Callable[[str], None]) -> list[JobRow]:
    """The newest first."""
    with contextlib.closing(ArchiveTables(archive, {})) as tables:
        tables.join([])
        for each in tables.damaged:
            if not each.has_spare:
                skip(f"{each.file} is damaged or missing, until `site archive --verify` has run")
        sql = (
            f"SELECT {ROW_COLUMNS} FROM stored WHERE label = {literal(label)} ORDER BY started DESC"
        )
        return list(map(row_from_stored, tables.rows(sql)))


def _damage_error(files: list[str]) -> ProfjobError:
    return ProfjobError(
        f"the site's archive is damaged: {listed(files, 3)}\n"
        "`profjob site archive --verify` mends it."
    )


def _all_but(file: str, gone: list[_Filed]) -> str:
    places = ", ".join(str(each.place) for each in gone)
    return f"""SELECT * EXCLUDE (file_row_number) FROM {parquet([file], "file_row_number")}
        WHERE file_row_number NOT IN (SELECT unnest([{places}]::BIGINT[]))"""


def _without(rows: Sequence[JobRow], filed: list[_Filed]) -> list[JobRow]:
    known = grouped((each.row for each in filed), lambda row: row.label)
    return [row for row in rows if not any(is_same(old, row) for old in known.get(row.label, ()))]


def _same_as(rows: Sequence[JobRow], filed: list[_Filed]) -> list[_Filed]:
    known = grouped(rows, lambda row: row.label)
    return [f for f in filed if any(is_same(f.row, row) for row in known.get(f.row.label, ()))]
