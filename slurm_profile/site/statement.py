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
from slurm_profile.query.tables.accounted import (
    OVERLAP_S,
    NoAccounting,
    accounted_between,
    accounted_rows,
)
from slurm_profile.query.tables.charges import charges_of
from slurm_profile.query.tables.choosing import condition
from slurm_profile.query.tables.database import Tables
from slurm_profile.query.tables.energy import energy_of
from slurm_profile.query.tables.same_job import once_each
from slurm_profile.query.tables.source import RowSource
from slurm_profile.report.views.cluster.gaps import damage_notes
from slurm_profile.report.views.job.machine_use import energy_sentences
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm.calls.site_queries import sees_all_jobs
from slurm_profile.store.archive import Archive, History, usable_archive
from slurm_profile.store.user_folders import looks_unmounted, require_mounted, unmounted_problem
from slurm_profile.text.units import show_time
from slurm_profile.text.words import counted


class Statement(NamedTuple):
    charges: list[Charge]
    total: Charge
    notes: list[str]


class _Asked(NamedTuple):
    """The rows that sacct gave, and whether it answered every question."""

    rows: list[JobRow]
    is_answered: bool


def statement_of(
    settings: Settings, since: float, until: float, by: str, skip: Callable[[str], None]
) -> Statement:
    """sacct is asked for what the archive lacks, and for the jobs that still run."""
    now = time.time()
    archive = usable_archive(settings.site.store)
    known = archive.history() if archive else History()
    notes = []
    if since <= now < until:
        notes.append("The month is not over, so these figures will grow.")
    if settings.site.store and not archive:
        notes += _why_no_archive(Archive(settings.site.store))
    source = RowSource(settings, archive)
    with contextlib.closing(source.tables):
        month = Choice(since, until)
        if imported := source.add_imports(skip):
            notes += _imports_note(source.tables, imported, month)
        asked = _ask_slurm(settings, _unarchived(known, since, min(until, now), now))
        source.add_rows(asked.rows)
        notes += _slurm_notes(asked, known, is_archived=archive is not None)
        tables = source.finish(slurms_only=True)
        if archive and source.archived:
            notes += damage_notes(source.archived.damaged, archive.lost_days())
        charges, total = charges_of(tables, month, by, settings.carbon)
        if settings.carbon.grams_per_kwh is not None and total.jobs:
            parts = energy_of(tables, month, "accounted")
            notes.append(" ".join(energy_sentences(parts, total.core_hours, settings.carbon)))
    if not (total.jobs or asked.is_answered or known.asked):
        if settings.site.store:
            require_mounted(settings.site.store)
        raise ProfjobError(
            "a statement needs Slurm's accounting, and sacct does not answer\n"
            "Recordings are not used, since users can alter their own."
        )
    return Statement(charges, total, notes)


def _why_no_archive(archive: Archive) -> list[str]:
    if looks_unmounted(archive.root):
        return [f"This has only what sacct shows you, since {unmounted_problem(archive.root)}."]
    if os.path.isdir(archive.path()) and not archive.is_readable:
        return ["This has only what sacct shows you: the site's archive is for admins."]
    return []


def _imports_note(tables: Tables, imported: str, month: Choice) -> list[str]:
    sql = f"SELECT count(DISTINCT import_key) FROM {imported} WHERE {condition(month)}"
    ((count,),) = tables.rows(sql)
    return [f"It counts what you have imported: {counted(count, 'job')}."] if count else []


def _ask_slurm(settings: Settings, spans: list[tuple[float, float]]) -> _Asked:
    rows: list[JobRow] = []
    try:
        for since, until in spans:
            for jobs, _ in accounted_between(since, until):
                rows += accounted_rows(jobs, settings)
    except NoAccounting:
        return _Asked(once_each(rows), is_answered=False)
    return _Asked(once_each(rows), is_answered=True)


def _slurm_notes(asked: _Asked, known: History, is_archived: bool) -> list[str]:
    if not asked.is_answered:
        later = f"ended after {show_time(known.asked)[:16]}" if known.asked else "were not imported"
        return [f"sacct does not answer, so jobs that {later} are missing."]
    if sees_all_jobs() is False:
        which = "Of the jobs that the archive lacks, this" if is_archived else "This"
        return [f"{which} has only those that Slurm shows you (PrivateData=jobs)."]
    return []


def _unarchived(
    known: History, since: float, until: float, now: float
) -> list[tuple[float, float]]:
    """The spans of time about which sacct must be asked."""
    if not (known.since and known.until):
        return [(since, until)]
    # A job that the archive lacks has run at some time since then, whenever it began.
    start = min(known.until, now) - OVERLAP_S
    return [(since, min(known.since, until)), (max(start, since), now)]
