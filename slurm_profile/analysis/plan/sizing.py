"""What a job needed, with headroom, in the units that Slurm takes."""

import math
from typing import NamedTuple

from slurm_profile.analysis.plan import form, own_settings
from slurm_profile.analysis.plan.endings import (
    SIGNAL_EARLY_S,
    idle_cores_of_node,
    ran_out_of_memory,
)
from slurm_profile.model.job import Job
from slurm_profile.model.profile import PYTHON
from slurm_profile.query.jobs.merge.combine import cores_needed
from slurm_profile.slurm.script.engines import SNAKEMAKE
from slurm_profile.system.program_names import MPI_DAEMONS, MPI_LAUNCHERS
from slurm_profile.text.units import GIB, HOUR_S, MIB, parse_count

# The next run's peak may be higher, and profjob itself lives in the job's memory too.
MEMORY_HEADROOM = 1.25
LEAST_SPARE_BYTES = 64 * MIB
# Every task is a Python process for a moment, before it becomes the workload.
STARTING_TASK_BYTES = 8 * MIB
# Snakemake runs two copies of itself in each job, outside a wrapper in its rule.
SNAKEMAKE_BYTES = 250 * MIB
# A timeout loses the whole run, while spare time is never charged.
TIME_HEADROOM = 1.5
LEAST_SPARE_S = 240

# A job whose busy cores lie between these two values has one working thread.
SERIAL_CORES = 0.5, 1.25

# With this share of its CPU time in the interpreter, a Python process runs one thread at a time.
_GIL_SHARE = 0.85
# Less work than this is only a program starting up.
_LEAST_WORK_S = 5
# The workers of a pool live for more than this share of the run.
_LASTING_SHARE = 0.5

_MPI_LAUNCHERS = (*MPI_LAUNCHERS, *MPI_DAEMONS)


class Shape(NamedTuple):
    """Tasks and CPUs that would have done the job, and how many CPUs Slurm would then give."""

    tasks: int
    cpus_per_task: int
    cpus: int


def needed_shape(job: Job) -> Shape | None:
    """The tasks and CPUs that the job needed.

    Every task that really ran is kept, since fewer might not be the same computation.
    """
    nodes = job.node_uses
    if job.unmeasured or not nodes or any(node.cores_needed is None for node in nodes):
        return None
    tasks = [node.tasks for node in nodes]
    if job.request.tasks and any(use.name.startswith(_MPI_LAUNCHERS) for use in job.commands):
        tasks = [max(count, job.request.tasks // len(nodes)) for count in tasks]
    cores = max(
        math.ceil((node.cores_needed or 1) / count)
        for node, count in zip(nodes, tasks, strict=True)
    )
    if is_held_by_gil(job):
        cores = 1
    # Each busy thread gets a core of its own: two on one would be slower. Slurm gives whole cores.
    per_core = job.threads_per_core // job.request.spare_threads if cores * sum(tasks) > 1 else 1
    per_task = cores * per_core
    return Shape(sum(tasks), per_task, sum(form.cpus_for(job, n, per_task) for n in tasks))


def cpus_while_working(job: Job) -> int:
    """The CPUs that a task needed, leaving out the time in which the job was idle."""
    cores = 1
    for recording in job.recordings:
        working = [level for level in recording.demand if level.cores > idle_cores_of_node(job)]
        if sum(level.seconds for level in working) >= _LEAST_WORK_S:
            each = (cores_needed(working) or 1) / max(recording.header.tasks, 1)
            cores = max(cores, math.ceil(each))
    return cpus_for_threads(job, cores) if cores > 1 else 1


def cpus_for_threads(job: Job, threads: int) -> int:
    """The CPUs to ask for, so that each of a task's threads has a core."""
    return threads * (job.threads_per_core // job.request.spare_threads)


def is_held_by_gil(job: Job) -> bool:
    """Whether the job is one Python process, whose threads took turns on one core.

    Such threads wake each other all the time, so they seem to be waiting for a CPU.
    """
    if waits_for_gil(job, _GIL_SHARE):
        return True
    if not (job.profile and job.commands and job.cpu_s):
        return False
    busiest = job.commands[0]
    is_alone = busiest.processes == 1 and busiest.cpu_s > _GIL_SHARE * job.cpu_s
    is_serial = job.cpu_s < SERIAL_CORES[1] * job.recorded_s
    return is_alone and is_serial and job.profile.share(PYTHON) >= _GIL_SHARE


def waits_for_gil(job: Job, least_share: float) -> bool:
    """Whether threads waited for the GIL in this share of the time, and each task used one core."""
    if not (job.wall and job.cpu_s):
        return False
    sampling = job.wall.sampling
    is_serial = job.cpu_s < SERIAL_CORES[1] * sampling.leaders * job.recorded_s
    is_bound = sampling.gil_bound_s >= max(least_share, 0.01) * job.wall.total_s
    return is_bound and is_serial and sampling.leaders <= sum(n.tasks for n in job.node_uses)


def workers_cpu_s(job: Job) -> list[float]:
    """The CPU time of each process that shared the work: long-lived, and about as busy as any."""
    uses = (use for recording in job.recordings for use in recording.processes)
    times_s = [use.cpu_s for use in uses if (use.elapsed_s or 0) > _LASTING_SHARE * job.recorded_s]
    most_s = max(times_s, default=0)
    return [time_s for time_s in times_s if time_s >= most_s / 2]


def node_need_bytes(job: Job) -> float:
    """The memory that a job needed on a node: its peak, or the limit at which it ran out.

    It is 0 if neither is known.
    """
    limit_bytes = None
    if ran_out_of_memory(job):
        limit_bytes = own_settings.exceeded_step_bytes(job) or job.node_limit_bytes
    return max(job.node_peak_bytes or 0, limit_bytes or 0)


def used_nodes(job: Job) -> int:
    """The nodes on which a job's steps ran, by Slurm's accounting. If in doubt, all of them."""
    nodes = job.nodes or 1
    used = min(job.used_nodes or nodes, nodes)
    if job.cpu_s is None or not (job.cpus and job.recorded_s):
        return nodes
    # More CPU time than those nodes could give is work that was started outside its steps.
    return used if job.cpu_s / job.recorded_s <= 1.05 * job.cpus * used / nodes else nodes


def node_fact(job: Job, key: str) -> int | None:
    """A number from the inventory of the job's first node."""
    return parse_count(job.node_uses[0].machine.get(key)) if job.node_uses else None


def with_memory_headroom(peak_bytes: float, job: Job) -> int:
    if job.recordings and not job.by_agent and job.stage and job.stage.engine == SNAKEMAKE:
        peak_bytes += SNAKEMAKE_BYTES
    starting_bytes = STARTING_TASK_BYTES * max((node.tasks for node in job.node_uses), default=1)
    least_bytes = max(peak_bytes, starting_bytes) + LEAST_SPARE_BYTES
    return round_memory(max(peak_bytes * MEMORY_HEADROOM, least_bytes))


def round_memory(size_bytes: float) -> int:
    return _round_up(size_bytes, GIB if size_bytes > 4000 * MIB else 100 * MIB)


def with_time_headroom(elapsed_s: float, job: Job | None = None) -> int:
    """The limit for a run of that length. A `job`'s run must end before its `--signal` comes."""
    warning_s = job.request.warning_s + SIGNAL_EARLY_S if job and job.request.warning_s else 0
    return round_time(max(elapsed_s * TIME_HEADROOM + warning_s, elapsed_s + LEAST_SPARE_S))


def round_time(seconds: float) -> int:
    return _round_up(seconds, 300 if seconds < 2 * HOUR_S else 1800)


def _round_up(value: float, step: int) -> int:
    return math.ceil(value / step) * step
