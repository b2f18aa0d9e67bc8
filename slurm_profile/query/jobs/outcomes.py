"""How jobs ended, according to Slurm.

A recorder can't see all of that: it may be killed first, and a script goes on after it. Slurm
forgets, so its last word on a job is kept beside the recordings.
"""

import contextlib
import json
import os

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.recording import LOCAL_CLUSTER, Recording
from slurm_profile.slurm import states
from slurm_profile.slurm.calls import client
from slurm_profile.slurm.environment import Request, SlurmJob
from slurm_profile.store import layout
from slurm_profile.store.format import column_types
from slurm_profile.store.reader import read_owned
from slurm_profile.store.user_folders import UserFolder
from slurm_profile.system.files import list_folder

# Allows for the clocks of a node and the controller to differ.
_CLOCK_SLACK_S = 30
# A list asks Slurm about no more than its newest so many jobs.
_MOST_ASKED = 2000
# What Slurm has said of jobs, by their plain numbers.
SlurmAnswers = dict[str, list[SlurmJob]]


def find_outcomes(
    attempts: list[list[Recording]], ask_slurm: bool, answers: SlurmAnswers | None = None
) -> list[SlurmJob | None]:
    """Slurm's record of each attempt, with at most one call each to squeue and sacct.

    `answers` are those of an earlier call.
    """
    found = [_load(recordings) for recordings in attempts]
    if answers:
        _fill_in(found, attempts, answers)
    if ask_slurm:
        for ask in (client.ask_controller, client.ask_accounting):
            _fill_in(found, attempts, _by_id(ask(_unconfirmed_ids(found, attempts))))
    return found


def ask_about_folders(user_folders: list[UserFolder], keys: list[str]) -> SlurmAnswers:
    """Ask Slurm about the first of these job folders, where its last word is not kept yet."""
    ids = set()
    for key in keys[:_MOST_ASKED]:
        cluster, _, job_id = os.path.basename(key).rpartition(".")
        is_slurms = cluster != LOCAL_CLUSTER and job_id.isdecimal()
        if is_slurms and not _has_outcomes(user_folders, key):
            ids.add(job_id)
    answers = _by_id(client.ask_controller(sorted(ids)))
    # The controller has only the last attempt of a job.
    whole = {job_id for job_id, jobs in answers.items() if not jobs[0].attempt}
    for job_id, jobs in _by_id(client.ask_accounting(sorted(ids - whole))).items():
        answers.setdefault(job_id, []).extend(jobs)
    return answers


def _has_outcomes(user_folders: list[UserFolder], key: str) -> bool:
    """Whether each attempt that has a recording in that folder has its outcome there too."""
    recorded = set()
    confirmed = set()
    for each in user_folders:
        for name in list_folder(os.path.join(layout.recordings_root(each.path), key)):
            attempt, _, rest = name.partition(".")
            if rest.startswith("outcome."):
                confirmed.add(attempt)
            elif name.endswith(layout.SUFFIX):
                recorded.add(attempt)
    return recorded <= confirmed


def _by_id(jobs: list[SlurmJob] | None) -> SlurmAnswers:
    return grouped(jobs or [], lambda job: job.job_id)


def _unconfirmed_ids(found: list[SlurmJob | None], attempts: list[list[Recording]]) -> list[str]:
    headers = [each[0].header for job, each in zip(found, attempts, strict=True) if job is None]
    on_slurm = {header.job_id for header in headers if header.cluster != LOCAL_CLUSTER}
    return sorted(job_id for job_id in on_slurm if job_id.isdecimal())


def _fill_in(
    found: list[SlurmJob | None], attempts: list[list[Recording]], answers: SlurmAnswers
) -> None:
    """Put the answers into the gaps of `found`, and keep those that are final."""
    for index, recordings in enumerate(attempts):
        header = recordings[0].header
        if found[index] is not None or header.cluster == LOCAL_CLUSTER:
            continue
        matches = (_match(job, recordings) for job in answers.get(header.job_id, []))
        job = found[index] = next(filter(None, matches), None)
        if job and job.state in states.FINAL:
            _save(job, recordings)


def _match(job: SlurmJob, recordings: list[Recording]) -> SlurmJob | None:
    """`job` if it is this attempt. Ids repeat between clusters, and wrap around."""
    header = recordings[0].header
    submitted = next(filter(None, (r.request.submit_time for r in recordings)), None)
    if job.attempt is not None and job.attempt > header.attempt:
        # A job that was put back in the queue has new times, and nothing left of this attempt.
        recent = abs((job.request.submit_time or 0) - recordings[-1].end_time) < 20 * _CLOCK_SLACK_S
        if not recent:
            return None
        return SlurmJob(job.job_id, job.job, states.REQUEUED, None, header.attempt, None, Request())
    if submitted:
        return job if job.request.submit_time == submitted else None
    start = job.request.start_time
    ended = job.end_time if job.state in states.FINAL else None
    if start is None or header.start_time < start - _CLOCK_SLACK_S:
        return None
    return job if ended is None or header.start_time <= ended + _CLOCK_SLACK_S else None


def _path(recordings: list[Recording]) -> str:
    header = recordings[0].header
    name = f"{header.attempt}.outcome.{int(header.start_time)}.json"
    return os.path.join(os.path.dirname(recordings[0].path), name)


def _save(job: SlurmJob, recordings: list[Recording]) -> None:
    # In another user's folder any name may be a link, so nothing is written there.
    if recordings[0].owner in (None, os.geteuid()):
        path = _path(recordings)
        text = json.dumps(job._asdict() | {"request": job.request._asdict()})
        with contextlib.suppress(OSError):  # A read-only store: Slurm is asked again next time.
            layout.put(os.path.dirname(path), path, text.encode())


def _load(recordings: list[Recording]) -> SlurmJob | None:
    try:
        values = json.loads(read_owned(_path(recordings), recordings[0].owner))
        request = {k: v for k, v in values["request"].items() if k in Request._fields}
        job = SlurmJob(**{k: v for k, v in values.items() if k in SlurmJob._fields})
        job = job._replace(request=Request(**request))
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None
    for row in (job, job.request):
        for value, kinds in zip(row, column_types(type(row)).values(), strict=True):
            if not isinstance(value, (*kinds, int) if float in kinds else kinds):
                return None
    return job
