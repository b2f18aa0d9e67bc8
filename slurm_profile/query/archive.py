"""The site's archive as tables: read it, and add jobs to it.

A job stays in the file in which it was first put, and a file is replaced in one step. So whenever
a writer is killed, each job is there once or not yet.
"""

import contextlib
import json
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slurm_profile.errors import ProfjobError
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.row import JobRow, RowFinding
from slurm_profile.query.archive_copy import ArchiveCopy
from slurm_profile.query.columns import ROW_COLUMNS, date_of, literal, parquet, row_from_stored
from slurm_profile.query.same_job import is_same, once_each
from slurm_profile.query.tables import DuckTables
from slurm_profile.query.unrecorded import SAME_JOB_S
from slurm_profile.settings.loading import Prices
from slurm_profile.store.archive import Archive, has_duckdb
from slurm_profile.text.dates import parse_date
from slurm_profile.text.units import DAY_S
from slurm_profile.text.words import storable

NEEDS_EXTRA = "the site's archive needs DuckDB\nInstall it with: pip install 'slurm-profile[site]'"
# To read one job DuckDB reads its whole group, but each group slows a pass over all.
_GROUP_ROWS = 61_440


class Added(NamedTuple):
    new: int = 0
    updated: int = 0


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

    def join(
        self, fresh: Sequence[JobRow], slurms_only: bool = False, copy: ArchiveCopy | None = None
    ) -> None:
        """Make `stored`: the archive, and those of `fresh` that it lacks or has as running."""
        # With the newest first, a list of the latest jobs need not read the others.
        days, running = self._archive.day_files()[::-1], self._running()
        self.rows("SET parquet_metadata_cache = true")
        with contextlib.suppress(IndexError, ValueError):
            self.newest_time = parse_date(os.path.dirname(days[0]).rpartition("=")[2]) + DAY_S
        self.files, where = days + running, "accounted" if slurms_only else "true"
        self._load_labels(fresh)
        filed = [each for each in self._like(fresh, days) if each.row.accounted or not slurms_only]
        self.load("fresh", _without(fresh, filed))
        parts = copy.parts(self, days) if copy else [f"FROM {parquet(days)}"] * bool(days)
        parts = ["FROM fresh", *(f"FROM ({part}) WHERE {where}" for part in parts)]
        if running and not slurms_only:
            parts.append(_all_but(running[0], _same_as(fresh, self._like(fresh, running))))
        self.rows(f"CREATE VIEW joined AS {' UNION ALL '.join(parts)}")
        self.rows("CREATE VIEW stored AS FROM joined")

    def leave_out(self, condition: str) -> None:
        self.rows(f"CREATE OR REPLACE VIEW stored AS FROM joined WHERE ({condition}) IS NOT TRUE")

    def add(self, rows: Sequence[JobRow], only_fills: bool = False) -> Added:
        """Of jobs that have ended, and whose start is known. They may replace what is known."""
        if not rows:
            return Added()
        with self._archive.writing():
            self._load_labels(rows)
            if ended := _same_as(rows, self._like(rows, self._running())):
                self._write(self._archive.running_file, _all_but(self._archive.running_file, ended))
            filed = grouped(self._like(rows, self._archive.day_files()), lambda f: f.row.label)
            put: dict[str, list[JobRow]] = {}
            gone: list[_Filed] = []
            new = updated = 0
            for label, same in grouped(rows, lambda row: row.label).items():
                before = filed.get(label, [])
                known = [each.row for each in before]
                after = once_each(same + known if only_fills else known + same)
                gone += (replaced := [each for each in before if each.row not in after])
                for row in (row for row in after if row not in known):
                    old = next((each for each in replaced if is_same(each.row, row)), None)
                    file = old.file if old else self._archive.day_file(date_of(row.end_time) or "")
                    put.setdefault(file, []).append(row)
                    new, updated = new + (not old), updated + bool(old)
            by_file = grouped(gone, lambda each: each.file)
            for file in sorted(put.keys() | by_file.keys()):
                self.load("fresh", put.get(file, []))
                kept = [_all_but(file, by_file.get(file, []))] if os.path.exists(file) else []
                self._write(file, " UNION ALL ".join([*kept, "FROM fresh"]))
        return Added(new, updated)

    def set_running(self, rows: Sequence[JobRow]) -> None:
        with self._archive.writing():
            self._load_labels(rows := once_each(rows))
            self.load("fresh", _without(rows, self._like(rows, self._archive.day_files())))
            self._write(self._archive.running_file, "FROM fresh")

    def count(self) -> int:
        """Of the jobs that have ended."""
        days = self._archive.day_files()
        return int(self.rows(f"SELECT count(*) FROM {parquet(days)}")[0][0]) if days else 0

    def _running(self) -> list[str]:
        return list(filter(os.path.exists, [self._archive.running_file]))

    def _load_labels(self, rows: Sequence[JobRow]) -> None:
        labels = literal(json.dumps([storable(row.label) for row in rows]))
        self.rows(
            f"""CREATE OR REPLACE TABLE labels AS SELECT unnest(from_json({labels}, '["TEXT"]'))"""
        )

    def _like(self, rows: Sequence[JobRow], files: list[str]) -> list[_Filed]:
        """Those that have the label of one of the rows, whose labels must be loaded."""
        times = [time for row in rows for time in (row.started, row.end_time) if time]
        if not (rows and files):
            return []
        where = "label IN (FROM labels)"
        if len(times) == 2 * len(rows):  # Then most files need not be read.
            where += f" AND end_time > {literal(min(times) - SAME_JOB_S)}"
            where += f" AND started < {literal(max(times) + SAME_JOB_S)}"
        places = self.rows(f"SELECT DISTINCT filename FROM {parquet(files, True)} WHERE {where}")
        files = [file for (file,) in places]
        return self._fetch(f"FROM {parquet(files, True)} WHERE {where}") if files else []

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

    def _write(self, file: str, sql: str) -> None:
        with self._archive.replacing(file) as staged:
            self.rows(
                f"""COPY (FROM ({sql}) ORDER BY started, label, attempt) TO {literal(staged.name)}
                (FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE {_GROUP_ROWS},
                USE_TMP_FILE false)"""
            )


def archived_rows(archive: Archive, label: str) -> list[JobRow]:
    """The newest first."""
    with contextlib.closing(ArchiveTables(archive, {})) as tables:
        tables.join([])
        sql = (
            f"SELECT {ROW_COLUMNS} FROM stored WHERE label = {literal(label)} ORDER BY started DESC"
        )
        return list(map(row_from_stored, tables.rows(sql)))


def _all_but(file: str, gone: list[_Filed]) -> str:
    places = ", ".join(str(each.place) for each in gone)
    return f"""SELECT * EXCLUDE (filename, file_row_number) FROM {parquet([file], True)}
        WHERE file_row_number NOT IN (SELECT unnest([{places}]::BIGINT[]))"""


def _without(rows: Sequence[JobRow], filed: list[_Filed]) -> list[JobRow]:
    known = grouped((each.row for each in filed), lambda row: row.label)
    return [row for row in rows if not any(is_same(old, row) for old in known.get(row.label, ()))]


def _same_as(rows: Sequence[JobRow], filed: list[_Filed]) -> list[_Filed]:
    known = grouped(rows, lambda row: row.label)
    return [f for f in filed if any(is_same(f.row, row) for row in known.get(f.row.label, ()))]
