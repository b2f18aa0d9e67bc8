"""Findings about cores and nodes that sat idle."""

import math

from slurm_profile.analysis.findings.base import Case, Finding, as_flags
from slurm_profile.analysis.workload import shape_need
from slurm_profile.model.job import Job
from slurm_profile.text.units import show_duration, show_number
from slurm_profile.text.words import counted, listed, printable

# Of a job that was not recorded only the mean is known, so half its cores must have been idle.
ACCOUNTED_IDLE_SHARE = 0.5


def idle_nodes(case: Case) -> Finding | None:
    job, least = case.job, case.thresholds.idle_node_cores
    if not (case.is_whole_run and case.can_judge_request) or job.cpu_s is None:
        return None
    busiest = max((node.busy_cores or 0 for node in job.node_uses), default=0)
    idle = [node for node in job.node_uses if (node.busy_cores or 0) < least]
    if not idle or busiest < 10 * least:
        return None
    used = len(job.node_uses) - len(idle)
    return Finding(
        f"{len(idle):,} of your {len(job.node_uses):,} nodes sat idle",
        f"Next to nothing ran on {listed([printable(node.name) for node in idle])}.",
        f"If the program is built for MPI, start it with `srun`. If not, request `--nodes={used}`.",
        core_hours=case.hours(sum(node.cpus or 1 for node in idle)),
        explains=("idle_cores", "imbalance", "serial_phase"),
    )


def idle_cores(case: Case) -> Finding | None:
    job = case.job
    if not job.recordings:
        return _idle_on_average(case)
    shape = shape_need(job)
    if case.crashed or not (
        case.can_judge_request and shape and job.cpus and job.cpu_s is not None
    ):
        return None
    keep, options = shape.cpus, {}
    if keep < job.cpus and keep <= (1 - case.thresholds.idle_cores_share) * job.cpus:
        if shape.tasks < (job.request.tasks or 1):
            options["ntasks"] = str(shape.tasks)
        options["cpus-per-task"] = str(shape.cpus_per_task)
        saved = show_number(case.hours(job.cpus - keep))
        fix = f"Request {as_flags(options)}: the job takes as long and costs {saved} fewer "
        fix += "core-hours."
        if "ntasks" not in options and shape.cpus_per_task == job.request.cpus_per_task:
            fix = "Slurm gave it more CPUs than it asked for. Leave out `--exclusive`, "
            fix += "choose a partition that shares nodes, or run more tasks."
    elif (keep := sum(node.cores_needed or 1 for node in job.node_uses)) <= shape.tasks / 2:
        fix = f"Most tasks only waited. If the program can run with fewer, try `--ntasks={keep}`."
    else:
        return None
    idle = job.cpus - keep
    return Finding(
        f"{idle:,} of your {job.cpus:,} cores sat idle",
        _what_ran(job, job.cpu_s / job.recorded_s),
        fix,
        options,
        core_hours=case.hours(idle),
    )


def _idle_on_average(case: Case) -> Finding | None:
    job = case.job
    # The time of a process that was killed may never reach the accounts.
    if not (case.is_whole_run and case.can_judge_request and job.cpus) or job.cpu_s is None:
        return None
    busy, tasks = job.cpu_s / job.recorded_s, job.request.tasks or job.nodes or 1
    per_task = max(math.ceil(busy / tasks - 0.05), 1)
    keep = per_task * tasks if per_task * tasks < job.cpus else max(math.ceil(busy), 1)
    if keep > (1 - max(ACCOUNTED_IDLE_SHARE, case.thresholds.idle_cores_share)) * job.cpus:
        return None
    fix = "Most tasks only waited."
    if keep == per_task * tasks:
        fix = f"Try `--cpus-per-task={per_task}`."
    return Finding(
        f"on average, {job.cpus - math.ceil(busy - 0.05):,} of your {job.cpus:,} cores sat idle",
        _what_ran(job, busy),
        f"{fix} A mean can hide short bursts: a run under `profjob --` shows what it needs.",
        core_hours=case.hours(job.cpus - busy),
    )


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
