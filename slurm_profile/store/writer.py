"""Write one recording, on the spool if it has room and else in memory."""

import contextlib
import os
import sqlite3
from collections.abc import Sequence
from typing import Any

from slurm_profile.store.format import (
    APPLICATION_ID,
    FORMAT_VERSION,
    LEVELS,
    SAMPLE_COLUMNS,
    TABLES,
    Usage,
    schema,
)
from slurm_profile.text import storable

# Past this, neighbouring samples merge until about half as many are left.
MAX_SAMPLES = 4096

_INSERT_SAMPLE = f"INSERT INTO samples VALUES ({', '.join('?' * len(SAMPLE_COLUMNS))})"
_MERGED = ", ".join(f"{'max' if name in LEVELS else 'sum'}({name})" for name in Usage._fields)


class Writer:
    """The only writer of its file. Changes wait in Python until `commit`, so none is lost."""

    def __init__(self, path: str | None) -> None:
        self._path = path
        self._file: int | None = None
        self._tables: dict[str, Sequence[tuple[Any, ...]]] = {}
        self._new_samples: list[tuple[Any, ...]] = []
        self._samples = 0
        self._width_s = 0.0
        try:
            self.database = self._create(path or ":memory:")
            if path:
                # Kept open: closing any descriptor of the file would drop SQLite's lock.
                self._file = os.open(path, os.O_RDONLY)
        except (sqlite3.Error, OSError):
            self._leave_spool()
            self.database = self._create(":memory:")

    def replace(self, row_type: type[Any], rows: Sequence[tuple[Any, ...]]) -> None:
        """Make `rows` the whole of their table."""
        self._tables[TABLES[row_type]] = rows

    def add_sample(self, t_s: float, dt_s: float, usage: Usage) -> None:
        self._new_samples.append((t_s, dt_s, *usage))

    def commit(self) -> None:
        try:
            self._write()
        except sqlite3.Error:
            if self._path is None:
                raise
            memory = sqlite3.connect(":memory:")
            self.database.backup(memory)
            self.database.close()
            self.database = memory
            self._leave_spool()
            self._write()

    def snapshot(self) -> bytes:
        """The whole recording as a file's bytes."""
        self.commit()
        if self._file is None:
            return self.database.serialize()
        return os.pread(self._file, os.fstat(self._file).st_size, 0)

    def close(self, published: bool) -> None:
        """An unpublished recording stays on the spool, for a later command to publish."""
        if published:
            self._leave_spool()
        self.database.close()
        if self._file is not None:
            os.close(self._file)

    @staticmethod
    def _create(path: str) -> sqlite3.Connection:
        database = sqlite3.connect(path)
        # The lock, held for life, tells other commands that the recorder is alive. The journal
        # guards against a killed recorder; the published copy guards against a dead node.
        database.executescript(
            f"""PRAGMA page_size = 1024; PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY;
            PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF;
            BEGIN; PRAGMA application_id = {APPLICATION_ID};
            PRAGMA user_version = {FORMAT_VERSION}; {schema()} COMMIT;"""
        )
        return database

    def _leave_spool(self) -> None:
        if self._path:
            for path in (self._path, self._path + "-journal"):
                with contextlib.suppress(OSError):
                    os.unlink(path)
        if self._file is not None:
            os.close(self._file)
        self._path = self._file = None

    def _write(self) -> None:
        with self.database as database:
            for table, rows in self._tables.items():
                database.execute(f"DELETE FROM {table}")
                for row in rows:
                    values = [storable(v) if isinstance(v, str) else v for v in row]
                    marks = ", ".join("?" * len(values))
                    database.execute(f"INSERT INTO {table} VALUES ({marks})", values)
            database.executemany(_INSERT_SAMPLE, self._new_samples)
            samples = self._samples + len(self._new_samples)
            if samples > MAX_SAMPLES:
                samples = self._thin(self._new_samples[-1][0])
        self._samples = samples
        self._tables.clear()
        self._new_samples.clear()

    def _thin(self, elapsed_s: float) -> int:
        """Merge samples into spans of one width: amounts add up, and levels keep their peak."""
        # Widths double, so that a span already merged never straddles two new ones.
        self._width_s = self._width_s or 1 / 64
        while elapsed_s / self._width_s > MAX_SAMPLES * 0.75:
            self._width_s *= 2
        run = self.database.execute
        run(
            f"CREATE TEMP TABLE merged AS SELECT max(t_s) AS t_s, sum(dt_s), {_MERGED} "
            f"FROM samples GROUP BY CAST(t_s / {self._width_s} AS INTEGER)"
        )
        run("DELETE FROM samples")
        left = run("INSERT INTO samples SELECT * FROM merged ORDER BY t_s").rowcount
        run("DROP TABLE merged")
        return left
