"""Make rows of recordings."""

import contextlib
import os
from collections.abc import Callable, Mapping

from slurm_profile.errors import cause
from slurm_profile.model.arithmetic import grouped, sum_of_all
from slurm_profile.model.job import Job
from slurm_profile.model.row import NOW_S, JobRow, Judge, judged_row
from slurm_profile.model.usage import GPUS
from slurm_profile.query.jobs.loader import (
    Paths,
    attempts_in,
    file_of,
    latest_copies,
    merge_attempts,
    read_copies,
    recording_paths,
)
from slurm_profile.query.jobs.outcomes import SlurmAnswers
from slurm_profile.query.tables.recording_refs import ref_to, refs_text
from slurm_profile.slurm import states
from slurm_profile.store.reader import UnreadableRecording, keeping_open, read_samples
from slurm_profile.store.user_folders import UserFolder


def folder_rows(
    folders: list[UserFolder], key: str, judge: Judge | None, answers: SlurmAnswers | None = None
) -> tuple[list[JobRow], list[str]]:
    """The rows of one job's folder, and what could not be read in it."""
    paths, problems = recording_paths(folders, [key])
    rows = rows_of_recordings(paths, problems.append, judge, {}, answers)
    return rows, problems


def rows_of_recordings(
    paths: Paths,
    skip: Callable[[str], None],
    judge: Judge | None,
    digests: Mapping[str, str],
    answers: SlurmAnswers | None = None,
) -> list[JobRow]:
    """A row for each attempt in one job's files.

    Each row names the recordings that it was made of, with their `digests`, which go by path.
    """
    try:
        with keeping_open():
            copies, problems = read_copies(paths)
            for problem in problems:
                skip(problem)
            by_file = grouped(copies, file_of)
            attempts = attempts_in(latest_copies(copies))
            jobs = merge_attempts(attempts, ask_slurm=False, answers=answers)
            rows = []
            for job, recordings in zip(jobs, attempts, strict=True):
                used = [copy for recording in recordings for copy in by_file[file_of(recording)]]
                refs = [ref_to(copy, digests.get(copy.path, "")) for copy in used]
                rows.append(_row_now(job, judge)._replace(recordings=refs_text(refs)))
            return rows
    except (UnreadableRecording, ArithmeticError, ValueError, TypeError) as error:
        # One user's file must not spoil an answer about everyone's jobs.
        skip(f"{os.path.dirname(next(iter(paths)))} makes no sense ({cause(error)})")
        return []


def _row_now(job: Job, judge: Judge | None) -> JobRow:
    """The job's row. A running job's also says how busy it has been lately."""
    row = judged_row(job, judge)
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
