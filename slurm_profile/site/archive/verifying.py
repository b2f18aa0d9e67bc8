"""Compare the archive with Slurm's records and with the recordings, and add what it lacks.

A large site can't compare all in one night. So each comparison stops after `PATIENCE_S`, and the
next run goes on from there.
"""

import math
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from slurm_profile.query.changes import Changed, job_folders, listing_problem
from slurm_profile.query.tables.accounted import (
    HiddenJobs,
    NoAccounting,
    accounted_between,
    accounted_rows,
    require_all_jobs,
)
from slurm_profile.query.tables.recording_refs import name_of
from slurm_profile.site.archive.archiving import AHEAD_S, Archiver, ended_jobs
from slurm_profile.store import layout, packs
from slurm_profile.store.user_folders import UserFolder, all_user_folders, is_for_recordings
from slurm_profile.text.dates import parse_date
from slurm_profile.text.units import DAY_S, HOUR_S

PATIENCE_S: float = HOUR_S
# Most late records are of these last days, which each run fetches again in full.
_RECENT_S = 2 * DAY_S
# Each question to the archive passes over all of its days, so it is about many jobs.
_JOBS_AT_A_TIME = 100_000


class Verified(NamedTuple):
    """Whether all of Slurm's history, and all recordings, were compared in this run."""

    history: bool
    recordings: bool


def verify(archiver: Archiver) -> Verified:
    is_history_whole = False
    if archiver.done.history:
        try:
            is_history_whole = _verify_history(archiver)
        except NoAccounting as error:
            archiver.history_failed(error, must_fetch=True)
    had_time = verify_recordings(archiver, PATIENCE_S)
    for user_folder in sorted(archiver.closed):
        archiver.tell_of_closed(user_folder)
    has_read_all = not archiver.unread and not archiver.closed
    verified = Verified(is_history_whole, had_time and has_read_all)
    if not archiver.faults:
        archiver.archive.save("verified", {"time": time.time()})
    return verified


def rebuild_lost_days(archiver: Archiver) -> None:
    """Rebuild them from Slurm and the recordings. If Slurm is away, a later run tries again."""
    lost = [each for each in archiver.archive.lost_days() if not each.is_rebuilt]
    if not lost:
        return
    verify_recordings(archiver, math.inf)
    try:
        require_all_jobs()
        for each in lost:
            # The day may be that of another time zone.
            midnight = parse_date(each.day)
            for jobs, _ in accounted_between(midnight - DAY_S, midnight + 2 * DAY_S):
                archiver.add_accounted(jobs)
    except HiddenJobs:
        return
    except NoAccounting:
        if archiver.has_accounting:
            return
    for each in lost:
        archiver.archive.mark_rebuilt(each)


def verify_recordings(archiver: Archiver, patience_s: float) -> bool:
    """Archive each recording that no row names. Returns whether there was time for all users."""
    archive = archiver.archive
    deadline_s = time.monotonic() + patience_s
    last = archive.state("verified-recordings").get("user_folder", "")
    user_folders = sorted(all_user_folders(archive.root), key=lambda each: each.path <= last)
    waiting: list[Changed] = []
    for user_folder in user_folders:
        waiting += _folders_of(archiver, user_folder)
        is_last = user_folder == user_folders[-1]
        if len(waiting) < _JOBS_AT_A_TIME and not is_last:
            continue
        archiver.add_folders(list(_unnamed(archiver, waiting)))
        waiting = []
        archive.save("verified-recordings", {"user_folder": user_folder.path})
        if time.monotonic() > deadline_s and not is_last:
            return False
    return True


def _verify_history(archiver: Archiver) -> bool:
    archive = archiver.archive
    now = time.time()
    since = archive.history().since or now
    recent = max(now - _RECENT_S, since)
    for jobs, _ in accounted_between(recent, now + AHEAD_S):
        archiver.add_accounted(jobs)
    deadline_s = time.monotonic() + PATIENCE_S
    reached = min(max(archive.state("verified-history").get("until", since), since), recent)
    for start, until in ((reached, recent), (since, reached)):
        for jobs, end in accounted_between(start, until, steps=False):
            if archiver.tables.differing(accounted_rows(ended_jobs(jobs), archiver.settings)):
                for whole_jobs, _ in accounted_between(start, end):
                    archiver.add_accounted(whole_jobs)
            start = end
            if time.monotonic() > deadline_s:
                archive.save("verified-history", {"until": end})
                return False
    return True


def _folders_of(archiver: Archiver, user_folder: UserFolder) -> list[Changed]:
    try:
        return job_folders(user_folder)
    except OSError as error:
        if is_for_recordings(user_folder):
            archiver.note_problem(user_folder, listing_problem(user_folder, error), is_known=True)
        return []


def _unnamed(archiver: Archiver, folders: list[Changed]) -> Iterator[Changed]:
    """The folders that have a recording which no row names."""
    refs = archiver.tables.refs_by_file(layout.job_id_of(each.key) for each in folders)
    named = {ref.name for in_file in refs.values() for ref in in_file if ref.digest}
    for each in folders:
        folder = os.path.join(layout.recordings_root(each.user_folder.path), each.key)
        try:
            is_named = all(name_of(path) in named for path in packs.recordings_in(folder))
        except OSError:
            is_named = False
        if not is_named:
            yield each
