"""Read a failed job's logs for its owner: for a cause that no recorder saw, and for its lines."""

import contextlib
import os

from slurm_profile.analysis.evidence.failure import failure_of
from slurm_profile.model.failure_cause import FULL_GPU, MEMORY_KILL, LogEnd
from slurm_profile.model.job import Job
from slurm_profile.model.recording import Recording
from slurm_profile.query.jobs.merge.cause import (
    cause_of,
    end_time_of,
    failed_recordings,
    with_memory_kill,
)
from slurm_profile.settings.failures import rules_of
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states
from slurm_profile.store import layout, packs
from slurm_profile.store.causes import cause_bytes, cause_path, kept_log_end
from slurm_profile.store.log_causes import Logs, Match, read_logs, tells_of_memory_kill
from slurm_profile.system.privilege import own_name

# A log that was written later than this after the job's end is that of another run.
_LATE_S = 5
_MOST_TASKS = 200
_MOST_LINES = 12


def with_cause(job: Job, settings: Settings) -> Job:
    """The job with the cause that its logs give now, if none was kept. That is then kept."""
    if _was_killed_unseen(job):
        _keep(job.recordings[-1], LogEnd(MEMORY_KILL))
        return with_memory_kill(job)
    if job.state != states.FAILED or job.failure_cause not in (None, FULL_GPU):
        return job
    # A recorder that found no error knows best: our own last lines have since made the log newer.
    if any(kept_log_end(recording) == LogEnd() for recording in failed_recordings(job)[:1]):
        return job
    end = _own_match(job, settings).end
    if end != LogEnd():
        for recording in failed_recordings(job)[:1]:
            _keep(recording, end)
        return job._replace(failure_cause=cause_of(job, [end]))
    return job if job.recordings else job._replace(failure_cause=cause_of(job))


def with_causes(tasks: list[Job], settings: Settings) -> list[Job]:
    """An array's tasks, with the causes of the first ones that failed."""
    failed = [task for task in tasks if task.state == states.FAILED or task.cut_short][:_MOST_TASKS]
    found = {task.identity: with_cause(task, settings) for task in failed}
    return [found.get(task.identity, task) for task in tasks]


def own_lines(job: Job, settings: Settings) -> dict[str, list[str]]:
    """The lines that name the job's cause, or its last error, by file. They may hold secrets."""
    found = _own_match(job, settings)
    is_same = job.failure_cause == found.end.cause
    return {found.path: list(found.lines[-_MOST_LINES:])} if found.lines and is_same else {}


def _own_match(job: Job, settings: Settings) -> Match:
    """What the logs of a failed job say now. Those of another user's job are not even opened."""
    failure = failure_of(job) if job.state == states.FAILED and job.user == own_name() else None
    if failure is None or job.imported_from:
        return Match()
    until_time = end_time_of(job) + _LATE_S
    times = failure.since_time, until_time
    logs = Logs(job.label, failure.command, failure.files, *times, failure.later_failures)
    return read_logs(logs, rules_of(settings.failures))


def _was_killed_unseen(job: Job) -> bool:
    """Whether the job's log tells of a kill for memory that no recorder has counted."""
    if job.usage.oom_kills or not job.recordings or job.user != own_name():
        return False
    if job.state != states.FAILED and not job.cut_short:
        return False
    paths = filter(None, [job.request.errors, job.request.output])
    return tells_of_memory_kill(paths, job.job_id)


def _keep(recording: Recording, end: LogEnd) -> None:
    is_own = recording.owner in (None, os.geteuid()) and not packs.is_packed(recording.path)
    if is_own and kept_log_end(recording) != end:
        path = cause_path(recording.path)
        with contextlib.suppress(OSError):  # A read-only store: the log is read again.
            layout.put(os.path.dirname(path), path, cause_bytes(end))
