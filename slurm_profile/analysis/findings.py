"""Findings: what went wrong or to waste, and the request that would put it right."""

import math
from collections.abc import Callable
from typing import NamedTuple

from slurm_profile.analysis import sizing
from slurm_profile.jobs.coverage import mostly_unrecorded, unwatched_s
from slurm_profile.jobs.model import TABLE, Job
from slurm_profile.slurm import states
from slurm_profile.text import counted, listed, printable
from slurm_profile.units import (
    GIB,
    HOUR_S,
    MIB,
    show_bytes,
    show_duration,
    show_number,
    show_percent,
    slurm_memory,
    slurm_time,
)

CRITICAL, WARNING, INFO = "critical", "warning", "info"

# A shorter run is mostly start-up, and says little about what the work needs.
SHORTEST_S = 5
# Slurm looks at a job's memory every 30 s by default, so it knows little of a short one.
SHORTEST_ACCOUNTED_S = 120
# Of a job that was not recorded only the mean is known, so half its cores must have been idle.
ACCOUNTED_IDLE_SHARE = 0.5
# Cores are worth mentioning when at least this share of them could go.
IDLE_SHARE = 0.25
# A node is idle below this many busy cores, if another was ten times as busy.
IDLE_NODE_CORES = 0.02
# A program that only opens a GPU keeps it busy for less than this share of the time.
UNUSED_GPU_SHARE = 0.01
# Memory is worth mentioning when under half was used, and another job could use the rest.
UNUSED_MEMORY_SHARE, UNUSED_MEMORY_BYTES = 0.5, 512 * MIB
# A generous limit is prudent. Four times the need only keeps a job out of the queue's gaps.
UNUSED_TIME_SHARE, UNUSED_TIME_S = 0.75, 900
# A job killed with its memory this full was killed for it, even if nothing says so.
# Without cgroups, Slurm cancels a job that it finds over its limit.
FULL_MEMORY_SHARES = {states.FAILED: 0.9, states.CUT_SHORT: 0.9, states.CANCELLED: 1.0}


class Finding(NamedTuple):
    """`options` are the sbatch options of the fix. The hours are what is at stake."""

    id: str
    severity: str
    headline: str
    evidence: str
    fix: str
    options: dict[str, str]
    core_hours: float
    gpu_hours: float = 0

    @property
    def message(self) -> str:
        return f"{self.headline} {self.evidence}"


def findings_of(job: Job) -> list[Finding]:
    """The most costly first."""
    found = filter(None, (check(job) for check in CHECKS if job.source != TABLE))
    return sorted(found, key=lambda f: (f.severity != CRITICAL, -f.gpu_hours, -f.core_hours))


def out_of_memory(job: Job) -> Finding | None:
    peak, limit = sizing.node_peak_bytes(job), sizing.node_limit_bytes(job)
    certain = job.state == states.OUT_OF_MEMORY or job.usage.oom_kills
    killed = job.exit_code == 137 or job.cut_short
    full = FULL_MEMORY_SHARES.get(job.state)
    # In the accounts, a job that has only filled its page cache looks full too.
    likely = killed and full and peak and limit and peak >= full * limit and not job.accounted
    if not (certain or likely):
        return None
    evidence = (
        f"The last peak that was seen is {show_bytes(peak)}" if peak else "Its peak is unknown"
    )
    evidence += f", of {show_bytes(limit)} on a node." if limit else "."
    fix, options = "Give it more memory, or a smaller problem.", {}
    if job.on_slurm and (limit or peak):
        size = sizing.round_memory(2 * max(limit or 0, peak or 0))
        node_bytes = sizing.node_fact(job, "mem_bytes")
        options = {"mem": slurm_memory(size)}
        fix = f"Request {_typed(options)}. It was stopped before it showed its real need"
        fix += (
            ", and that takes a partition with larger nodes."
            if size > (node_bytes or size)
            else "."
        )
    headline = f"The job {'ran' if certain else 'most likely ran'} out of memory."
    return Finding("out_of_memory", CRITICAL, headline, evidence, fix, options, _core_hours(job))


def timeout(job: Job) -> Finding | None:
    if job.state != states.TIMEOUT:
        return None
    limit_s = job.time_limit_s or job.allocated_s
    options = {"time": slurm_time(60 * -(-2 * limit_s // 60))} if limit_s else {}
    more = _typed(options) if options else "more time"
    return Finding(
        "timeout",
        CRITICAL,
        "The job ran out of time.",
        f"Slurm stopped it at its limit{f' of {show_duration(limit_s)}' if limit_s else ''}.",
        f"Request {more}, or have the program save its progress and resume.",
        options,
        _core_hours(job),
    )


def idle_nodes(job: Job) -> Finding | None:
    if not (_is_whole_run(job) and _is_telling(job)) or job.cpu_s is None:
        return None
    busiest = max((node.busy_cores or 0 for node in job.node_uses), default=0)
    idle = [n for n in job.node_uses if (n.busy_cores or 0) < IDLE_NODE_CORES]
    if not idle or busiest < 10 * IDLE_NODE_CORES:
        return None
    used = len(job.node_uses) - len(idle)
    return Finding(
        "idle_nodes",
        WARNING,
        f"{len(idle):,} of your {len(job.node_uses):,} nodes sat idle.",
        f"Next to nothing ran on {listed([printable(node.name) for node in idle])}.",
        f"If the program is built for MPI, start it with `srun`. If not, request `--nodes={used}`.",
        {},
        sum(node.cpus or 1 for node in idle) * job.recorded_s / HOUR_S,
    )


def idle_cores(job: Job) -> Finding | None:
    if job.accounted:
        return _idle_on_average(job)
    if idle_nodes(job):
        return None
    shape = sizing.needed_shape(job)
    crashed = job.state in (states.FAILED, states.OUT_OF_MEMORY)
    if crashed or not (_is_telling(job) and shape and job.cpus and job.cpu_s is not None):
        return None
    keep, options = shape.cpus, {}
    if keep <= (1 - IDLE_SHARE) * job.cpus:
        if shape.tasks < (job.request.tasks or 1):
            options["ntasks"] = str(shape.tasks)
        options["cpus-per-task"] = str(shape.cpus_per_task)
        saved = show_number(_core_hours(job) * (1 - keep / job.cpus))
        fix = (
            f"Request {_typed(options)}: the job takes as long and costs {saved} fewer core-hours."
        )
        if "ntasks" not in options and shape.cpus_per_task == job.request.cpus_per_task:
            fix = "Slurm gave it more CPUs than it asked for. Leave out `--exclusive`, "
            fix += "choose a partition that shares nodes, or run more tasks."
    elif (keep := sum(node.cores_needed or 1 for node in job.node_uses)) <= shape.tasks / 2:
        fix = f"Most tasks only waited. If the program can run with fewer, try `--ntasks={keep}`."
    else:
        return None
    idle = job.cpus - keep
    return Finding(
        "idle_cores",
        WARNING,
        f"{idle:,} of your {job.cpus:,} cores sat idle.",
        _what_ran(job, job.cpu_s / job.recorded_s),
        fix,
        options,
        idle * job.recorded_s / HOUR_S,
    )


def _idle_on_average(job: Job) -> Finding | None:
    # The time of a process that was killed may never reach the accounts.
    if not (_is_whole_run(job) and _is_telling(job) and job.cpus) or job.cpu_s is None:
        return None
    busy, tasks = job.cpu_s / job.recorded_s, job.request.tasks or job.nodes or 1
    per_task = max(math.ceil(busy / tasks - 0.05), 1)
    keep = per_task * tasks if per_task * tasks < job.cpus else max(math.ceil(busy), 1)
    if keep > (1 - ACCOUNTED_IDLE_SHARE) * job.cpus:
        return None
    fix = "Most tasks only waited."
    if keep == per_task * tasks:
        fix = f"Try `--cpus-per-task={per_task}`."
    return Finding(
        "idle_cores",
        WARNING,
        f"On average, {job.cpus - math.ceil(busy - 0.05):,} of your {job.cpus:,} cores sat idle.",
        _what_ran(job, busy),
        f"{fix} A mean can hide short bursts: a run under `profjob --` shows what it needs.",
        {},
        (job.cpus - busy) * job.recorded_s / HOUR_S,
    )


def gpu_unused(job: Job) -> Finding | None:
    if not (_is_whole_run(job) and _is_telling(job) and job.gpus) or job.gpu_utilization is None:
        return None
    idle = sum((gpu.use.own_utilization or 0) < UNUSED_GPU_SHARE for gpu in job.gpu_uses)
    if not idle:
        return None
    held, gpu_hours = len(job.gpu_uses), idle * job.recorded_s / HOUR_S
    headline = f"{idle:,} of your {held:,} GPUs sat idle."
    fix = f"Request {counted(held - idle, 'GPU')}, or tell the program to use them all"
    if idle == held:
        headline = f"The job did not use its {'GPU' if held == 1 else f'{held:,} GPUs'}."
        fix = "Check that the program is built for a GPU and told to use it, or request none"
    return Finding(
        "gpu_unused",
        WARNING,
        headline,
        f"{'It' if idle == 1 else 'Each'} worked for the job under "
        f"{show_percent(UNUSED_GPU_SHARE)} of its {show_duration(job.recorded_s)}.",
        f"{fix}: {show_number(gpu_hours)} GPU-hours went unused.",
        {},
        0,
        gpu_hours,
    )


def unused_memory(job: Job) -> Finding | None:
    peak, limit = sizing.node_peak_bytes(job), sizing.node_limit_bytes(job)
    if not (_is_whole_run(job) and _is_telling(job) and peak and limit):
        return None
    if job.accounted and job.recorded_s < SHORTEST_ACCOUNTED_S:
        return None
    if limit - peak < max(UNUSED_MEMORY_SHARE * limit, UNUSED_MEMORY_BYTES) or job.usage.oom_kills:
        return None
    if (size := sizing.with_memory_headroom(peak, job)) >= limit:
        return None
    options = {"mem": slurm_memory(size)}
    where = " on the fullest node" if job.nodes != 1 else ""
    # Memory that is held keeps other jobs off the cores that it would have served.
    node_bytes, node_cpus = sizing.node_fact(job, "mem_bytes"), sizing.node_fact(job, "cpus")
    core_bytes = node_bytes / node_cpus if node_bytes and node_cpus else 4 * GIB
    return Finding(
        "unused_memory",
        WARNING,
        f"The job used {show_percent(peak / limit)} of its memory.",
        f"Its peak{where} was {show_bytes(peak)}, of {show_bytes(limit)}.",
        f"Request {_typed(options)}: a smaller job starts sooner.",
        options,
        (limit - peak) * (job.nodes or 1) / core_bytes * job.recorded_s / HOUR_S,
    )


def unused_time(job: Job) -> Finding | None:
    limit_s, used_s = job.time_limit_s, job.allocated_s
    if not (_is_whole_run(job) and job.recorded_s >= SHORTEST_S and limit_s):
        return None
    if limit_s - used_s < max(UNUSED_TIME_SHARE * limit_s, UNUSED_TIME_S):
        return None
    options = {"time": slurm_time(sizing.with_time_headroom(used_s))}
    return Finding(
        "unused_time",
        INFO,
        f"The job used {show_percent(used_s / limit_s)} of its time limit.",
        f"It took {show_duration(used_s)}, of {show_duration(limit_s)}.",
        f"Request {_typed(options)}: Slurm fits short jobs into gaps, so they start sooner.",
        options,
        0,
    )


CHECKS: tuple[Callable[[Job], Finding | None], ...] = (
    out_of_memory,
    timeout,
    gpu_unused,
    idle_nodes,
    idle_cores,
    unused_memory,
    unused_time,
)


def _is_telling(job: Job) -> bool:
    """Whether what was recorded can speak for the job's request."""
    missed = mostly_unrecorded(job) or unwatched_s(job.recordings)
    return job.on_slurm and job.recorded_s >= SHORTEST_S and not missed


def _is_whole_run(job: Job) -> bool:
    """A run that stopped early might have needed more."""
    failed = any(step.state != states.COMPLETED for step in job.steps)
    return job.state == states.COMPLETED and not failed


def _what_ran(job: Job, busy_cores: float) -> str:
    duration = show_duration(job.recorded_s)
    main = job.commands[0] if job.commands else None
    if main is None or main.cpu_s < 0.8 * busy_cores * job.recorded_s or busy_cores < 0.05:
        who = "The job"
    elif main.threads == main.processes == 1:
        return f"`{printable(main.name)}` ran one thread for the whole {duration}."
    else:
        who = f"`{printable(main.name)}`"
    return f"{who} kept {counted(round(busy_cores, 1), 'core')} busy on average, over {duration}."


def _core_hours(job: Job) -> float:
    return (job.cpus or 1) * job.recorded_s / HOUR_S


def _typed(options: dict[str, str]) -> str:
    return "`" + " ".join(f"--{name}={value}" for name, value in options.items()) + "`"
