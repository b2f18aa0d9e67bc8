"""Which jobs of one name are runs of one workload."""

import re

from slurm_profile.model.job import Job
from slurm_profile.system.program_names import is_general

# Slurm names a job after its script, and these names are given to scripts of every kind.
_PLAIN_NAME = re.compile(
    r"(?i)((my|run|submit|slurm|batch|sbatch|job|script|test|launch|main|wrap|unnamed|interactive)"
    r"[-_]?){1,3}\d*(\.\w+)?"
)


def workload_of(job: Job) -> str:
    """A short name for a job's workload.

    It is the job's stage, or its program if the job's name says nothing, or else that name.
    """
    stage = None if job.is_named else job.stage
    if stage and stage.name:
        return stage.name
    return job.program if job.program and _says_nothing(job) else job.name


def are_apart(one: Job, other: Job) -> bool:
    """Whether two jobs of one name are known to be different workloads."""
    if _is_named(one) or _is_named(other):
        return False
    if one.stage and other.stage and one.stage.name and other.stage.name:
        return one.stage.name != other.stage.name
    if not (one.program and other.program):
        return False
    # A script's busiest command may change from run to run, and one may have ended early.
    return one.program not in _programs(other) and other.program not in _programs(one)


def are_one_workload(one: Job, other: Job) -> bool:
    """Whether two jobs of one name are so alike that each is evidence for the other."""
    if are_apart(one, other):
        return False
    if _is_named(one) or _is_named(other) or not _says_nothing(one):
        return True
    if one.stage and other.stage:  # If the rules are unknown, any may be the same.
        return True
    known = all(job.program and not is_general(job.program) for job in (one, other))
    return known or bool(one.command and one.command == other.command)


def _is_named(job: Job) -> bool:
    """Whether the user named the workload.

    Older recordings do not say, so their name counts unless it is a plain one or has a stage.
    """
    return not (job.stage or _has_plain_name(job)) if job.is_named is None else job.is_named


def _says_nothing(job: Job) -> bool:
    return not job.is_named and (_has_plain_name(job) or job.stage is not None)


def _has_plain_name(job: Job) -> bool:
    return is_general(job.name) or bool(_PLAIN_NAME.fullmatch(job.name))


def _programs(job: Job) -> set[str | None]:
    return {job.program, *(run.program for r in job.recordings for run in r.command_runs)}
