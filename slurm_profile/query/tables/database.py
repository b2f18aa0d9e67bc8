"""A database in memory, with the table `stored`: DuckDB where it is installed, and else SQLite."""

import contextlib
import copy
import json
import math
import os
import shutil
import sqlite3
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from slurm_profile.errors import ProfjobError
from slurm_profile.model.choice import Choice
from slurm_profile.model.row import JobRow
from slurm_profile.query.tables.columns import (
    FINDING,
    PUBLIC,
    STORED,
    chosen,
    literal,
    names,
    stored_columns,
)
from slurm_profile.settings.loading import Prices
from slurm_profile.store.archive import has_duckdb
from slurm_profile.text.words import storable

# A login node is shared. Past this much memory, DuckDB works on disk.
_MOST_THREADS, _MEMORY = 8, "1200MB"
_ROWS_AT_A_TIME = 10_000
_OF_ITS_JOB = 'label AS job, cluster, attempt, "user", account, name, program, partition'
_OF_ITS_JOB += ", started AS start_time, start_date"
_ONLY_SELECT = "`query` only reads: it takes one SELECT statement"


class Answer(NamedTuple):
    columns: list[str]
    rows: Iterator[Sequence[Any]]


class Tables:
    """Jobs in a database. `findings_sql` is a table of them, with a row for each finding."""

    database: Any
    findings_sql: str
    # About when the latest jobs ran, if there may be very many.
    newest_time: float | None = None

    def __init__(self, prices: Mapping[str, Prices]) -> None:
        self.prices = prices

    def rows(self, sql: str) -> list[Any]:
        return list(self.database.execute(sql).fetchall())

    def stream(self, sql: str) -> Iterator[Sequence[Any]]:
        yield from self.database.execute(sql)

    def ordered(self, key: str, way: str) -> str:
        """With unknowns last."""
        return f"{key} IS NULL, {key} {way}"

    def chosen(self, choice: Choice, on_slurm: bool = True) -> str:
        return chosen(choice, self.prices, on_slurm)

    def leave_out(self, condition: str) -> None:
        """Make as if there were no such jobs."""
        self.rows(f"DELETE FROM stored WHERE {condition}")

    def only(self, condition: str) -> "Tables":
        """Tables that have no other jobs than these, and that another thread may use."""
        raise NotImplementedError

    def ask(self, sql: str) -> Answer:
        """A user's own question, of the tables `jobs` and `findings`. Nothing else may follow."""
        everything = self.chosen(Choice(), on_slurm=False)
        self.rows(f"CREATE VIEW jobs AS SELECT {', '.join(PUBLIC)} FROM {everything}")
        columns = f"{_OF_ITS_JOB}, {names(FINDING)}"
        self.rows(f"CREATE VIEW findings AS SELECT {columns} FROM {self.findings_sql}")
        return self._read_only(storable(sql))

    def close(self) -> None:
        self.database.close()

    def _read_only(self, sql: str) -> Answer:
        raise NotImplementedError


def tables_of(rows: Sequence[JobRow], prices: Mapping[str, Prices]) -> Tables:
    if not has_duckdb():
        return SqliteTables(rows, prices)
    tables = DuckTables(prices)
    tables.load("stored", rows)
    return tables


class TemporaryFolder:
    """A folder that goes with the last thing that uses it."""

    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(prefix="profjob-")
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class DuckTables(Tables):
    """It has no `stored` at first. A user's question may read the `files`, and no others."""

    findings_sql = "(SELECT * EXCLUDE (findings), unnest(findings, recursive := true) FROM stored)"

    def __init__(self, prices: Mapping[str, Prices]) -> None:
        import duckdb

        super().__init__(prices)
        self.files: list[str] = []
        self.error = duckdb.Error
        self._spill = TemporaryFolder()
        self.database = duckdb.connect(
            config={
                "threads": min(len(os.sched_getaffinity(0)), _MOST_THREADS),
                "memory_limit": _MEMORY,
                "temp_directory": self._spill.path,
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "enable_external_file_cache": False,
            }
        )
        self.rows("SET enable_progress_bar = false")

    def load(self, table: str, rows: Sequence[JobRow]) -> None:
        """As JSON, which needs no other library."""
        kinds: dict[str, Any] = {**STORED, "findings": [FINDING]}
        for start in range(0, len(rows) or 1, _ROWS_AT_A_TIME):
            part = rows[start : start + _ROWS_AT_A_TIME]
            findings = [[each._asdict() for each in row.findings] for row in part]
            cells = (literal(json.dumps(column)) for column in [*stored_columns(part), findings])
            columns = ", ".join(
                f"""unnest(from_json({text}, '{json.dumps([kind])}')) AS "{name}" """
                for text, (name, kind) in zip(cells, kinds.items(), strict=True)
            )
            into = f"INSERT INTO {table}" if start else f"CREATE OR REPLACE TABLE {table} AS"
            self.rows(f"{into} SELECT {columns}")

    def rows(self, sql: str) -> list[Any]:
        with self._explained("the jobs could not be read: "):
            return super().rows(sql)

    def stream(self, sql: str) -> Iterator[Sequence[Any]]:
        with self._explained("the jobs could not be read: "):
            return self._fetched(self.database.execute(sql))

    def ordered(self, key: str, way: str) -> str:
        return f"{key} {way} NULLS LAST"

    def only(self, condition: str) -> Tables:
        part = copy.copy(self)
        part.database = self.database.cursor()
        part.rows(f"CREATE TEMP VIEW stored AS FROM memory.main.stored WHERE {condition}")
        return part

    def _read_only(self, sql: str) -> Answer:
        import duckdb

        self.rows(f"SET allowed_paths = [{', '.join(map(literal, self.files))}]")
        self.rows("SET enable_external_access = false; SET lock_configuration = true")
        with self._explained(""):
            kinds = [each.type for each in self.database.extract_statements(sql)]
            if kinds != [duckdb.StatementType.SELECT]:
                raise ProfjobError(_ONLY_SELECT)
            found = self.database.sql(sql)
            columns, zoned = list(found.columns), ["ZONE" in str(kind) for kind in found.types]
            if not any(zoned):
                return Answer(columns, self._fetched(self.database.execute(sql)))
            # Python would need another library for a time with its zone.
            cells = (f"#{at}" + "::VARCHAR" * is_zoned for at, is_zoned in enumerate(zoned, 1))
            return Answer(columns, iter(found.project(", ".join(cells)).fetchall()))

    def _fetched(self, found: Any) -> Iterator[Sequence[Any]]:
        with self._explained(""):
            while rows := found.fetchmany(_ROWS_AT_A_TIME):
                yield from rows

    @contextlib.contextmanager
    def _explained(self, before: str) -> Iterator[None]:
        try:
            yield
        except self.error as error:
            said = str(error).strip().replace("\n\n", "\n")
            raise ProfjobError(before + (said.partition("\n")[0] if before else said)) from error
        except RuntimeError as error:
            if "interrupted" in str(error):
                raise KeyboardInterrupt from None
            raise


class SqliteTables(Tables):
    findings_sql = "(SELECT * FROM found JOIN stored ON stored.rowid = found.place)"

    def __init__(self, rows: Sequence[JobRow], prices: Mapping[str, Prices]) -> None:
        super().__init__(prices)
        self.database = database = _new_database()
        self._copying = threading.Lock()
        findings = [(at, *each) for at, row in enumerate(rows, 1) for each in row.findings]
        for table, kinds, cells in (
            ("stored", STORED, zip(*stored_columns(rows), strict=True)),
            ("found", {"place": "BIGINT"} | FINDING, findings),
        ):
            columns = ", ".join(f'"{name}" {kind}' for name, kind in kinds.items())
            database.execute(f"CREATE TABLE {table} ({columns})")
            marks = ", ".join("?" * len(kinds))
            database.executemany(f"INSERT INTO {table} VALUES ({marks})", cells)
        database.commit()

    def only(self, condition: str) -> Tables:
        part = copy.copy(self)
        part.database = _new_database()
        with self._copying:
            self.database.backup(part.database)
        part.leave_out(f"NOT coalesce({condition}, 0)")
        return part

    def _read_only(self, sql: str) -> Answer:
        reading = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ}
        reading |= {sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
        self.database.set_authorizer(lambda action, *_: int(action not in reading))
        self.database.set_progress_handler(lambda: None, 100_000)  # So that Ctrl-C is heard.
        try:
            cursor = self.database.execute(sql)
            if cursor.description is None:
                raise ProfjobError(_ONLY_SELECT)
            return Answer([column[0] for column in cursor.description], iter(cursor.fetchall()))
        except sqlite3.Error as error:
            if str(error) == "interrupted":
                raise KeyboardInterrupt from None
            refused = any(words in str(error) for words in ("authoriz", "one statement", "modify"))
            raise ProfjobError(_ONLY_SELECT if refused else str(error)) from error


def _new_database() -> sqlite3.Connection:
    database = sqlite3.connect(":memory:", check_same_thread=False)
    database.execute("PRAGMA temp_store = MEMORY")
    database.create_function("floor", 1, lambda x: x and math.floor(x))
    return database
