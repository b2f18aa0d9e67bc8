"""One row for each job of every user whose jobs the caller may read."""

import contextlib
import functools
import operator
import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from slurm_profile.errors import cause
from slurm_profile.model.arithmetic import grouped, sum_of_all
from slurm_profile.model.job import Job
from slurm_profile.model.row import NOW_S, JobRow, row_of
from slurm_profile.model.usage import GPUS
from slurm_profile.query.cache import Progress
from slurm_profile.query.index import ask_index
from slurm_profile.query.loader import jobs_from, read_folders
from slurm_profile.query.owners import is_readable, own_folders
from slurm_profile.query.unrecorded import accounted_job, is_same_job
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states
from slurm_profile.store import history
from slurm_profile.store.reader import UnreadableRecording, read_samples
from slurm_profile.store.user_folders import UserFolder, all_user_folders
from slurm_profile.text.units import DAY_S


class ClusterJobs(NamedTuple):
    """A cluster's jobs. `closed` counts the users whose recordings the caller may not read."""

    rows: list[JobRow]
    closed: int


def read_cluster_jobs(
    settings: Settings, skip: Callable[[str], None], progress: Progress, since: float | None = None
) -> ClusterJobs:
    """Finished jobs are read once, and then come from the index. None before `since` need be."""
    root = settings.site.store
    others = [s for s in (all_user_folders(root) if root else []) if s.owner != os.geteuid()]
    readable = list(filter(is_readable, others))
    by_user = [own_folders(settings), *grouped(readable, lambda folder: folder.owner).values()]
    rows: list[JobRow] = []
    for folders in by_user:
        rows += recorded_rows(folders, settings, skip, progress, since)
    entries = history.recent(settings.store, skip, None)
    threads = settings.threads_per_core
    accounted = (row_of(accounted_job(entry.job, entry.time, None, threads)) for entry in entries)
    return ClusterJobs(_once_each(rows, accounted), len(others) - len(readable))


def recorded_rows(
    folders: list[UserFolder],
    settings: Settings,
    skip: Callable[[str], None],
    progress: Progress,
    since: float | None,
) -> list[JobRow]:
    """Of one user."""
    read = functools.partial(_read_rows, folders, skip)
    # A day allows for a file server whose clock is wrong.
    question = operator.methodcaller("rows", (since or 0) - DAY_S, read)
    try:
        rows: list[JobRow] = ask_index(folders, settings.store, progress, question)
    except OSError as error:
        skip(f"{error.filename} can't be read ({cause(error)})")
        return []
    return rows


def _once_each(recorded: list[JobRow], accounted: Iterable[JobRow]) -> list[JobRow]:
    """A recording knows better what a job used, but Slurm knows better whose job it was."""
    by_id = grouped(recorded, lambda row: (row.label, row.attempt))
    rows, forged = [], set()
    for job in accounted:
        same = [row for row in by_id.get((job.label, job.attempt), ()) if is_same_job(job, row)]
        # A narrow column cuts a name off, and without `User` there may be only a number.
        named = job.user and not (job.user.endswith("+") or job.user.isdecimal())
        foreign = [row for row in same if named and row.user != job.user]
        forged |= set(foreign)
        if len(same) == len(foreign):
            rows.append(job)
    return [row for row in recorded if row not in forged] + rows


def _read_rows(
    folders: list[UserFolder], skip: Callable[[str], None], key: str
) -> tuple[list[JobRow], bool]:
    """Those of one job's folder, and whether they will stay as they are."""
    try:
        jobs = jobs_from(read_folders(folders, [key], skip), ask_slurm=False)
        return [_row_now(job) for job in jobs if job.on_slurm], not any(j.running for j in jobs)
    except (UnreadableRecording, ArithmeticError, ValueError, TypeError) as error:
        # One user's file spoils no page.
        skip(f"{os.path.join(folders[0].path, key)} makes no sense ({cause(error)})")
        return [], False


def _row_now(job: Job) -> JobRow:
    row = row_of(job)
    if not job.running or job.unmeasured:
        return row
    return row._replace(cpu_efficiency_now=_cpus_now(job), gpu_utilization_now=_gpus_now(job))


def _cpus_now(job: Job) -> float | None:
    cores = []
    for recording in (r for r in job.recordings if r.status.state == states.RUNNING):
        rows = _latest(read_samples(recording, ("t_s", "dt_s", "cpu_user_s", "cpu_system_s")))
        span_s = sum(row[1] or 0 for row in rows)
        used_s = sum_of_all(value for row in rows for value in row[2:])
        cores.append(used_s / span_s if span_s and used_s is not None else None)
    busy = sum_of_all(cores)
    return busy / job.cpus if job.cpus and busy is not None else None


def _gpus_now(job: Job) -> float | None:
    if job.gpu_utilization is None:
        return None
    columns = ("t_s", "dt_s", "own_utilization")
    running = (r for r in job.recordings if r.status.state == states.RUNNING and r.gpus)
    rows = [row for r in running for row in _latest(read_samples(r, columns, GPUS))]
    known = [(dt_s, busy) for _, dt_s, busy in rows if dt_s and busy is not None]
    with contextlib.suppress(ZeroDivisionError):
        return sum(dt_s * busy for dt_s, busy in known) / sum(dt_s for dt_s, _ in known)
    return None


def _latest(rows: list[tuple[float | None, ...]]) -> list[tuple[float | None, ...]]:
    since_s = ((rows[-1][0] or 0) if rows else 0) - NOW_S
    return [row for row in rows if (row[0] or 0) > since_s]
