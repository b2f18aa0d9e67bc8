"""The one source of rows: every question about many jobs gets its tables here.

The rows come from the site's archive, from recordings and from imports. They stay in DuckDB, and
only a job that several of those know is merged in Python.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.choice import Choice
from slurm_profile.model.formula import literal
from slurm_profile.model.row import JobRow, Judge, row_of
from slurm_profile.query.archive.copy import ArchiveCopy
from slurm_profile.query.archive.day_files import DamagedDay
from slurm_profile.query.archive.days import ArchiveTables
from slurm_profile.query.changes import changes_since
from slurm_profile.query.jobs.cache import Progress, no_progress
from slurm_profile.query.jobs.index import OWN
from slurm_profile.query.jobs.owners import folders_of_user, is_readable, own_folders
from slurm_profile.query.jobs.unrecorded import imported_job
from slurm_profile.query.tables import recorded_rows
from slurm_profile.query.tables.columns import ROW_COLUMNS, STORED, names, row_from
from slurm_profile.query.tables.database import Tables
from slurm_profile.query.tables.imported_rows import imported_table
from slurm_profile.query.tables.job_rows import folder_rows
from slurm_profile.query.tables.recorded_rows import Question, RecordedRows
from slurm_profile.query.tables.same_job import is_same, once_each
from slurm_profile.settings.loading import Settings
from slurm_profile.store import imports
from slurm_profile.store.archive import Archive, History, LostDay, usable_archive
from slurm_profile.store.user_folders import (
    UserFolder,
    all_user_folders,
    is_for_recordings,
    looks_unmounted,
    unmounted_problem,
)
from slurm_profile.text.units import DAY_S


class Gaps(NamedTuple):
    """What the tables may lack.

    `closed` counts the users whose recordings the caller may not read. Only an admin of a site has
    a `history`. Jobs that ended after `unread_since` may be missing, if the archive is far behind.
    """

    closed: int = 0
    history: History | None = None
    unread_since: float | None = None
    damaged: Sequence[DamagedDay] = ()
    lost: Sequence[LostDay] = ()

    @property
    def lacks_days(self) -> bool:
        """Whether `site archive` has yet to rebuild a day of the archive."""
        unread = [each for each in self.damaged if not each.has_spare]
        return bool(unread) or not all(each.is_rebuilt for each in self.lost)


class Known(NamedTuple):
    tables: Tables
    gaps: Gaps


class Reading(NamedTuple):
    """Which rows a question needs, and how to get those that are neither archived nor cached."""

    settings: Settings
    skip: Callable[[str], None]
    judge: Judge | None = None
    progress: Progress = no_progress
    # The longest time to spend on the recordings that the site's archive still lacks.
    patience_s: float = 3.0
    # Imported jobs get their findings only for a question that is about those.
    judges_imports: bool = False
    # Whether to ask Slurm how the caller's own recorded jobs ended, where it has not said yet.
    asks_slurm: bool = False
    # Leave out the site's archive, and other users' recordings.
    only_own: bool = False
    # Of each user's recordings, only so many of the newest are needed.
    newest: int | None = None
    copy: ArchiveCopy | None = None


class _Part(NamedTuple):
    """A table of gathered rows. `place`, `import_key` and `is_own` are SQL.

    `is_own` marks the recordings of the caller.
    """

    table: str
    place: str = "0"
    import_key: str = "NULL"
    is_own: str = "false"
    is_in_memory: bool = True

    def numbered(self, number: int) -> str:
        return f"""SELECT {names(STORED)}, {number} AS part, {self.place} AS place,
            {self.import_key} AS import_key, {self.is_own} AS is_own FROM {self.table}"""


class RowSource:
    """Gathers rows in `tables`. Where two parts of one kind disagree, the later one counts."""

    def __init__(self, settings: Settings, archive: Archive | None = None) -> None:
        self._settings = settings
        self.archived = ArchiveTables(archive, settings.prices) if archive else None
        self.tables = self.archived or Tables(settings.prices)
        self._parts: list[_Part] = []

    def add_rows(self, rows: Sequence[JobRow]) -> None:
        if rows:
            table = f"part_{len(self._parts)}"
            self.tables.load(table, rows)
            self._parts.append(_Part(table))

    def add_recordings(self, recorded: RecordedRows) -> None:
        recorded.fill()
        self._parts.append(_Part(recorded_rows.TABLE, is_own=f"owner = {literal(OWN)}"))

    def add_imports(self, skip: Callable[[str], None], judge: Judge | None = None) -> str | None:
        """Add the caller's imports from `sacct`. Return a table of them, if there are any."""
        table = imported_table(self.tables, self._settings, skip, judge)
        if table:
            self._parts.append(_Part(table, "import_place", "import_key", is_in_memory=False))
        return table

    def finish(self, slurms_only: bool = False, copy: ArchiveCopy | None = None) -> Tables:
        """Make `stored`. With `slurms_only`, it has only jobs that Slurm's accounting knows."""
        tables = self.tables
        if not self._parts:
            tables.load("no_jobs", [])
            self._parts.append(_Part("no_jobs"))
        gathered = " UNION ALL ".join(each.numbered(n) for n, each in enumerate(self._parts))
        tables.rows(f"CREATE VIEW gathered AS {gathered}")
        repeated = "SELECT label FROM gathered GROUP BY label HAVING count(*) > 1"
        tables.rows(f"CREATE TABLE shared_labels AS {repeated}")
        if self.archived:
            self.archived.find_files()
            self.archived.note_labels_of("gathered", "shared_labels")
        merged = once_each(self._shared_rows())
        in_memory: list[str] = []
        in_files: list[str] = []
        for part in self._parts:
            unshared = f"SELECT {names(STORED)} FROM {part.table}"
            if merged:
                unshared += " ANTI JOIN shared_labels USING (label)"
            if part.is_in_memory:
                in_memory.append(unshared)
            else:
                in_files.append(unshared)
        if self.archived:
            archived = self.archived.parts_with(merged, in_memory, slurms_only, copy)
            tables.set_jobs(in_files + archived)
        elif merged:
            tables.load("merged", merged)
            tables.set_jobs([*in_memory, *in_files, "FROM merged"])
        else:
            tables.set_jobs(in_memory + in_files)
        return tables

    def _shared_rows(self) -> list[JobRow]:
        """The gathered rows whose label another row has too.

        Of a job that was imported several times, only the latest import counts.
        """
        if not self.tables.rows("FROM shared_labels LIMIT 1"):
            return []
        found = self.tables.stream(
            f"""SELECT {ROW_COLUMNS}, is_own FROM gathered SEMI JOIN shared_labels USING (label)
            QUALIFY import_key IS NULL OR place = max(place) OVER (PARTITION BY import_key)
            ORDER BY part, place, started"""
        )
        rows = []
        own_recordings: dict[str, list[JobRow]] = {}
        for values in found:
            row = row_from(values)
            if values[-1]:
                own_recordings.setdefault(row.label, []).append(row)
            rows.append(row)
        return [_as_the_callers(row, own_recordings.get(row.label, [])) for row in rows]


def _as_the_callers(row: JobRow, own_recordings: list[JobRow]) -> JobRow:
    """An import may have other names for users, but the caller's own recordings are trusted."""
    for recorded in own_recordings:
        if row.accounted and is_same(row, recorded):
            return row._replace(user=recorded.user)
    return row


@contextlib.contextmanager
def known_jobs(reading: Reading, choice: Choice) -> Iterator[Known]:
    known = open_known(reading, choice)
    with contextlib.closing(known.tables):
        yield known


def open_known(reading: Reading, choice: Choice) -> Known:
    """The jobs that the caller may read. Those outside the `choice` may be left out."""
    settings = reading.settings
    root = None if reading.only_own else settings.site.store
    for user in choice.users:
        folders_of_user(root, user)  # Refuses a caller who may not read them.
    archive = usable_archive(root)
    source = RowSource(settings, archive)
    recorded = RecordedRows(
        source.tables, settings.store, reading.skip, reading.judge, reading.progress
    )
    question = _question(reading, choice)
    gaps = Gaps()
    if archive:
        recent, unread_since = _since_archived(archive, reading)
        source.add_rows(recent)
        gaps = Gaps(history=archive.history(), unread_since=unread_since, lost=archive.lost_days())
    elif root:
        others, gaps = _other_users(root, choice, reading.skip)
        for user_folders in others:
            recorded.want(user_folders, question)
    recorded.want(own_folders(settings), question, reading.asks_slurm)
    source.add_recordings(recorded)
    source.add_imports(reading.skip, reading.judge if reading.judges_imports else None)
    runs = imports.read_runs(settings.store, reading.skip)
    source.add_rows([row_of(imported_job(run)) for run in runs])
    tables = source.finish(copy=reading.copy)
    if source.archived:
        gaps = gaps._replace(damaged=source.archived.damaged)
    return Known(tables, gaps)


def rows_recorded_since(
    reading: Reading, user_folders: list[UserFolder], since: float
) -> list[JobRow]:
    """The rows of one user's recordings, from about that time on."""
    source = RowSource(reading.settings)
    with contextlib.closing(source.tables):
        recorded = RecordedRows(
            source.tables, reading.settings.store, reading.skip, reading.judge, reading.progress
        )
        recorded.want(user_folders, _question(reading, Choice(since)))
        source.add_recordings(recorded)
        found = source.finish().stream(f"SELECT {ROW_COLUMNS} FROM stored")
        return [row_from(values) for values in found]


def _question(reading: Reading, choice: Choice) -> Question | None:
    """Which of a user's job folders may hold a chosen job. None stands for all."""
    if newest := reading.newest:
        name = choice.names[0] if choice.names else None
        return lambda index: index.stamps_of(index.recent(newest, name))
    if since := choice.since:
        # A day allows for a file server whose clock is wrong.
        return lambda index: index.changed_since(since - DAY_S)
    return None


def _other_users(
    root: str, choice: Choice, skip: Callable[[str], None]
) -> tuple[list[list[UserFolder]], Gaps]:
    """The folders of each other user that the caller may read, at a site without an archive."""
    folders = all_user_folders(root)
    if looks_unmounted(root):
        skip(unmounted_problem(root))
    if choice.users:
        folders = [folder for user in choice.users for folder in folders_of_user(root, user)]
    others = [folder for folder in folders if folder.owner != os.geteuid()]
    readable = [folder for folder in others if is_readable(folder)]
    closed = set(others) - set(readable)
    if readable:
        # An admin meets few closed folders, so it pays to look up whether each is a user's.
        closed = {folder for folder in closed if is_for_recordings(folder)}
    is_admin = not closed and (bool(readable) or Archive(root).is_readable)
    gaps = Gaps(closed=len(closed), history=History() if is_admin else None)
    return list(grouped(readable, lambda folder: folder.owner).values()), gaps


def _since_archived(archive: Archive, reading: Reading) -> tuple[list[JobRow], float | None]:
    """The rows of the recordings that the archive has yet to read, the newest first.

    If the time ran out, also return from when on some may be missing.
    """
    deadline_s = time.monotonic() + reading.patience_s
    reached = archive.reached()
    changes = changes_since(archive.root, reached, deadline_s=deadline_s)
    has_missed_some = not changes.is_complete
    rows: list[JobRow] = []
    for each in reversed(changes.folders):
        if time.monotonic() > deadline_s:
            has_missed_some |= each.time_ns >= reached.time_ns
            break
        # It is for `site archive` to tell of what is damaged.
        found, _problems = folder_rows([each.user_folder], each.key, reading.judge)
        rows += found
    return rows, reached.time_ns / 1e9 if has_missed_some else None
