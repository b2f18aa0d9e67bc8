"""The archive's Parquet files, one by one: write them, find the damaged, and mend those.

Once its recordings are gone, a job may be nowhere but in its day's file. So each day has a spare
copy, which is written second.
"""

import contextlib
import errno
import os
import shutil
from typing import NamedTuple

from slurm_profile.query.tables.columns import parquet
from slurm_profile.query.tables.database import Tables
from slurm_profile.store import checksum
from slurm_profile.store.archive import Archive, day_of_file, spare_of

# A quick check sees whether each file is cut off, and reads this much of the newest in full.
_QUICK_BYTES = 16 << 20


class DamagedDay(NamedTuple):
    file: str
    has_spare: bool


class DayFiles:
    """A method that changes a file must be called within `Archive.writing`."""

    def __init__(self, archive: Archive, tables: Tables) -> None:
        self._archive = archive
        self._tables = tables

    def write(self, file: str, sql: str) -> None:
        """Replace a day's file with a query's rows, and then its spare copy."""
        with self._archive.replacing(file) as staged:
            self._tables.write(f"FROM ({sql}) ORDER BY started, label, attempt", staged.name)
        if file != self._archive.running_file:
            self._copy(file, spare_of(file))

    def is_sound(self, file: str) -> bool:
        return os.path.exists(file) and not self.damaged([file], thorough=True)

    def damaged(self, files: list[str], thorough: bool = False) -> list[str]:
        """The damaged ones among these files, which must be in the order of their days."""
        found = []
        without_checksum = []
        read_bytes = 0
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
        """Whether a file and its spare copy state the same checksum. Neither is read in full."""
        stated = _checksum(file)
        return stated is not None and stated == _checksum(spare_of(file))

    def spare_is_current(self, file: str) -> bool:
        """Whether the spare copy is sound and the same. Release 0.1.0's files need none."""
        if _checksum(file) is None:
            return True
        return self.is_like_spare(file) and self.is_sound(spare_of(file))

    def _copy(self, source: str, target: str) -> None:
        with open(source, "rb") as file, self._archive.replacing(target) as staged:
            shutil.copyfileobj(file, staged)

    def _can_be_read(self, files: list[str]) -> bool:
        duckdb = self._tables.duckdb
        with contextlib.closing(self._tables.database.cursor()) as cursor:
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
