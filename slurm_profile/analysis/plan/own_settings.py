"""What a job's command sets for itself, below which a request must not go."""

import math

from slurm_profile.model.job import Job
from slurm_profile.model.recording import BUFFER_BYTES, HEAP_BYTES, OWN_SETTING, THREADS, CommandUse
from slurm_profile.system.program_names import MPI_LAUNCHERS
from slurm_profile.text.units import MIB, parse_count, parse_slurm_memory

# What Java needs beside its heap: for its code, its threads and its collector.
JVM_BYTES = 128 * MIB
# Without -Xmx, Java's heap may grow to this share of the memory that the job is confined to.
_DEFAULT_HEAP_SHARE = 0.25
_FULL_SHARE = 0.9


def heap_bytes(job: Job) -> int | None:
    """The largest heap that a Java process of the job was allowed, as by `-Xmx`."""
    return _setting(job, HEAP_BYTES)


def java_of(job: Job) -> CommandUse | None:
    return next((use for use in job.commands if use.name == "java"), None)


def mem_with_heap_bytes(job: Job, size_bytes: float) -> float:
    """The memory on a node if each task's Java fills a heap of this size."""
    return _node_tasks(job) * (size_bytes + JVM_BYTES)


def set_mem_bytes(job: Job) -> float:
    """The memory on a node that the job's commands were told to use. 0 if they were not."""
    size_bytes = float(_setting(job, BUFFER_BYTES) or 0) * _node_tasks(job)
    if heap := heap_bytes(job):
        size_bytes = max(size_bytes, mem_with_heap_bytes(job, heap))
    return size_bytes


def least_mem_bytes(job: Job) -> float:
    """The memory on a node below which a cut would starve the job's commands."""
    java = java_of(job)
    if java and not heap_bytes(job):
        return max(set_mem_bytes(job), (java.mem_bytes or 0) / _DEFAULT_HEAP_SHARE)
    return set_mem_bytes(job)


def threads_per_task(job: Job) -> int | None:
    """The threads or workers that the command asks for, if so many were seen to run."""
    count = _setting(job, THREADS)
    if not count or not any(max(use.threads, use.processes) >= count for use in job.commands):
        return None
    if any(use.name in MPI_LAUNCHERS for use in job.commands):
        return math.ceil(count / (job.request.tasks or 1))
    return count


def srun_options(job: Job) -> dict[str, str]:
    """The options by which the job's sruns size their own steps. A value may be empty."""
    words = (word.partition("=") for word in (job.request.srun_form or "").split())
    return {name: value for name, _, value in words}


def exceeded_step_bytes(job: Job) -> int | None:
    """For a job that ran out of memory: its step's own limit, if that and not the job's was hit."""
    step_bytes = parse_slurm_memory(srun_options(job).get("mem", ""))
    near_bytes = _FULL_SHARE * (job.node_limit_bytes or 0)
    if step_bytes and max(step_bytes, job.node_peak_bytes or 0) < near_bytes:
        return step_bytes
    return None


def _setting(job: Job, key: str) -> int | None:
    recordings = [*job.recordings, *(r for step in job.steps for r in step.recordings)]
    values = (parse_count(each.named(OWN_SETTING).get(key)) for each in recordings)
    return max(filter(None, values), default=None)


def _node_tasks(job: Job) -> int:
    return max((node.tasks for node in job.node_uses), default=1)
