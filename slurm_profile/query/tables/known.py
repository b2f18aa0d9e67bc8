"""All jobs that the caller may read, as tables, and what is missing from them."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.choice import Choice
from slurm_profile.model.row import JobRow, Judge, row_of
from slurm_profile.query.archive.changes import changes_since
from slurm_profile.query.archive.copy import ArchiveCopy
from slurm_profile.query.archive.day_files import DamagedDay
from slurm_profile.query.archive.days import ArchiveTables
from slurm_profile.query.jobs.cache import Progress, no_progress
from slurm_profile.query.jobs.history import accounted_rows
from slurm_profile.query.jobs.owners import folders_of_user, is_readable, own_folders
from slurm_profile.query.jobs.unrecorded import imported_job
from slurm_profile.query.tables.database import Tables, tables_of
from slurm_profile.query.tables.job_rows import folder_rows, recorded_rows
from slurm_profile.query.tables.same_job import once_each
from slurm_profile.settings.loading import Settings
from slurm_profile.store import history, imports
from slurm_profile.store.archive import Archive, History, LostDay, usable_archive
from slurm_profile.store.user_folders import (
    all_user_folders,
    is_for_recordings,
    looks_unmounted,
    unmounted_problem,
)


class Gaps(NamedTuple):
    """What the tables may lack.

    `closed` counts the users whose recordings the caller may not read. Only an admin of a site has
    a `history`. Jobs that ended `unread_since` may be missing, if the archive is far behind.
    """

    closed: int = 0
    history: History | None = None
    unread_since: float | None = None
    lacks_extra: bool = False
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
    """How to read what the archive lacks: for at most `patience_s`, where there is an archive."""

    settings: Settings
    skip: Callable[[str], None]
    judge: Judge | None = None
    progress: Progress = no_progress
    patience_s: float = 3.0
    judges_imports: bool = False
    copy: ArchiveCopy | None = None


@contextlib.contextmanager
def known_jobs(reading: Reading, choice: Choice) -> Iterator[Known]:
    """Jobs outside the `choice` may be left out."""
    known = open_known(reading, choice)
    with contextlib.closing(known.tables):
        yield known


def open_known(reading: Reading, choice: Choice) -> Known:
    settings = reading.settings
    archive = Archive(root) if (root := settings.site.store) else None
    for user in choice.users:
        folders_of_user(root, user)  # Refuses whoever may not.
    tables: Tables
    if archive and usable_archive(root):
        recent, unread_since = _since_archived(archive, reading)
        tables = ArchiveTables(archive, settings.prices)
        tables.join(once_each([*recent, *own_rows(reading, choice.since)]), copy=reading.copy)
        gaps = Gaps(
            history=archive.history(),
            unread_since=unread_since,
            damaged=tables.damaged,
            lost=archive.lost_days(),
        )
    else:
        others, closed = _of_others(reading, choice)
        gaps = Gaps(closed, lacks_extra=bool(archive and archive.is_in_use))
        if archive and not closed and not gaps.lacks_extra and (others or archive.is_readable):
            gaps = gaps._replace(history=History())
        tables = tables_of(once_each([*others, *own_rows(reading, choice.since)]), settings.prices)
    return Known(tables, gaps)


def own_rows(reading: Reading, since: float | None) -> list[JobRow]:
    """The caller's recordings and imports."""
    settings, skip, judge, progress = reading[:4]
    rows = recorded_rows(own_folders(settings), settings, skip, progress, since, judge)
    entries = history.recent(settings.store, skip, None)
    jobs = (entry.job for entry in reversed(entries))
    rows += accounted_rows(jobs, settings, judge if reading.judges_imports else None)
    return rows + [row_of(imported_job(run)) for run in imports.read_runs(settings.store, skip)]


def _of_others(reading: Reading, choice: Choice) -> tuple[list[JobRow], int]:
    settings, skip, judge, progress = reading[:4]
    root, rows = settings.site.store, []
    folders = all_user_folders(root) if root else []
    if root and looks_unmounted(root):
        skip(unmounted_problem(root))
    if choice.users:
        folders = [folder for user in choice.users for folder in folders_of_user(root, user)]
    others = [folder for folder in folders if folder.owner != os.geteuid()]
    readable = list(filter(is_readable, others))
    for same in grouped(readable, lambda folder: folder.owner).values():
        rows += recorded_rows(same, settings, skip, progress, choice.since, judge)
    closed = set(others) - set(readable)
    if readable:  # Only an admin's few are worth a look-up of their owners.
        closed = set(filter(is_for_recordings, closed))
    return rows, len(closed)


def _since_archived(archive: Archive, reading: Reading) -> tuple[Sequence[JobRow], float | None]:
    deadline_s, reached = time.monotonic() + reading.patience_s, archive.reached()
    changes, rows = changes_since(archive.root, reached, deadline_s=deadline_s), []
    missed = not changes.is_complete
    for each in reversed(changes.folders):
        if time.monotonic() > deadline_s:
            missed |= each.time_ns >= reached.time_ns
            break
        # `site archive` tells of what is damaged.
        rows += folder_rows([each.user_folder], lambda _: None, reading.judge, each.key)[0]
    return rows, reached.time_ns / 1e9 if missed else None
