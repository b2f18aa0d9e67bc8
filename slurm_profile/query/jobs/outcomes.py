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

# Allows for the clocks of a node and the controller to differ.
_CLOCK_SLACK_S = 30


def find_outcomes(attempts: list[list[Recording]], ask_slurm: bool) -> list[SlurmJob | None]:
    """Slurm's record of each attempt, with at most one call each to squeue and sacct."""
    found = [_load(recordings) for recordings in attempts]
    for ask in (client.ask_controller, client.ask_accounting) if ask_slurm else ():
        wanted = [
            index
            for index, recordings in enumerate(attempts)
            if found[index] is None and recordings[0].header.cluster != LOCAL_CLUSTER
        ]
        ids = sorted({i for index in wanted if (i := attempts[index][0].header.job_id).isdecimal()})
        by_id = grouped(ask(ids) or [], lambda job: job.job_id)
        for index in wanted:
            recordings = attempts[index]
            candidates = by_id.get(recordings[0].header.job_id, [])
            job = found[index] = next(
                filter(None, (_match(c, recordings) for c in candidates)), None
            )
            if job and job.state in states.FINAL:
                _save(job, recordings)
    return found


def _match(job: SlurmJob, recordings: list[Recording]) -> SlurmJob | None:
    """`job` if it is this attempt. Ids repeat between clusters, and wrap around."""
    header = recordings[0].header
    submitted = next(filter(None, (r.request.submit_time for r in recordings)), None)
    if job.attempt is not None and job.attempt > header.attempt:
        # Put back in the queue, it has new times and nothing left of this attempt.
        recent = abs((job.request.submit_time or 0) - recordings[-1].end_time) < 20 * _CLOCK_SLACK_S
        return (
            SlurmJob(job.job_id, job.job, states.REQUEUED, None, header.attempt, None, Request())
            if recent
            else None
        )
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
