"""The archive's days in one DuckDB file, for a process that asks many questions.

It answers about twice as fast as the days' own files, and takes 4 s a million jobs to make.
"""

import contextlib
import os
from collections.abc import Callable

from slurm_profile.errors import ProfjobError
from slurm_profile.query.tables.columns import literal, parquet
from slurm_profile.query.tables.database import DuckTables, TemporaryFolder
from slurm_profile.system.files import remove

# Today's file keeps changing. Once more than these differ from the copy, it is made anew.
_MOST_CHANGED = 4


class ArchiveCopy:
    """It is for one thread. A copy never changes, so tables that have it open stay whole."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn, self._folder, self._count = warn, TemporaryFolder(), 0
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self._has_failed = False

    def parts(self, tables: DuckTables, files: list[str]) -> list[str]:
        """Queries that together give the jobs of these files, in those tables."""
        stamps = {file: _stamp(file) for file in files}
        if sum(self._stamps.get(file) != stamp for file, stamp in stamps.items()) > _MOST_CHANGED:
            self._make(stamps)
        changed = [file for file, stamp in stamps.items() if self._stamps.get(file) != stamp]
        parts = [f"FROM {parquet(changed)}"] * bool(changed)
        if self._stamps:
            tables.rows(f"ATTACH {literal(self._path)} AS copied (READ_ONLY)")
            old = (
                n for n, (file, was) in enumerate(self._stamps.items()) if stamps.get(file) != was
            )
            where = " AND ".join(f"day <> {place}" for place in old) or "true"
            parts.append(f"SELECT * EXCLUDE (day) FROM copied.jobs WHERE {where}")
        return parts

    @property
    def _path(self) -> str:
        return os.path.join(self._folder.path, f"{self._count}.duckdb")

    def _make(self, stamps: dict[str, tuple[int, int] | None]) -> None:
        if self._has_failed:
            return
        remove(self._path)
        self._stamps, self._count = {}, self._count + 1
        try:
            with contextlib.closing(DuckTables({})) as tables:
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
