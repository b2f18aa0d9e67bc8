"""The site's archive as tables: read it, and add jobs to it.

A job stays in the file in which it was first put, and a file is replaced in one step. So whenever
a writer is killed, each job is there once or not yet.
"""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from slurm_profile.errors import ProfjobError
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.formula import literal
from slurm_profile.model.row import JobRow, date_of
from slurm_profile.query.archive.copy import ArchiveCopy
from slurm_profile.query.archive.day_files import DamagedDay, DayFiles
from slurm_profile.query.tables.columns import ROW_COLUMNS, parquet, row_from, select_texts
from slurm_profile.query.tables.database import Tables
from slurm_profile.query.tables.recording_refs import RecordingRef, refs_in
from slurm_profile.query.tables.same_job import is_same, once_each
from slurm_profile.settings.loading import Prices
from slurm_profile.slurm.accounting.jobs import SAME_JOB_S
from slurm_profile.store.archive import Archive, day_of_file, spare_of
from slurm_profile.text.dates import parse_date
from slurm_profile.text.units import DAY_S
from slurm_profile.text.words import listed

_PLACES = "filename, file_row_number"
# What `site archive --verify` compares with Slurm's record of a job.
_COMPARED = ("label", "started", "elapsed_s", "user", "account", "partition", "cpus", "billing")


class Added(NamedTuple):
    """Counts of jobs, and what the archive now has under their labels."""

    new: int = 0
    updated: int = 0
    rows: Sequence[JobRow] = ()


class _Filed(NamedTuple):
    """A row of the archive, with its file and its place in that file."""

    row: JobRow
    file: str
    place: int


class _Edits:
    """The rows that each day's file is to gain and to lose, and how many jobs that concerns."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self.put: dict[str, list[JobRow]] = {}
        self.gone: dict[str, list[_Filed]] = {}
        self.rows: list[JobRow] = []
        self.new = 0
        self.updated = 0

    def replace(self, before: list[_Filed], after: list[JobRow]) -> None:
        """Change the rows of one label. A job stays in the file in which it was first put."""
        self.rows += after
        replaced = [each for each in before if each.row not in after]
        for each in replaced:
            self.gone.setdefault(each.file, []).append(each)
        known = [each.row for each in before]
        for row in after:
            if row in known:
                continue
            old = next((each for each in replaced if is_same(each.row, row)), None)
            if old:
                file = old.file
                self.updated += 1
            else:
                file = self._archive.day_file(date_of(row.end_time) or "")
                self.new += 1
            self.put.setdefault(file, []).append(row)


class ArchiveTables(Tables):
    """A database that can read the archive, and add to it."""

    def __init__(self, archive: Archive, prices: Mapping[str, Prices]) -> None:
        super().__init__(prices)
        self._archive = archive
        self.day_files = DayFiles(archive, self)
        # `find_files` sets these three.
        self.damaged: list[DamagedDay] = []
        self._days: list[str] = []
        self._running_files: list[str] = []

    def find_files(self) -> None:
        """Settle which files questions will read."""
        # With the newest first, a list of the latest jobs need not read the others.
        self._days = self._sound_days()[::-1]
        self._running_files = self._running()
        self.files += self._days + self._running_files
        self.rows("SET parquet_metadata_cache = true")
        with contextlib.suppress(IndexError, ValueError):
            self.newest_time = parse_date(day_of_file(self._days[0])) + DAY_S

    def note_labels_of(self, jobs: str, labels: str) -> None:
        """Add to the table `labels` those of the table `jobs` that the archive may have too."""
        ((count, undated, first, last),) = self.rows(
            f"""SELECT count(*), count(*) - count(started), min(least(started, begun)),
            max(end_time) FROM {jobs} WHERE on_slurm"""
        )
        if undated:
            self.newest_time = None  # A list's newest jobs may then lack a start.
        files = self._days + self._running_files
        if not (count and files):
            return
        near = "true" if undated else _near(first, last)
        self.rows(
            f"""INSERT INTO {labels} SELECT DISTINCT label FROM {parquet(files)}
            WHERE {near} AND label IN (SELECT label FROM {jobs})"""
        )

    def parts_with(
        self,
        fresh: Sequence[JobRow],
        others: Sequence[str] = (),
        slurms_only: bool = False,
        copy: ArchiveCopy | None = None,
    ) -> list[str]:
        """Queries for the archive's jobs, and for those of `fresh` that it lacks or has as running.

        They also give the jobs of the queries `others`, which must be few and not in the archive.
        With `slurms_only`, they give only the archived jobs that Slurm's accounting knows.
        """
        self._load_labels(row.label for row in fresh)
        filed = self._like(fresh, self._days)
        if slurms_only:
            filed = [each for each in filed if each.row.accounted]
        self.load("fresh", _without(fresh, filed))
        for sql in others:
            self.rows(f"INSERT INTO fresh BY NAME {sql}")
        days = []
        if copy:
            days = copy.parts(self, self._days)
        elif self._days:
            days = [parquet(self._days)]
        if slurms_only:
            days = [f"FROM ({part}) WHERE accounted" for part in days]
        parts = ["FROM fresh", *days]
        if self._running_files and not slurms_only:
            outdated = _same_as(fresh, self._like(fresh, self._running_files))
            parts.append(_all_but(self._archive.running_file, outdated))
        return parts

    def add(self, rows: Sequence[JobRow], only_fills: bool = False) -> Added:
        """Add jobs that have ended, and whose start is known.

        They replace what the archive knows of the same jobs, or with `only_fills` fill its gaps.
        """
        if not rows:
            return Added()
        with self._archive.writing():
            self._restore_missing_days(rows)
            self._load_labels(row.label for row in rows)
            filed = grouped(self._like(rows, self._archive.day_files()), lambda f: f.row.label)
            edits = _Edits(self._archive)
            for label, same in grouped(rows, lambda row: row.label).items():
                before = filed.get(label, [])
                known = [each.row for each in before]
                edits.replace(before, once_each(same + known if only_fills else known + same))
            # Files that only lose a row come last, when the row that replaces it is on the disk.
            for file in [*sorted(edits.put), *sorted(edits.gone.keys() - edits.put.keys())]:
                self._rewrite(file, edits.put.get(file, []), edits.gone.get(file, []))
            if ended := _same_as(rows, self._like(rows, self._running())):
                self._rewrite(self._archive.running_file, [], ended)
        return Added(edits.new, edits.updated, edits.rows)

    def set_running(self, rows: Sequence[JobRow]) -> None:
        with self._archive.writing():
            rows = once_each(rows)
            self._load_labels(row.label for row in rows)
            self.load("fresh", _without(rows, self._like(rows, self._archive.day_files())))
            self.day_files.write(self._archive.running_file, "FROM fresh")

    def count(self) -> int:
        """How many jobs that have ended it has."""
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
        """The days' files, with its spare copy in the place of each that is damaged."""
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
        """Restore the missing files of these rows' days, or a new file would replace the spare."""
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
    def _explained(self, preface: str) -> Iterator[None]:
        """Name the file, if a question is the first to meet damage deep inside it."""
        duckdb = self.duckdb
        faults_of_sql = (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException)
        try:
            with super()._explained(preface):
                yield
        except ProfjobError as error:
            reason = error.__cause__
            if isinstance(reason, duckdb.Error) and not isinstance(reason, faults_of_sql):
                days = self._days or self._archive.day_files()
                if damaged := self.day_files.damaged(days, thorough=True):
                    raise _damage_error(damaged) from error
            raise

    def _load_labels(self, labels: Iterable[str]) -> None:
        self.rows(f"CREATE OR REPLACE TABLE labels AS {select_texts(labels)}")

    def _like(self, rows: Sequence[JobRow], files: list[str]) -> list[_Filed]:
        """The files' rows that share a label with one of `rows`. Load those labels first."""
        if not (rows and files):
            return []
        where = "label IN (FROM labels)"
        if all(row.started for row in rows):  # Then most files need not be read.
            first = min(min(row.started or 0, row.begun or row.started or 0) for row in rows)
            last = max(row.end_time or 0 for row in rows)
            where += f" AND {_near(first, last)}"
        sql = f"SELECT DISTINCT filename FROM {parquet(files, 'filename')} WHERE {where}"
        files = sorted(file for (file,) in self.rows(sql))
        return self._fetch(f"FROM {parquet(files, _PLACES)} WHERE {where}") if files else []

    def _fetch(self, sql: str) -> list[_Filed]:
        found = self.rows(f"SELECT {ROW_COLUMNS}, {_PLACES} FROM ({sql})")
        return [_Filed(row_from(values), *values[-2:]) for values in found]


def archived_rows(archive: Archive, label: str, skip: Callable[[str], None]) -> list[JobRow]:
    """The archive's rows with that label, the newest first."""
    with contextlib.closing(ArchiveTables(archive, {})) as tables:
        tables.find_files()
        tables.set_jobs(tables.parts_with([]))
        for each in tables.damaged:
            if not each.has_spare:
                skip(f"{each.file} is damaged or missing, until `site archive --verify` has run")
        found = tables.rows(
            f"SELECT {ROW_COLUMNS} FROM stored WHERE label = {literal(label)} ORDER BY started DESC"
        )
        return [row_from(values) for values in found]


def _near(first: float, last: float) -> str:
    """The condition that a row may be of the same job as one that ran between these times."""
    return f"end_time > {literal(first - SAME_JOB_S)} AND started < {literal(last + SAME_JOB_S)}"


def _damage_error(files: list[str]) -> ProfjobError:
    return ProfjobError(
        f"the site's archive is damaged: {listed(files, 3)}\n"
        "`profjob site archive --verify` mends it."
    )


def _all_but(file: str, gone: list[_Filed]) -> str:
    """A query for the file's rows, without those that are `gone`."""
    places = ", ".join(str(each.place) for each in gone)
    return f"""SELECT * EXCLUDE (file_row_number) FROM {parquet([file], "file_row_number")}
        WHERE file_row_number NOT IN (SELECT unnest([{places}]::BIGINT[]))"""


def _without(rows: Sequence[JobRow], filed: list[_Filed]) -> list[JobRow]:
    """The rows of the jobs that are not among the filed ones."""
    known = grouped((each.row for each in filed), lambda row: row.label)
    return [row for row in rows if not any(is_same(old, row) for old in known.get(row.label, ()))]


def _same_as(rows: Sequence[JobRow], filed: list[_Filed]) -> list[_Filed]:
    """The filed rows that are of the same job as one of `rows`."""
    known = grouped(rows, lambda row: row.label)
    return [f for f in filed if any(is_same(f.row, row) for row in known.get(f.row.label, ()))]
