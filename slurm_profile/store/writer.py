"""Write one recording, on the spool if it has room and else in memory."""

import functools
import os
import sqlite3
from collections.abc import Sequence
from typing import Any

from slurm_profile.model.usage import LABELLED, UNLABELLED, LabelledUse, MetricTable, Usage
from slurm_profile.store.format import (
    APPLICATION_ID,
    FORMAT_VERSION,
    MADE_LATER,
    TABLES,
    create_table,
    merged,
    schema,
    spans,
)
from slurm_profile.store.images import to_bytes
from slurm_profile.store.layout import remove_database
from slurm_profile.text.words import storable

# Past this, neighbouring samples merge until about half as many are left.
MAX_SAMPLES = 4096
MAX_SAMPLES_PER_LABEL = 1024


class Writer:
    """The only writer of its file. Changes wait in Python until `commit`, so none is lost."""

    def __init__(self, path: str | None) -> None:
        self._path = path
        self._file: int | None = None
        self._tables: dict[type[Any], list[tuple[Any, ...]]] = {}
        self._written: dict[type[Any], list[tuple[Any, ...]]] = {}
        self._samples = _Series(UNLABELLED, MAX_SAMPLES)
        self._labelled = {t.row: _Series(t, MAX_SAMPLES_PER_LABEL) for t in LABELLED.values()}
        self._series = [self._samples, *self._labelled.values()]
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
        self._tables[row_type] = list(rows)

    def add_sample(self, t_s: float, dt_s: float, usage: Usage) -> None:
        self._samples.new.append((t_s, dt_s, *usage))

    def add_labelled_sample(self, use: LabelledUse) -> None:
        series = self._labelled[type(use)]
        series.new.append(use)
        series.values.add(use[0])

    def drop_samples(self, table: MetricTable, value: object) -> None:
        """Delete the samples of one card, rank or mount."""
        self._labelled[table.row].dropped.append((value,))

    def commit(self) -> None:
        try:
            if self._tables or any(series.new for series in self._series):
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
            return to_bytes(self.database)
        return os.pread(self._file, os.fstat(self._file).st_size, 0)

    def close(self, published: bool) -> None:
        """Close the database. Unless `published`, it stays on the spool for a later command."""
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
            remove_database(self._path)
        if self._file is not None:
            os.close(self._file)
        self._path = self._file = None

    def _write(self) -> None:
        with self.database as database:
            for row_type, rows in self._tables.items():
                if rows != (old := self._written.get(row_type, [])):
                    _rewrite(database, row_type, old, rows)
            counts = [series.write(database) for series in self._series]
        for series, count in zip(self._series, counts, strict=True):
            series.count = count
            series.new = []
            series.dropped = []
        self._written |= self._tables
        self._tables.clear()


def _rewrite(
    database: sqlite3.Connection,
    row_type: type[Any],
    old: list[tuple[Any, ...]],
    new: list[tuple[Any, ...]],
) -> None:
    """Write only the rows that differ. A row's id is its place in the list."""
    if row_type in MADE_LATER and not old:
        database.execute(create_table(TABLES[row_type], row_type))
    if len(new) < len(old):
        database.execute(f"DELETE FROM {TABLES[row_type]} WHERE rowid > ?", [len(new)])
    changed = [
        [index, *[storable(value) if type(value) is str else value for value in row]]
        for index, row in enumerate(new, 1)
        if index > len(old) or row != old[index - 1]
    ]
    database.executemany(_replacement(TABLES[row_type], row_type._fields), changed)


@functools.cache
def _replacement(table: str, names: tuple[str, ...]) -> str:
    return f"REPLACE INTO {table} (rowid, {', '.join(names)}) VALUES (?{', ?' * len(names)})"


class _Series:
    """A table of samples. It stays within `most` rows for each of the `values` of its label."""

    def __init__(self, table: MetricTable, most: int) -> None:
        self.new: list[tuple[Any, ...]] = []
        self.count = 0
        self.values: set[object] = set()
        self.dropped: list[tuple[object]] = []
        self._table = table
        self._most = most
        self._width_s = 1 / 64

    def write(self, database: sqlite3.Connection) -> int:
        """Insert the new rows, and return how many the table then has."""
        if self.new and not self.count and self._table.row in MADE_LATER:
            database.execute(create_table(self._table.samples, self._table.row))
        if self.new:
            marks = ", ".join("?" * len(self.new[0]))
            database.executemany(f"INSERT INTO {self._table.samples} VALUES ({marks})", self.new)
        if self.dropped and self.values:
            where = f"{self._table.samples} WHERE {self._table.sample_columns[0]} = ?"
            database.executemany(f"DELETE FROM {where}", self.dropped)
        count = self.count + len(self.new)
        return self._thin(database) if count > self._most * max(len(self.values), 1) else count

    def _thin(self, database: sqlite3.Connection) -> int:
        """Merge samples into spans of one width."""
        run, table = database.execute, self._table.samples
        (elapsed_s,) = run(f"SELECT coalesce(max(t_s), 0) FROM {table}").fetchone()
        # Widths double, so that a span already merged never straddles two new ones.
        while elapsed_s / self._width_s > self._most * 0.75:
            self._width_s *= 2
        columns = ", ".join(f"{merged(self._table, n)} AS {n}" for n in self._table.sample_columns)
        groups = spans(self._table, self._width_s)
        run(f"CREATE TEMP TABLE merged AS SELECT {columns} FROM {table} GROUP BY {groups}")
        run(f"DELETE FROM {table}")
        left = run(f"INSERT INTO {table} SELECT * FROM merged ORDER BY t_s").rowcount
        run("DROP TABLE merged")
        return left
