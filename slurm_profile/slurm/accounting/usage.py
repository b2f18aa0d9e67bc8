"""What a job used, from the lines that `sacct` gives for its steps."""

import itertools
import math
from typing import NamedTuple

from slurm_profile.slurm import states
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
from slurm_profile.slurm.fields import MAX_BYTES, parse_bytes, parse_state, parse_tres, remembered
from slurm_profile.slurm.hostlist import expand_hosts
from slurm_profile.slurm.task import SPECIAL_STEPS
from slurm_profile.text.units import MIB, parse_count

# These run as one task, on the job's first node or on each of them.
_ONE_TASK_STEPS = frozenset(SPECIAL_STEPS.values())
# This step only holds the allocation.
EXTERN = "extern"
# The shell of an `salloc`.
INTERACTIVE = "interactive"
_KILLED = (states.CANCELLED, states.TIMEOUT, states.OUT_OF_MEMORY, "NODE_FAIL", "PREEMPTED")
# `TotalCPU` has only the processes that their parents waited for. If it shows a killed step with
# fewer busy cores than this, the step's work is most likely missing from it.
_LEAST_CREDIBLE_CORES = 0.5
_GOOD_SHARE = 0.2


class Memory(NamedTuple):
    """A peak of memory: in all, and on the fullest node."""

    total_bytes: int
    node_bytes: int
    estimated: bool
    # It is the sum over steps that ran at the same time.
    side_by_side: bool = False


class Step:
    """What a step's line says. `task_bytes` is `MaxRSS`: the peak of one task, the largest."""

    __slots__ = ("name", "nodes", "read_bytes", "row", "task_bytes", "tasks", "total_bytes")

    def __init__(self, row: Row) -> None:
        self.row = row
        self.name = row.jobid.partition(".")[2]
        self.task_bytes = bytes_in(row.maxrss) or 0
        self.total_bytes = bytes_in(item_in(row.tresusageintot, "mem")) or 0
        self.read_bytes = bytes_in(item_in(row.tresusageintot, "fs/disk"))
        self.tasks: int | None = 1
        self.nodes: int | None = 1
        if self.name not in _ONE_TASK_STEPS:
            self.tasks = first_count(row.ntasks) or (1 if cpus_of(row) == 1 else None)
            self.nodes = nodes_of(row)

    @property
    def was_killed(self) -> bool:
        if self.row.state == states.COMPLETED or self.name == EXTERN:
            return False
        return parse_state(self.row.state) in _KILLED

    @property
    def sampled_cpu_s(self) -> float | None:
        """The CPU time that Slurm saw while the step ran, which includes killed processes."""
        if text := item_in(self.row.tresusageintot, "cpu"):
            # Only sacct's JSON has a plain number, of milliseconds.
            return int(text) / 1000 if text.isdecimal() and len(text) < 19 else duration_in(text)
        each_s = duration_in(self.row.avecpu)
        return each_s * self.tasks if each_s is not None and self.tasks else None

    @property
    def span(self) -> tuple[float, float] | None:
        """The start and the end of a step that srun started."""
        if self.name in _ONE_TASK_STEPS:
            return None
        start = time_in(self.row.start)
        end = time_in(self.row.end)
        return (start, end) if start and end and start < end else None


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
    if not (row.usercpu and row.systemcpu):
        return 0.0
    user_s = duration_in(row.usercpu)
    system_s = duration_in(row.systemcpu)
    return user_s + system_s if user_s is not None and system_s is not None else 0.0


def job_cpu_s(job: Row, steps: list[Step], killed: list[Step]) -> float | None:
    """A job's CPU time, 0 if sacct shows none, and None if a `killed` step's is missing."""
    total_s = cpu_s_of(job)
    if total_s and not killed:
        return total_s
    counted_s = sum(cpu_s_of(step.row) for step in steps)
    missed_s = 0.0
    for step in steps:
        own_s = cpu_s_of(step.row)
        if own_s and step not in killed:
            continue
        if (sampled_s := step.sampled_cpu_s) is not None:
            missed_s += max(sampled_s - own_s, 0)
        elif step in killed and _is_incredible(step, max(total_s, counted_s)):
            return None
    return max(total_s, counted_s) + missed_s


def _is_incredible(killed: Step, job_cpu_s: float) -> bool:
    return job_cpu_s < _LEAST_CREDIBLE_CORES * (elapsed_s_of(killed.row, None) or 0)


def peak_memory(steps: list[Step], job_nodes: int) -> Memory | None:
    """The largest step's peak, or the sum over steps that srun ran side by side."""
    largest = None
    most_node_bytes = 0
    started_by_srun = []
    for step in steps:
        if not (step.task_bytes or step.total_bytes):
            continue
        if not (step.total_bytes or step.tasks):
            return None  # One task's peak, of an unknown number of tasks, says nothing.
        peak = _step_memory(step, job_nodes)
        if largest is None or peak > largest:
            largest = peak
        if peak[1] > most_node_bytes:
            most_node_bytes = peak[1]
        if step.name not in _ONE_TASK_STEPS:
            started_by_srun.append((step, peak[0]))
    if largest is None:
        return None
    total_bytes, _, estimated = largest
    together = _most_together(started_by_srun) if len(started_by_srun) > 1 else 0
    if together <= total_bytes:
        return Memory(total_bytes, most_node_bytes, estimated)
    return Memory(together, max(most_node_bytes, together // job_nodes), True, side_by_side=True)


def exceeded_limit_bytes(killed: list[Step]) -> int | None:
    """The memory on a node of the largest of srun's steps that was killed for its memory."""
    sizes = [
        (parse_bytes(parse_tres(step.row.alloctres).get("mem"), MIB) or 0) // (step.nodes or 1)
        for step in killed
        if step.name.isdecimal() and parse_state(step.row.state) == states.OUT_OF_MEMORY
    ]
    return min(max(sizes, default=0), MAX_BYTES) or None


def busiest_step_cores(steps: list[Step], job_cpu_s: float | None) -> float | None:
    """The most cores that one step kept busy, among those that did a good part of the work."""
    if len(steps) < 2 or not job_cpu_s:
        return None
    most = 0.0
    for step in steps:
        if step.name.isdecimal() and (cpu_s := cpu_s_of(step.row)) > _GOOD_SHARE * job_cpu_s:
            most = max(most, cpu_s / ((elapsed_s_of(step.row, None) or math.inf) + 1))
    return most or None


def merged_memory(job: Row, nodes: int) -> Memory | None:
    """The peak of a job without steps, in a file where someone has merged those into its line."""
    task_bytes = bytes_in(job.maxrss)
    if not task_bytes:
        return None
    total_bytes = task_bytes * (first_count(job.ntasks) or 1)
    return Memory(total_bytes, max(task_bytes, total_bytes // nodes), True)


def read_bytes(steps: list[Step]) -> int | None:
    return _sum_of_known([step.read_bytes for step in steps])


def written_bytes(steps: list[Step]) -> int | None:
    lists = [step.row.tresusageouttot for step in steps]
    return _sum_of_known([bytes_in(item_in(text, "fs/disk")) for text in lists if text])


def gpu_steps(steps: list[Step]) -> list[GpuFigures]:
    """The GPU figures of those steps that have any."""
    found = []
    for step in steps:
        if "gres/gpuutil" in step.row.tresusageintot:
            span = step.span
            elapsed_s = elapsed_s_of(step.row, span[0] if span else None)
            if figures := gpu_figures(parse_tres(step.row.tresusageintot), elapsed_s):
                found.append(figures)
    return found


def energy_of(job: Row, steps: list[Step]) -> float | None:
    """The job's energy. Slurm may give it only for the step that holds the allocation."""
    if joules := _energy_j(job):
        return joules
    for step in steps:
        if step.name == EXTERN:
            return _energy_j(step.row)
    return None


def used_nodes(steps: list[Step], job_nodes: int) -> int | None:
    """On how many nodes the job's script and its steps ran, if their lines tell."""
    working = [step for step in steps if step.name != EXTERN]
    if job_nodes in [step.nodes for step in working]:
        return job_nodes
    if len(working) < 2:
        return working[0].nodes if working else None
    lists = {step.row.nodelist for step in working}
    if any(not text or text.endswith("+") for text in lists):
        return None
    try:
        return len({host for text in lists for host in expand_hosts(text)})
    except ValueError:
        return None


def _step_memory(step: Step, job_nodes: int) -> tuple[int, int, bool]:
    """The fields of a step's `Memory`. Without Slurm's total, each task counts as the largest."""
    if step.tasks == 1:
        total_bytes = step.total_bytes or step.task_bytes
        return total_bytes, total_bytes, False
    tasks = step.tasks or 1
    nodes = step.nodes or job_nodes
    total_bytes = step.total_bytes or step.task_bytes * tasks
    fullest_bytes = max(step.task_bytes * math.ceil(tasks / nodes), total_bytes // nodes)
    return total_bytes, min(fullest_bytes, total_bytes), not step.total_bytes


def _most_together(steps: list[tuple[Step, int]]) -> int:
    """The largest sum of the peaks of steps that ran at the same time."""
    changes = []
    for step, size_bytes in steps:
        if span := step.span:
            changes += [(span[0], size_bytes), (span[1], -size_bytes)]
    return max(itertools.accumulate(change for _, change in sorted(changes)), default=0)


def _sum_of_known(sizes: list[int | None]) -> int | None:
    if sizes.count(None) == len(sizes):
        return None
    return min(sum(filter(None, sizes)), MAX_BYTES)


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
