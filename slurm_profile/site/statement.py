"""What each account or user held in a month, from Slurm's records alone."""

import contextlib
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from slurm_profile.errors import ProfjobError
from slurm_profile.model.choice import Choice
from slurm_profile.model.row import JobRow
from slurm_profile.model.totals import Charge
from slurm_profile.query.archive.days import ArchiveTables
from slurm_profile.query.jobs.history import (
    OVERLAP_S,
    NoAccounting,
    accounted_between,
    accounted_rows,
)
from slurm_profile.query.tables.charges import charges_of
from slurm_profile.query.tables.database import Tables, tables_of
from slurm_profile.query.tables.energy import energy_of
from slurm_profile.query.tables.same_job import once_each
from slurm_profile.report.views.cluster.gaps import damage_notes
from slurm_profile.report.views.job.machine_use import energy_sentences
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm.calls.site_queries import sees_all_jobs
from slurm_profile.store import history
from slurm_profile.store.archive import Archive, History, usable_archive
from slurm_profile.store.user_folders import looks_unmounted, require_mounted, unmounted_problem
from slurm_profile.text.units import show_time
from slurm_profile.text.words import counted


class Statement(NamedTuple):
    charges: list[Charge]
    total: Charge
    notes: list[str]


def statement_of(
    settings: Settings, since: float, until: float, by: str, skip: Callable[[str], None]
) -> Statement:
    """sacct is asked for what the archive lacks, and for the jobs that still run."""
    archive, now = Archive(settings.site.store or ""), time.time()
    is_archived = usable_archive(settings.site.store) is not None
    known = archive.history() if is_archived else History()
    notes = ["The month is not over, so these figures will grow."] * (since <= now < until)
    if settings.site.store and looks_unmounted(archive.root):
        notes.append(
            f"This has only what sacct shows you, since {unmounted_problem(archive.root)}."
        )
    if settings.site.store and not is_archived and os.path.isdir(archive.path()):
        why = "needs `pip install '.[site]'`" if archive.is_in_use else "is for admins"
        if archive.is_in_use or not archive.is_readable:
            notes.append(f"This has only what sacct shows you: the site's archive {why}.")
    imported = accounted_rows((e.job for e in history.recent(settings.store, skip, None)), settings)
    imported = [row for row in imported if (row.end_time or 0) >= since]
    if inside := sum((row.started or 0) < until for row in imported):
        notes.append(f"It counts what you have imported: {counted(inside, 'job')}.")
    fresh, is_answered = list[JobRow](), True
    try:
        for span in _unarchived(known, since, min(until, now), now):
            for jobs, _ in accounted_between(*span):
                fresh += accounted_rows(jobs, settings)
        if sees_all_jobs() is False:
            which = "Of the jobs that the archive lacks, this" if is_archived else "This"
            notes.append(f"{which} has only those that Slurm shows you (PrivateData=jobs).")
    except NoAccounting:
        is_answered = False
        later = f"ended after {show_time(known.asked)[:16]}" if known.asked else "were not imported"
        notes.append(f"sacct does not answer, so jobs that {later} are missing.")
    tables: Tables
    if is_archived:
        tables = ArchiveTables(archive, settings.prices)
        tables.join(once_each(imported + fresh), slurms_only=True)
        notes += damage_notes(tables.damaged, archive.lost_days())
    else:
        tables = tables_of(once_each(imported + fresh), settings.prices)
    with contextlib.closing(tables):
        charges, total = charges_of(tables, Choice(since, until), by, settings.carbon)
        if settings.carbon.grams_per_kwh is not None and total.jobs:
            parts = energy_of(tables, Choice(since, until), "accounted")
            notes.append(" ".join(energy_sentences(parts, total.core_hours, settings.carbon)))
    if not (total.jobs or is_answered or known.asked):
        if settings.site.store:
            require_mounted(archive.root)
        raise ProfjobError(
            "a statement needs Slurm's accounting, and sacct does not answer\n"
            "Recordings are not used, since users can alter their own."
        )
    return Statement(charges, total, notes)


def _unarchived(
    known: History, since: float, until: float, now: float
) -> list[tuple[float, float]]:
    if not (known.since and known.until):
        return [(since, until)]
    # A job that the archive lacks has run at some time since then, whenever it began.
    start = min(known.until, now) - OVERLAP_S
    return [(since, min(known.since, until)), (max(start, since), now)]
