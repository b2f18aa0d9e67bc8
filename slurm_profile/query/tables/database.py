"""A DuckDB database in memory, in which questions about many jobs are answered."""

import contextlib
import copy
import errno
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple, Self

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.model.choice import Choice
from slurm_profile.model.formula import literal
from slurm_profile.model.row import JobRow
from slurm_profile.query.tables.choosing import PUBLIC_COLUMNS, chosen
from slurm_profile.query.tables.columns import FINDING, NO_JOBS, names, select_rows
from slurm_profile.settings.loading import Prices
from slurm_profile.store import checksum
from slurm_profile.text.words import storable

# A table with a row for each finding, which also has the columns of its job.
FINDINGS = "(SELECT * EXCLUDE (findings), unnest(findings, recursive := true) FROM stored)"
# A login node is shared. Past this much memory, DuckDB works on disk.
_MOST_THREADS = 8
_MEMORY = "1200MB"
_ROWS_AT_A_TIME = 10_000
# To read one job DuckDB reads its whole group, but each further group slows a pass over all.
_GROUP_ROWS = 61_440
_JOB_OF_A_FINDING = """label AS job, cluster, attempt, "user", account, name, program, partition,
    started AS start_time, start_date"""
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EACCES, errno.EROFS)
_UNREADABLE = "the jobs could not be read: "


class NoDuckDB(ProfjobError):
    """DuckDB is missing, or does not load on this computer."""


class Answer(NamedTuple):
    columns: list[str]
    rows: Iterator[Sequence[Any]]


class TemporaryFolder:
    """A folder that is removed when the last reference to it goes."""

    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(prefix="profjob-")
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def load_duckdb() -> ModuleType:
    try:
        import duckdb
        import orjson  # noqa: F401 - it hands rows to DuckDB
    except ImportError as error:
        raise NoDuckDB(
            f"this needs DuckDB, which can't be loaded here ({cause(error)})\n"
            "Install it with: pip install duckdb orjson. Recording and `show` work without it."
        ) from error
    return duckdb


class Tables:
    """The database. `source.py` gives it the view `stored`, which has a row for each job.

    That view reads the Parquet `files`. A user's own SQL may read no others.
    DuckDB takes about a millisecond to plan each subquery with all columns, so keep those few.
    """

    def __init__(self, prices: Mapping[str, Prices]) -> None:
        self.duckdb = load_duckdb()
        self.prices = prices
        self.files: list[str] = []
        self._jobs_sql = NO_JOBS
        # About when the latest jobs ran, if there may be very many.
        self.newest_time: float | None = None
        self.scratch = TemporaryFolder()
        self.database = self.duckdb.connect(
            config={
                "threads": min(len(os.sched_getaffinity(0)), _MOST_THREADS),
                "memory_limit": _MEMORY,
                "temp_directory": self.scratch.path,
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "enable_external_file_cache": False,
            }
        )
        self.rows("SET enable_progress_bar = false")

    def close(self) -> None:
        self.database.close()

    def rows(self, sql: str) -> list[Any]:
        with self._explained(_UNREADABLE):
            return list(self.database.execute(sql).fetchall())

    def stream(self, sql: str) -> Iterator[Sequence[Any]]:
        with self._explained(_UNREADABLE):
            return self._fetched(self.database.execute(sql))

    def chosen(self, choice: Choice, on_slurm: bool = True) -> str:
        return chosen(choice, self.prices, on_slurm)

    def load(self, table: str, rows: Sequence[JobRow]) -> None:
        """Make a table of these rows, in the place of any that has its name."""
        self.rows(f"CREATE OR REPLACE TABLE {table} AS {select_rows(rows[:_ROWS_AT_A_TIME])}")
        for start in range(_ROWS_AT_A_TIME, len(rows), _ROWS_AT_A_TIME):
            self.rows(f"INSERT INTO {table} {select_rows(rows[start : start + _ROWS_AT_A_TIME])}")

    def write(self, sql: str, path: str) -> None:
        """Write a query's rows to a Parquet file, with a checksum. Raises OSError."""
        try:
            self.database.execute(
                f"""COPY ({sql}) TO {literal(path)} (FORMAT parquet, COMPRESSION zstd,
                ROW_GROUP_SIZE {_GROUP_ROWS}, USE_TMP_FILE false,
                KV_METADATA {{{checksum.KEY}: '{checksum.BLANK}'}})"""
            )
        except self.duckdb.Error as error:
            said = str(error).partition("\n")[0]
            usual = [os.strerror(code) for code in _WRITE_ERRORS if os.strerror(code) in said]
            raise OSError(usual[0] if usual else said) from error
        checksum.seal(path)

    def set_jobs(self, parts: Sequence[str]) -> None:
        """Make the view `stored` of queries that together give each job once."""
        self._jobs_sql = " UNION ALL BY NAME ".join(parts)
        self.rows(f"CREATE OR REPLACE VIEW stored AS {self._jobs_sql}")

    def leave_out(self, condition: str) -> None:
        """Hide the jobs that meet the condition from all later questions."""
        self.set_jobs([f"FROM ({self._jobs_sql}) WHERE ({condition}) IS NOT TRUE"])

    def only(self, condition: str) -> Self:
        """A connection for another thread, which sees only the jobs that meet the condition."""
        part = copy.copy(self)
        part.database = self.database.cursor()
        part.rows(f"CREATE TEMP VIEW stored AS FROM memory.main.stored WHERE {condition}")
        return part

    def ask(self, sql: str) -> Answer:
        """Answer a user's own SQL, over the tables `jobs` and `findings`.

        It locks the database, so no other question may follow.
        """
        everything = self.chosen(Choice(), on_slurm=False)
        self.rows(f"CREATE VIEW jobs AS SELECT {PUBLIC_COLUMNS} FROM {everything}")
        columns = f"{_JOB_OF_A_FINDING}, {names(FINDING)}"
        self.rows(f"CREATE VIEW findings AS SELECT {columns} FROM {FINDINGS}")
        self.rows(f"SET allowed_paths = [{', '.join(map(literal, self.files))}]")
        self.rows("SET enable_external_access = false; SET lock_configuration = true")
        with self._explained(""):
            return self._answer(storable(sql))

    def _answer(self, sql: str) -> Answer:
        kinds = [each.type for each in self.database.extract_statements(sql)]
        if kinds != [self.duckdb.StatementType.SELECT]:
            raise ProfjobError("`query` only reads: it takes one SELECT statement")
        found = self.database.sql(sql)
        if not any("ZONE" in str(kind) for kind in found.types):
            return Answer(list(found.columns), self._fetched(self.database.execute(sql)))
        # Python would need another library for a time with its zone, so that comes as text.
        cells = [
            f"#{place}::VARCHAR" if "ZONE" in str(kind) else f"#{place}"
            for place, kind in enumerate(found.types, 1)
        ]
        return Answer(list(found.columns), iter(found.project(", ".join(cells)).fetchall()))

    def _fetched(self, found: Any) -> Iterator[Sequence[Any]]:
        with self._explained(""):
            while rows := found.fetchmany(_ROWS_AT_A_TIME):
                yield from rows

    @contextlib.contextmanager
    def _explained(self, preface: str) -> Iterator[None]:
        """Turn DuckDB's errors into ours. Without a `preface`, all of its message is kept."""
        try:
            yield
        except self.duckdb.Error as error:
            message = str(error).strip().replace("\n\n", "\n")
            if preface:
                message = preface + message.partition("\n")[0]
            raise ProfjobError(message) from error
        except RuntimeError as error:
            if "interrupted" in str(error):
                raise KeyboardInterrupt from None
            raise
