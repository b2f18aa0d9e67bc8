"""A cache of the archive's days in DuckDB's own format, for a process that asks many questions.

It has the same rows as the days' files, and answers about twice as fast. It takes 4 s for each
million jobs to make, so only the portal has one.
"""

import contextlib
import os
from collections.abc import Callable

from slurm_profile.errors import ProfjobError
from slurm_profile.model.formula import literal
from slurm_profile.query.tables.columns import parquet
from slurm_profile.query.tables.database import Tables, TemporaryFolder
from slurm_profile.system.files import remove

# Today's file keeps changing. Once more days than these differ from the copy, it is made anew.
_MOST_CHANGED = 4
# Each day's file, with what tells whether it has been replaced.
_Stamps = dict[str, tuple[int, int] | None]


class ArchiveCopy:
    """Only one thread may use it. A copy is never changed, so tables that read it stay whole."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._folder = TemporaryFolder()
        self._count = 0
        self._stamps: _Stamps = {}
        self._has_failed = False

    def parts(self, tables: Tables, files: list[str]) -> list[str]:
        """Queries for `tables` that together give the jobs of these files."""
        stamps = {file: _stamp(file) for file in files}
        if len(self._changed(stamps)) > _MOST_CHANGED and not self._has_failed:
            self._make(stamps)
        parts = []
        if changed := self._changed(stamps):
            parts.append(parquet(changed))
        if self._stamps:
            tables.rows(f"ATTACH {literal(self._path)} AS copied (READ_ONLY)")
            outdated = [
                f"day <> {day}"
                for day, (file, stamp) in enumerate(self._stamps.items())
                if stamps.get(file) != stamp
            ]
            where = " AND ".join(outdated) or "true"
            parts.append(f"SELECT * EXCLUDE (day) FROM copied.jobs WHERE {where}")
        return parts

    @property
    def _path(self) -> str:
        return os.path.join(self._folder.path, f"{self._count}.duckdb")

    def _changed(self, stamps: _Stamps) -> list[str]:
        return [file for file, stamp in stamps.items() if self._stamps.get(file) != stamp]

    def _make(self, stamps: _Stamps) -> None:
        remove(self._path)
        self._stamps = {}
        self._count += 1
        try:
            with contextlib.closing(Tables({})) as tables:
                tables.rows(
                    f"""ATTACH {literal(self._path)} AS copied; CREATE TABLE copied.jobs AS
                    SELECT * EXCLUDE (recordings)
                    FROM {parquet(list(stamps), "file_index AS day")}; DETACH copied"""
                )
            self._stamps = stamps
        except ProfjobError as error:
            self._has_failed = True
            remove(self._path, f"{self._path}.wal")
            self._warn(f"answers will be slower, with no copy in {self._folder.path}: {error}")


def _stamp(file: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        info = os.stat(file)
        return info.st_ino, info.st_mtime_ns
    return None
