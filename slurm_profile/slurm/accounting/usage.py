"""What a job used, from the lines that `sacct` gives for its steps."""

import itertools
import math
from typing import NamedTuple

from slurm_profile.slurm.accounting.cells import (
    MAX_DURATION_S,
    Row,
    bytes_in,
    duration_in,
    first_count,
    item_in,
    time_in,
)
from slurm_profile.slurm.accounting.devices import GpuFigures, energy_j, gpu_figures
from slurm_profile.slurm.fields import MAX_BYTES, parse_tres, remembered
from slurm_profile.slurm.hostlist import expand_hosts
from slurm_profile.slurm.task import SPECIAL_STEPS
from slurm_profile.text.units import parse_count

# These run as one task, on the job's first node or on each of them.
_ONE_TASK_STEPS = frozenset(SPECIAL_STEPS.values())
# This step only holds the allocation.
EXTERN = ".extern"


class Memory(NamedTuple):
    """A peak of memory: in all, and on the fullest node."""

    total_bytes: int
    node_bytes: int
    estimated: bool


def nodes_of(row: Row) -> int | None:
    """How many nodes a job or a step had."""
    return _nodes(row.nnodes, row.allocnodes, row.alloctres) or _nodes_listed(row)


def cpus_of(row: Row) -> int | None:
    """How many CPUs a job or a step had."""
    return _cpus(row.alloccpus, row.ncpus, row.alloctres, row.reqcpus, row.reqtres)


def elapsed_s_of(row: Row, start_time: float | None) -> float | None:
    seconds: float | None = duration_in(row.elapsed)
    if seconds is None or seconds >= MAX_DURATION_S:
        seconds = parse_count(row.elapsedraw)
    if seconds is None or seconds >= MAX_DURATION_S:
        end_time = time_in(row.end)
        seconds = end_time - start_time if start_time and end_time else None
    return float(seconds) if seconds is not None and 0 <= seconds < MAX_DURATION_S else None


def cpu_s_of(row: Row) -> float:
    """The CPU time of a job or a step, and 0 if its line does not tell."""
    if total_s := duration_in(row.totalcpu):
        return total_s
    user_s = duration_in(row.usercpu)
    system_s = duration_in(row.systemcpu)
    return user_s + system_s if user_s is not None and system_s is not None else 0.0


def step_name(step: Row) -> str:
    return step.jobid.partition(".")[2]


def step_size(step: Row) -> tuple[int | None, int | None]:
    """A step's tasks and nodes."""
    if step_name(step) in _ONE_TASK_STEPS:
        return 1, 1
    tasks = first_count(step.ntasks)
    if tasks is None and cpus_of(step) == 1:
        tasks = 1
    return tasks, nodes_of(step)


def peak_memory(
    steps: list[Row], sizes: list[tuple[int | None, int | None]], job_nodes: int
) -> Memory | None:
    """The largest step's peak, or the sum over steps that srun ran side by side.

    `sizes` has each step's tasks and nodes.
    """
    peaks = []
    started_by_srun = []
    for step, (tasks, nodes) in zip(steps, sizes, strict=True):
        # `MaxRSS` is the peak of one task, the largest.
        task_bytes = bytes_in(step.maxrss) or 0
        total_bytes = bytes_in(item_in(step.tresusageintot, "mem")) or 0
        if not (task_bytes or total_bytes):
            continue
        if not (total_bytes or tasks):
            return None  # One task's peak, of an unknown number of tasks, says nothing.
        peak = _step_memory(task_bytes, total_bytes, tasks, nodes or job_nodes)
        peaks.append(peak)
        if step_name(step) not in _ONE_TASK_STEPS:
            started_by_srun.append((step, peak[0]))
    if not peaks:
        return None
    total_bytes, _, estimated = max(peaks)
    node_bytes = max([peak[1] for peak in peaks])
    together = _most_together(started_by_srun) if len(started_by_srun) > 1 else 0
    if together <= total_bytes:
        return Memory(total_bytes, node_bytes, estimated)
    return Memory(together, max(node_bytes, together // job_nodes), True)


def merged_memory(job: Row, nodes: int) -> Memory | None:
    """The peak of a job without steps, in a file where someone has merged those into its line."""
    task_bytes = bytes_in(job.maxrss)
    if not task_bytes:
        return None
    total_bytes = task_bytes * (first_count(job.ntasks) or 1)
    return Memory(total_bytes, max(task_bytes, total_bytes // nodes), True)


def disk_bytes(lists: list[str]) -> int | None:
    """The sum of `fs/disk` over the steps' lists of usage. Unknown if none has it."""
    sizes = [bytes_in(item_in(text, "fs/disk")) for text in lists if text]
    known = [size for size in sizes if size is not None]
    return min(sum(known), MAX_BYTES) if known else None


def gpu_steps(steps: list[Row]) -> list[GpuFigures]:
    """The GPU figures of those steps that have any."""
    found = []
    for step in steps:
        if "gres/gpuutil" in step.tresusageintot:
            span = None if step_name(step) in _ONE_TASK_STEPS else _span(step)
            elapsed_s = elapsed_s_of(step, span[0] if span else None)
            found.append(gpu_figures(parse_tres(step.tresusageintot), elapsed_s))
    return [each for each in found if each]


def energy_of(job: Row, steps: list[Row]) -> float | None:
    """Slurm may give the energy only for the step that holds the allocation."""
    if joules := _energy_j(job):
        return joules
    return next((_energy_j(step) for step in steps if step.jobid.endswith(EXTERN)), None)


def used_nodes(
    steps: list[Row], sizes: list[tuple[int | None, int | None]], job_nodes: int
) -> int | None:
    """On how many nodes the job's script and its steps ran, if their lines tell."""
    working = [
        (step, nodes)
        for step, (_, nodes) in zip(steps, sizes, strict=True)
        if not step.jobid.endswith(EXTERN)
    ]
    if any(nodes == job_nodes for _, nodes in working):
        return job_nodes
    if len(working) < 2:
        return working[0][1] if working else None
    lists = {step.nodelist for step, _ in working}
    if any(not text or text.endswith("+") for text in lists):
        return None
    try:
        return len({host for text in lists for host in expand_hosts(text)})
    except ValueError:
        return None


def _step_memory(
    task_bytes: int, told_bytes: int, tasks: int | None, nodes: int
) -> tuple[int, int, bool]:
    """The fields of a step's `Memory`. If Slurm has not told the total, all tasks were as large."""
    if tasks == 1:
        total_bytes = told_bytes or task_bytes
        return total_bytes, total_bytes, False
    tasks = tasks or 1
    total_bytes = told_bytes or task_bytes * tasks
    fullest_bytes = max(task_bytes * math.ceil(tasks / nodes), total_bytes // nodes)
    return total_bytes, min(fullest_bytes, total_bytes), not told_bytes


def _most_together(steps: list[tuple[Row, int]]) -> int:
    """The largest sum of the peaks of steps that ran at the same time."""
    changes = []
    for step, size_bytes in steps:
        if span := _span(step):
            changes += [(span[0], size_bytes), (span[1], -size_bytes)]
    return max(itertools.accumulate(change for _, change in sorted(changes)), default=0)


def _span(step: Row) -> tuple[float, float] | None:
    start = time_in(step.start)
    end = time_in(step.end)
    return (start, end) if start and end and start < end else None


def _energy_j(row: Row) -> float | None:
    return energy_j(row.consumedenergyraw or row.consumedenergy, row.alloctres)


@remembered
def _nodes(nnodes: str, allocnodes: str, alloctres: str) -> int | None:
    return first_count(nnodes, allocnodes, parse_tres(alloctres).get("node"))


def _nodes_listed(row: Row) -> int | None:
    if not row.nodelist or row.nodelist.endswith("+"):
        return first_count(row.reqnodes)
    try:
        return len(expand_hosts(row.nodelist))
    except ValueError:
        return None


@remembered
def _cpus(alloccpus: str, ncpus: str, alloctres: str, reqcpus: str, reqtres: str) -> int | None:
    given = parse_tres(alloctres).get("cpu")
    asked = parse_tres(reqtres).get("cpu")
    return first_count(alloccpus, ncpus, given, reqcpus, asked)
