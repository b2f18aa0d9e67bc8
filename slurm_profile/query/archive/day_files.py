"""The archive's Parquet files, one by one: write them, find the damaged, and mend those.

Once its recordings are gone, a job may be nowhere but in its day's file. So each day has a spare
copy, which is written second.
"""

import contextlib
import errno
import os
import shutil
from typing import Any, NamedTuple

from slurm_profile.errors import ProfjobError
from slurm_profile.query.tables.columns import literal, parquet
from slurm_profile.store import checksum
from slurm_profile.store.archive import Archive, day_of_file, spare_of

# To read one job DuckDB reads its whole group, but each group slows a pass over all.
_GROUP_ROWS = 61_440
# A quick check sees whether each file is cut off, and reads this much of the newest in full.
_QUICK_BYTES = 16 << 20


class DamagedDay(NamedTuple):
    file: str
    has_spare: bool


class DayFiles:
    """`database` is a connection to DuckDB. What changes a file needs `Archive.writing`."""

    def __init__(self, archive: Archive, database: Any) -> None:
        self._archive, self._database = archive, database

    def write(self, file: str, sql: str) -> None:
        import duckdb

        with self._archive.replacing(file) as staged:
            try:
                self._database.execute(
                    f"""COPY (FROM ({sql}) ORDER BY started, label, attempt)
                    TO {literal(staged.name)} (FORMAT parquet, COMPRESSION zstd,
                    ROW_GROUP_SIZE {_GROUP_ROWS}, USE_TMP_FILE false,
                    KV_METADATA {{{checksum.KEY}: '{checksum.BLANK}'}})"""
                )
            except duckdb.Error as error:
                why = str(error).partition("\n")[0].rpartition(": ")[2]
                raise ProfjobError(f"cannot write {file}: {why}") from error
            checksum.seal(staged.name)
        if file != self._archive.running_file:
            self._copy(file, spare_of(file))

    def is_sound(self, file: str) -> bool:
        return os.path.exists(file) and not self.damaged([file], thorough=True)

    def damaged(self, files: list[str], thorough: bool = False) -> list[str]:
        """Those among the files, which are in the order of their days."""
        found, without_checksum, read_bytes = [], [], 0
        for file in reversed(files):
            try:
                read_bytes += os.path.getsize(file)
                in_full = thorough or read_bytes <= _QUICK_BYTES
                if checksum.checksum_of(file, in_full) is None and in_full:
                    without_checksum.append(file)
            except checksum.Damaged:
                found.append(file)
            except OSError as error:
                if error.errno != errno.EIO:
                    raise
                found.append(file)
        if without_checksum and not self._can_be_read(without_checksum):
            found += [file for file in without_checksum if not self._can_be_read([file])]
        return sorted(found)

    def damaged_days(self, files: list[str], thorough: bool = False) -> list[DamagedDay]:
        damaged = self.damaged(files, thorough)
        return [DamagedDay(file, self.is_sound(spare_of(file))) for file in damaged]

    def mend(self, file: str, thorough: bool) -> DamagedDay | None:
        """Leave the day with two sound copies. If neither is sound, it is set aside.

        Returns what was wrong with the day's own file.
        """
        spare = spare_of(file)
        if not thorough and self.is_like_spare(file):
            return None
        if not self.is_sound(file):
            if self.is_sound(spare):
                self._copy(spare, file)
                return DamagedDay(file, has_spare=True)
            self._archive.set_aside(day_of_file(file))
            return DamagedDay(file, has_spare=False)
        if _checksum(file) is None:
            self.write(file, f"FROM {parquet([file])}")
        elif not self.spare_is_current(file):
            self._copy(file, spare)
        return None

    def is_like_spare(self, file: str) -> bool:
        """By the checksums that the two state, which is quick."""
        stated = _checksum(file)
        return stated is not None and stated == _checksum(spare_of(file))

    def spare_is_current(self, file: str) -> bool:
        """A file without a checksum is from before there were spare copies, and needs none."""
        if _checksum(file) is None:
            return True
        return self.is_like_spare(file) and self.is_sound(spare_of(file))

    def _copy(self, source: str, target: str) -> None:
        with open(source, "rb") as file, self._archive.replacing(target) as staged:
            shutil.copyfileobj(file, staged)

    def _can_be_read(self, files: list[str]) -> bool:
        import duckdb

        with contextlib.closing(self._database.cursor()) as cursor:
            try:
                cursor.execute(f"SELECT max(hash(COLUMNS(*))) FROM {parquet(files)}").fetchall()
            except (duckdb.OutOfMemoryException, duckdb.InterruptException):
                raise
            except (duckdb.Error, UnicodeDecodeError):
                return False
        return True


def _checksum(file: str) -> bytes | None:
    try:
        return checksum.checksum_of(file)
    except (OSError, checksum.Damaged):
        return None
