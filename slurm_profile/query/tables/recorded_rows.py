"""The rows of recorded jobs. A job's folder is read once, and again only when it has changed."""

from collections.abc import Callable
from typing import Any, NamedTuple

from slurm_profile.errors import cause
from slurm_profile.model.formula import literal
from slurm_profile.model.row import JobRow, Judge
from slurm_profile.query.changes import UNSETTLED
from slurm_profile.query.jobs.cache import Progress, no_progress
from slurm_profile.query.jobs.index import JobIndex, ask_index, owner_of
from slurm_profile.query.jobs.outcomes import SlurmAnswers, ask_about_folders
from slurm_profile.query.tables import row_cache
from slurm_profile.query.tables.columns import NO_JOBS, select_columns, select_rows, whole_parquet
from slurm_profile.query.tables.database import Tables
from slurm_profile.query.tables.job_rows import folder_rows
from slurm_profile.store import layout
from slurm_profile.store.user_folders import UserFolder
from slurm_profile.system.parallel import in_parallel

TABLE = "recorded_jobs"
_CACHE_NAME = "recordings"
# Which of a user's job folders are wanted, each with its stamp. The newest come first.
Question = Callable[[JobIndex], dict[str, int]]

# The cache is saved this often, so that a first reading of a large store can be interrupted.
_FOLDERS_AT_A_TIME = 5000
# Writing so many cached rows again takes as long as reading one job's folder.
_ROWS_PER_FOLDER = 200
_FOLDER_COLUMNS = {"owner": "VARCHAR", "folder": "VARCHAR", "stamp": "BIGINT"}


class _Folder(NamedTuple):
    """A job's folder. `key` is its path within `recordings/`."""

    owner: str
    key: str
    stamp: int


class _Read(NamedTuple):
    rows: list[JobRow]
    problems: list[str]


class RecordedRows:
    """Fills `TABLE`. The cache and the indexes are kept in `store`, the reader's own."""

    def __init__(
        self,
        tables: Tables,
        store: str,
        skip: Callable[[str], None],
        judge: Judge | None = None,
        progress: Progress = no_progress,
    ) -> None:
        self._tables = tables
        self._store = store
        self._skip = skip
        self._judge = judge
        self._progress = progress
        self._cache_path = row_cache.cache_path(store, _CACHE_NAME)
        self._cache = row_cache.opened(tables, self._cache_path)
        self._user_folders: dict[str, list[UserFolder]] = {}
        self._wanted: list[_Folder] = []
        self._answers: SlurmAnswers = {}
        self._whole_owners: list[str] = []

    def want(
        self,
        user_folders: list[UserFolder],
        question: Question | None,
        ask_slurm: bool = False,
    ) -> None:
        """Choose among the jobs of one user. Without a `question`, all are wanted.

        With `ask_slurm`, Slurm is asked about the jobs whose end it has not confirmed yet.
        """
        owner = owner_of(user_folders)
        try:
            stamps = ask_index(
                user_folders, self._store, self._progress, question or JobIndex.changed_since
            )
        except OSError as error:
            self._skip(f"{error.filename} can't be read ({cause(error)})")
            return
        if ask_slurm:
            answers = ask_about_folders(user_folders, list(stamps))
            self._answers |= answers
            stamps |= {key: UNSETTLED for key in stamps if layout.job_id_of(key) in answers}
        if question is None:
            self._whole_owners.append(owner)
        self._user_folders[owner] = user_folders
        self._wanted += [_Folder(owner, key, stamp) for key, stamp in stamps.items()]

    def fill(self) -> None:
        """Make the table of the wanted jobs. One that lies in two places has a row for each."""
        tables = self._tables
        tables.rows(f"CREATE TABLE wanted AS {select_columns(_FOLDER_COLUMNS, self._wanted)}")
        tables.rows(
            f"CREATE TABLE {TABLE} AS SELECT *, ''::VARCHAR AS judged FROM ({NO_JOBS}), wanted"
        )
        cached_count, removed_count = self._take_cached()
        cached = set(tables.rows(f"SELECT DISTINCT owner, folder FROM {TABLE}"))
        unread = [each for each in self._wanted if (each.owner, each.key) not in cached]
        shown = self._progress([each.key for each in unread], "Reading recordings")
        read = in_parallel(self._read, unread)
        batch: list[tuple[_Folder, JobRow]] = []
        for count, (folder, found, _) in enumerate(zip(unread, read, shown, strict=True), 1):
            for problem in found.problems:
                self._skip(problem)
            if found.problems or any(row.running for row in found.rows):
                folder = folder._replace(stamp=UNSETTLED)
            batch += [(folder, row) for row in found.rows]
            if count % _FOLDERS_AT_A_TIME == 0:
                self._insert(batch)
                self._save()
                batch = []
        self._insert(batch)
        new_count = sum(folder.stamp != UNSETTLED for folder, _ in batch)
        if removed_count or new_count * _ROWS_PER_FOLDER > cached_count:
            self._save()
        row_cache.clear_up(self._store, _CACHE_NAME, [self._cache_path])

    def _take_cached(self) -> tuple[int, int]:
        """Return how many rows the cache has, and how many of those are of removed jobs."""
        if not (self._user_folders and self._cache):
            return 0, 0
        cache = whole_parquet([self._cache])
        judged = f"judged = {literal(self._judge.stamp)}" if self._judge else "true"
        self._tables.rows(
            f"""INSERT INTO {TABLE} BY NAME
            FROM {cache} SEMI JOIN wanted USING (owner, folder, stamp) WHERE {judged}"""
        )
        counts = f"SELECT count(*), count(*) FILTER ({self._is_removed}) FROM {cache}"
        ((cached_count, removed_count),) = self._tables.rows(counts)
        return cached_count, removed_count

    @property
    def _is_removed(self) -> str:
        """The condition that a cached row's folder is gone."""
        if not self._whole_owners:
            return "false"
        owners = ", ".join(map(literal, self._whole_owners))
        return (
            f"(owner IN ({owners}) AND (owner, folder) NOT IN (SELECT owner, folder FROM wanted))"
        )

    def _insert(self, batch: list[tuple[_Folder, JobRow]]) -> None:
        if not batch:
            return
        further: dict[str, list[Any]] = {
            "owner": [folder.owner for folder, _ in batch],
            "folder": [folder.key for folder, _ in batch],
            "stamp": [folder.stamp for folder, _ in batch],
        }
        rows = select_rows([row for _, row in batch], further)
        judged = literal(self._judge.stamp if self._judge else "")
        self._tables.rows(f"INSERT INTO {TABLE} BY NAME SELECT *, {judged} AS judged FROM ({rows})")

    def _save(self) -> None:
        sql = f"FROM {TABLE} WHERE stamp != {UNSETTLED}"
        if self._cache:
            others = f"{whole_parquet([self._cache])} ANTI JOIN {TABLE} USING (owner, folder)"
            sql += f" UNION ALL BY NAME FROM (FROM {others}) WHERE NOT {self._is_removed}"
        row_cache.save(self._tables, sql, self._cache_path)

    def _read(self, folder: _Folder) -> _Read:
        user_folders = self._user_folders[folder.owner]
        return _Read(*folder_rows(user_folders, folder.key, self._judge, self._answers))
