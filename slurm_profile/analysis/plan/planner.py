"""The planner: it alone turns what findings need into the next request.

docs/reference/findings.md has its seven rules, and tests/analysis/test_planner.py holds them.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from slurm_profile.analysis.plan import form, own_settings, parts, sizing
from slurm_profile.analysis.plan.needs import CORES, GPUS, MEMORY, TASKS, TIME, Needs
from slurm_profile.analysis.plan.workload import memory_need, shape_need, time_need
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job
from slurm_profile.slurm import states
from slurm_profile.text.durations import parse_slurm_time
from slurm_profile.text.units import (
    MIB,
    parse_count,
    parse_slurm_memory,
    slurm_memory,
    slurm_time,
    whole_minutes,
)

# A run that came this close to a limit gets more next time.
TIGHT_SHARE = 0.9
# What a job that ran out of memory or time gets, as a multiple of what it had.
AFTER_RUNNING_OUT = 2
# An idle job has not shown its need. It keeps this multiple of its peak, and at least this much.
_IDLE_HEADROOM = 2
_LEAST_IDLE_BYTES = 1000 * MIB
# A GPU that works, but for less than this share of the time, waits for the host. Whatever mends
# that is likely to need the job's spare cores and memory.
_WAITING_GPU_SHARES = 0.01, 0.5
# What ran outside profjob may have used all cores. That is no matter if it took only this long, or
# if on one core it would lengthen the job by less than this share.
_BRIEF_S = 2
_SLOWER_SHARE = 0.1
_SIZES: dict[str, Callable[[str], float | None]] = {
    MEMORY: parse_slurm_memory,
    TIME: parse_slurm_time,
}


class Wishes(NamedTuple):
    """The next request, by resource: what to change, and what to keep."""

    changes: dict[str, str]
    kept: dict[str, str]


def wishes_of(job: Job, needs: Sequence[Needs]) -> Wishes:
    """The request that meets the `needs` of all of a job's findings."""
    if job.state == states.PROBED:  # Its limits were those of a few minutes.
        return Wishes({}, {})
    if not job.on_slurm:
        return Wishes(_measured(job, needs), {})
    cuts = _allowed_cuts(job, needs)
    changes = _shape(job, needs, cuts)
    if size_bytes := _memory(job, needs, MEMORY in cuts):
        changes[MEMORY] = slurm_memory(size_bytes)
    if limit_s := _time(job, needs, TIME in cuts):
        changes[TIME] = slurm_time(limit_s)
    return Wishes(changes, _present(job))


def enough_for_all(each: Sequence[Wishes]) -> Wishes:
    """For each resource that all of the jobs have, the largest amount that any of them needs."""
    enough = Wishes({}, {})
    options = (pair for wishes in each for pair in (wishes.kept | wishes.changes).items())
    for name, same in grouped(options, lambda option: option[0]).items():
        if len(same) == len(each):
            most = max((value for _, value in same), key=lambda value: _size(name, value))
            unchanged = any(name not in w.changes and w.kept[name] == most for w in each)
            (enough.kept if unchanged else enough.changes)[name] = most
    return enough


def granted(job: Job, needs: Needs, wishes: Wishes) -> dict[str, str]:
    """Those of the request's changes that answer one finding's needs."""
    if not job.on_slurm:
        return {}
    present = {MEMORY: job.node_limit_bytes, TIME: job.time_limit_s}
    found = {}
    for name, value in wishes.changes.items():
        wanted = needs.raised | needs.lowered
        if now := present.get(name):
            wanted = needs.raised if _size(name, value) > now else needs.lowered
        if name in wanted:
            found[name] = value
    return found


def _size(name: str, value: str) -> float:
    return _SIZES.get(name, parse_count)(value) or 0


def _present(job: Job) -> dict[str, str]:
    kept = {}
    per_task = job.request.cpus_per_task
    # Slurm says 1 for a job that took whole nodes, and repeating that would confine its tasks.
    if per_task and form.asked_cpus(job) >= (job.cpus or math.inf):
        kept[CORES] = str(per_task)
    if job.node_limit_bytes:
        kept[MEMORY] = slurm_memory(job.node_limit_bytes)
    if job.time_limit_s:
        kept[TIME] = slurm_time(job.time_limit_s)
    return kept


def _allowed_cuts(job: Job, needs: Sequence[Needs]) -> set[str]:
    """The resources of which some finding wants less, and which nothing forbids to cut."""
    why = parts.why_only_a_part(job)
    was_idle = any(each.was_idle for each in needs)
    if why == parts.STOPPED and was_idle and not job.shares_request:
        lowered = {name for each in needs if each.was_idle for name in each.lowered}
        return lowered - {TIME} - held_by_script(job)
    if why:
        return set()
    kept = {name for each in needs for name in (*each.keep, *each.raised - {TIME})}
    kept |= held_by_script(job)
    if has_waiting_gpu(job):
        kept |= {CORES, MEMORY}
    if CORES in kept:
        kept.add(TASKS)
    return {name for each in needs for name in each.lowered} - kept


def held_by_script(job: Job) -> set[str]:
    """The resources that only the script's author can cut.

    Steps that run side by side would have to take turns in a smaller job. And a command that was
    not recorded may need much memory, or all of the tasks, however brief it is.
    """
    if job.has_steps_side_by_side:
        return {MEMORY, CORES, TASKS}
    if not job.request.unwrapped_line or job.by_agent or job.stage:
        return set()
    slower_s = (job.allocated_s - job.recorded_s) * ((job.cores or 1) - 1)
    if slower_s > max(_BRIEF_S * (job.cores or 1), _SLOWER_SHARE * job.allocated_s):
        return {MEMORY, CORES, TASKS}
    return {MEMORY, TASKS}


def has_waiting_gpu(job: Job) -> bool:
    return _WAITING_GPU_SHARES[0] <= (job.gpu_utilization or 0) < _WAITING_GPU_SHARES[1]


def _shape(job: Job, needs: Sequence[Needs], cuts: set[str]) -> dict[str, str]:
    """The changes of nodes, tasks, CPUs and GPUs."""
    counts: dict[str, int] = {}
    for each in needs:
        for name, count in each.enough.items():
            if name in cuts:
                counts[name] = max(counts.get(name, 0), count)
    now = form.present_size(job)
    if CORES in counts:
        counts[CORES] = max(counts[CORES], least_cpus_per_task(job))
        if counts.get(TASKS, now.tasks) * counts[CORES] >= (job.usable_cpus or 0):
            counts = {name: n for name, n in counts.items() if name not in (CORES, TASKS)}
    if workers := max((each.worker_cores or each.workers or 0 for each in needs), default=0):
        # The process that starts the workers needs a core too.
        cpus = min(sizing.cpus_for_threads(job, workers + 1), most_cpus_per_task(job))
        if cpus > now.cpus_per_task:
            counts[CORES] = cpus
    return {name: str(count) for name, count in counts.items()}


def least_cpus_per_task(job: Job) -> int:
    """The CPUs for the threads that the command asks for, as far as the job had them."""
    threads = own_settings.threads_per_task(job)
    if threads is None:
        return 1
    now = form.present_size(job)
    return min(sizing.cpus_for_threads(job, threads), now.tasks * now.cpus_per_task)


def most_cpus_per_task(job: Job) -> int:
    """The most CPUs that each of the job's tasks can have on a node like its own."""
    now = form.present_size(job)
    node_cpus = job.request.max_node_cpus or sizing.node_fact(job, "cpus") or 1 << 16
    node_cpus //= job.request.spare_threads
    return max(node_cpus // math.ceil(now.tasks / now.nodes), now.cpus_per_task)


def _memory(job: Job, needs: Sequence[Needs], may_cut: bool) -> int | None:
    """The new memory for each node, or None if it stays."""
    limit_bytes = job.node_limit_bytes
    least_bytes = _least_memory(job, needs)
    if least_bytes > (limit_bytes or 0):
        size_bytes = _within(least_bytes, limit_bytes, job.request.max_node_mem_bytes)
        return size_bytes if size_bytes > (limit_bytes or 0) else None
    if not (may_cut and limit_bytes):
        return None
    size_bytes = fitting_mem_bytes(job, any(each.was_idle for each in needs))
    return size_bytes if size_bytes < limit_bytes else None


def fitting_mem_bytes(job: Job, was_idle: bool = False) -> int:
    """The memory that fits the job's workload, and what its commands set for themselves."""
    need_bytes = max(memory_need(job).amount, own_settings.least_mem_bytes(job))
    size_bytes = sizing.with_memory_headroom(need_bytes, job)
    if was_idle:
        idle_bytes = max(_IDLE_HEADROOM * (job.node_peak_bytes or 0), _LEAST_IDLE_BYTES)
        return max(size_bytes, sizing.round_memory(idle_bytes))
    return size_bytes


def _least_memory(job: Job, needs: Sequence[Needs]) -> int:
    """The memory to request if the present request is not enough, and else 0."""
    limit_bytes = job.node_limit_bytes or 0
    known = memory_need(job)
    peak_bytes = job.node_peak_bytes or 0
    wanted = []
    is_trusted = known.ran_out or not known.run.mem_is_slurms
    if limit_bytes and is_trusted and known.amount > TIGHT_SHARE * limit_bytes:
        wanted.append(known.amount)
    if own_settings.set_mem_bytes(job) > limit_bytes > 0:
        wanted.append(own_settings.set_mem_bytes(job))
    for each in needs:
        if each.least_mem_bytes:
            wanted.append(each.least_mem_bytes)
        if each.heap_bytes:
            wanted.append(own_settings.mem_with_heap_bytes(job, each.heap_bytes))
        if each.workers and peak_bytes:
            wanted.append(each.mem_factor * peak_bytes)
    sizes = []
    if wanted and sizing.with_memory_headroom(max(wanted), job) > limit_bytes:
        sizes.append(sizing.with_memory_headroom(max(wanted), job))
    if any(MEMORY in each.ran_out_of for each in needs) and (limit_bytes or peak_bytes):
        sizes.append(sizing.round_memory(AFTER_RUNNING_OUT * max(limit_bytes, peak_bytes)))
    return max(*sizes, fitting_mem_bytes(job)) if sizes else 0


def _time(job: Job, needs: Sequence[Needs], may_cut: bool) -> int | None:
    """The new time limit, or None if it stays."""
    limit_s = job.time_limit_s
    if not limit_s:
        return None
    need_s = time_need(job).amount
    fitting_s = sizing.with_time_headroom(need_s, job)
    least_s = 0.0
    if any(TIME in each.ran_out_of for each in needs):
        least_s = whole_minutes(AFTER_RUNNING_OUT * limit_s)
        if need_s > AFTER_RUNNING_OUT * job.allocated_s / sizing.TIME_HEADROOM:
            least_s = max(least_s, fitting_s)
    elif need_s > TIGHT_SHARE * limit_s:
        least_s = fitting_s
    slower_s = max((each.least_time_s or 0 for each in needs), default=0)
    slower_s = sizing.round_time(slower_s) if not parts.why_only_a_part(job) else 0
    if max(least_s, slower_s) > limit_s:
        if any(each.was_idle or each.is_session for each in needs):
            return None
        size_s = _within(max(least_s, slower_s), limit_s, job.request.max_time_s)
        return size_s if size_s > limit_s else None
    size_s = max(fitting_s, slower_s)
    return size_s if may_cut and size_s < limit_s else None


def _within(wanted: float, now: float | None, most: float | None) -> int:
    """As much of what is `wanted` as the partition gives. A job that had more is exempt."""
    return int(wanted if not most or (now or 0) > most else min(wanted, most))


def _measured(job: Job, needs: Sequence[Needs]) -> dict[str, str]:
    """The request that a run outside Slurm would need on a cluster, from what it used."""
    if not parts.ran_to_its_end(job) or job.unmeasured or not job.recordings:
        return {}
    options = {TIME: slurm_time(sizing.with_time_headroom(time_need(job).amount))}
    if job.gpus:
        options[GPUS] = str(job.gpus)
    if shape := shape_need(job):
        cpus = max(shape.cpus_per_task, least_cpus_per_task(job))
        cpus = min(cpus, job.cpus or cpus)
        workers = (each.worker_cores or each.workers for each in needs)
        options[CORES] = str(max([cpus, *(count + 1 for count in workers if count)]))
    if memory_need(job).amount and not job.mem_doubt:
        factor = max((each.mem_factor for each in needs), default=1)
        grown_bytes = sizing.with_memory_headroom(factor * (job.node_peak_bytes or 0), job)
        options[MEMORY] = slurm_memory(max(fitting_mem_bytes(job), grown_bytes))
    return options
