"""Findings about cores and nodes that sat idle."""

import math

from slurm_profile.analysis.findings.base import REQUEST, Case, Finding
from slurm_profile.analysis.plan import form, parts, planner
from slurm_profile.analysis.plan.needs import MEMORY, TASKS, Needs
from slurm_profile.analysis.plan.sizing import SERIAL_CORES, Shape, used_nodes, workers_cpu_s
from slurm_profile.analysis.plan.workload import repeats_of, shape_need
from slurm_profile.model.job import Job
from slurm_profile.text.amounts import scale_for
from slurm_profile.text.units import parse_slurm_memory, show_duration
from slurm_profile.text.words import as_code, counted, listed, printable

# Accounting gives only a job's mean use, so at least this share of its cores must be idle.
ACCOUNTED_IDLE_SHARE = 0.5
_SLEEPING_CORES = 0.05
# A step that used this many times the job's mean number of cores would be slowed by a cut.
_BURST_FACTOR = 1.5


def idle_nodes(case: Case) -> Finding | None:
    job = case.job
    least = case.thresholds.idle_node_cores
    if not (case.is_whole_run and case.can_judge_request) or job.cpu_s is None:
        return None
    nodes = job.nodes or 1
    cores = job.cores or job.cpus or 0
    if job.recordings:
        names = [node.name for node in job.node_uses if (node.busy_cores or 0) < least]
        idle = len(names)
        busiest = max(node.busy_cores or 0 for node in job.node_uses)
        evidence = f"Next to nothing ran on {listed([printable(name) for name in names])}."
    else:
        used = used_nodes(job)
        idle = nodes - used
        busiest = job.cpu_s / job.recorded_s / used
        evidence = f"Slurm ran its steps on {counted(used, 'node')}. It would not see work that "
        evidence += "was started over ssh."
    if not idle or busiest < 10 * least:
        return None
    launch = "If the program is built for MPI, start it with `srun`."
    each = "" if form.has_known_layout(job) else ", with the same tasks and CPUs on each node"
    return Finding(
        f"{idle:,} of your {nodes:,} nodes sat idle",
        evidence,
        f"{launch} If not, request {REQUEST}{each}.",
        Needs(nodes=nodes - idle),
        f"{launch} If not, request fewer nodes.",
        core_hours=case.hours(max(cores / nodes, 1) * idle),
        explains=("idle_cores", "imbalance", "serial_phase"),
    )


def idle_cores(case: Case) -> Finding | None:
    job = case.job
    if planner.has_waiting_gpu(job):
        return None
    if not job.recordings:
        return _idle_on_average(case)
    shape = shape_need(job)
    cores = job.cores
    threads = job.threads_per_core
    if case.crashed or not (case.can_judge_request and shape and cores and job.cpu_s is not None):
        return None
    shape = _with_room_for_memory(case, shape)
    keep = math.ceil(shape.cpus / threads)
    if shape.tasks == 1 and len(workers_cpu_s(job)) == cores - 1 == keep > 1:
        return None  # A pool often leaves one core to the process that started it.
    if keep < cores and keep <= (1 - case.thresholds.idle_cores_share) * cores:
        fix, needs = _fewer_cpus(case, shape, cores - keep)
    else:
        keep = job.cores_needed
        needs = Needs()
        if max(keep, _cpus_for_memory(case) / threads) > min(shape.tasks, cores) / 2:
            return None
        fix = "Most tasks only waited. If the program can run with fewer, try "
        fix += f"{case.flags('ntasks', keep)}."
    busy = job.cpu_s / job.recorded_s
    summary = f"{cores - keep:,} of your {cores:,} cores sat idle"
    if busy < _SLEEPING_CORES:
        summary = f"{'both' if cores == 2 else f'all {cores:,}'} of your cores sat idle"
    evidence = case.slow_parts or _what_ran(job, busy)
    hours = case.hours(cores - keep)
    return Finding(summary, evidence, fix, needs, _if_not_cut(job), core_hours=hours)


def _fewer_cpus(case: Case, shape: Shape, idle: int) -> tuple[str, Needs]:
    """The fix and the needs of a job that this shape would have served."""
    job = case.job
    cpus_per_task = shape.cpus_per_task
    asked_tasks = form.present_size(job).tasks
    if shape.tasks > asked_tasks:  # Its script ran several commands at once.
        cpus_per_task = math.ceil(shape.tasks * cpus_per_task / asked_tasks)
    if planner.least_cpus_per_task(job) > cpus_per_task:
        # Threads that wait for data get their work done side by side, so fewer would be slower.
        fix = "The threads or workers that its command asks for mostly waited, and can share cores."
        fix += f" Keep their number, and try {case.flags('cpus-per-task', cpus_per_task)}."
        return fix, Needs()
    if _may_be_waiting_pool(job, shape):
        fix = "Its threads or workers mostly waited, and can share cores. "
        fix += "If it takes their number from its CPUs, set that number by hand. Then try "
        return f"{fix}{case.flags('cpus-per-task', cpus_per_task)}.", Needs()
    needs = Needs(cpus_per_task=cpus_per_task)
    if shape.tasks < (job.request.tasks or 1):
        needs = needs._replace(tasks=shape.tasks)
    if _needs_less_memory(case, shape):
        needs = needs._replace(spare=(MEMORY,))
    if remedy := _if_given_more(job, needs):
        return remedy, Needs()
    saved = case.hours(idle)
    scale = scale_for(saved, "core-hours")
    fix = f"Request {REQUEST}: the job takes as long and costs {scale.cell(saved)} "
    return f"{fix}fewer {scale.unit}.", needs


def _may_be_waiting_pool(job: Job, shape: Shape) -> bool:
    """Whether the job has about as many workers as CPUs, and none of them keeps a core busy.

    Most pools take their size from the CPUs, so on fewer this one would do less at a time.
    """
    least = max((job.usable_cpus or 1) / 2, shape.tasks + 1)
    cores = shape.cpus / job.threads_per_core
    workers_s = workers_cpu_s(job)
    if len(workers_s) >= least and len(workers_s) > cores:
        return max(workers_s) < SERIAL_CORES[0] * job.recorded_s
    threads = max((use.threads for use in job.commands), default=0) * shape.tasks
    has_many = max(threads, (job.usage.processes or 0) - shape.tasks) >= least
    return has_many and (job.cpu_s or 0) < SERIAL_CORES[0] * cores * job.recorded_s


def _if_not_cut(job: Job) -> str | None:
    """The fix for a run that keeps its cores, since the planner may not cut them."""
    why = parts.why_only_a_part(job)
    if why is None and TASKS in planner.held_by_script(job):
        if job.has_steps_side_by_side:
            return (
                "Its steps ran side by side. Lower the CPUs of each `srun` together with the "
                "job's, or they will have to take turns."
            )
        why = f"line {job.request.unwrapped_line} of its script ran outside profjob"
    if why in (None, parts.PEERS_UNKNOWN):
        return None
    return f"If the program can use more threads, tell it to. Its cores are not cut, since {why}."


def _with_room_for_memory(case: Case, shape: Shape) -> Shape:
    """Add the CPUs that the job's memory needs.

    Under MaxMemPerCPU, Slurm adds CPUs to a request until its memory fits.
    """
    job = case.job
    nodes = case.job.nodes or 1
    least = _cpus_for_memory(case)
    if least <= shape.cpus:
        return shape
    tasks = math.ceil(shape.tasks / nodes)
    per_task = math.ceil(least / nodes / tasks / job.request.spare_threads)
    return Shape(shape.tasks, per_task, nodes * form.cpus_for(job, tasks, per_task))


def _needs_less_memory(case: Case, shape: Shape) -> bool:
    """Whether the job gets so few CPUs only together with the cut of its memory."""
    job = case.job
    most_bytes = job.request.max_mem_per_cpu_bytes
    held_bytes = (job.node_limit_bytes or 0) * (job.nodes or 1) * job.request.spare_threads
    return bool(most_bytes and held_bytes > shape.cpus * most_bytes and MEMORY in case.changes)


def _cpus_for_memory(case: Case) -> int:
    job = case.job
    if not (job.node_limit_bytes and job.request.max_mem_per_cpu_bytes):
        return 0
    size_bytes = parse_slurm_memory(case.changes.get(MEMORY, "")) or job.node_limit_bytes
    cpus = math.ceil(size_bytes / job.request.max_mem_per_cpu_bytes)
    return (job.nodes or 1) * form.cpus_for(job, 1, cpus)


def _if_given_more(job: Job, needs: Needs) -> str | None:
    """The fix for a job that would not get fewer CPUs by asking for fewer. Else None."""
    instead = "choose a partition that shares nodes, or run more tasks."
    if job.request.whole_nodes:
        return f"This partition gives whole nodes, so fewer CPUs would save nothing: {instead}"
    asked = form.recorded_form(job)
    explained = needs.spare or {"exclusive", "mincpus", "cpus-per-gpu"} & asked.keys()
    same = needs == Needs(cpus_per_task=job.request.cpus_per_task)
    if (
        explained
        or form.asked_cpus(job) >= (job.cpus or 0)
        or (job.request.form is not None and not same)
    ):
        return None
    return f"Slurm gave it more CPUs than it asked for. Leave out any `--exclusive`, {instead}"


def _idle_on_average(case: Case) -> Finding | None:
    job = case.job
    # The time of a process that was killed may never reach the accounts.
    if not (case.is_whole_run and case.can_judge_request and job.cpus) or job.cpu_s is None:
        return None
    threads = 2 if job.cores_in_doubt else job.threads_per_core
    cores = math.ceil(job.cpus / threads)
    busy = job.cpu_s / job.recorded_s
    tasks = job.request.tasks or job.nodes or 1
    runs = (run for run in (job, *repeats_of(job)) if run.cpu_s and run.recorded_s)
    most = max(((run.cpu_s or 0) / run.recorded_s for run in runs), default=0)
    # A GPU's driver and its data need a core beside the program's main thread.
    per_task = max(math.ceil(most / tasks - 0.05), 2 if job.gpus else 1)
    keep = per_task * tasks if per_task * tasks < cores else max(math.ceil(most), 1)
    least = max(keep, _cpus_for_memory(case) / threads)
    if least > (1 - max(ACCOUNTED_IDLE_SHARE, case.thresholds.idle_cores_share)) * cores:
        return None
    fix = "Most tasks only waited."
    if job.request.whole_nodes:
        fix = "This partition gives whole nodes: choose one that shares them, or run more tasks."
    elif (job.busiest_step_cores or 0) > _BURST_FACTOR * keep:
        busiest = counted(round(job.busiest_step_cores or 0), "core")
        fix = f"One of its steps kept {busiest} busy. Give the rest a smaller job of its own."
    elif keep == per_task * tasks:
        per_core = job.threads_per_core // job.request.spare_threads if keep > 1 else 1
        fix = f"Try {case.flags('cpus-per-task', per_task * per_core)}."
    idle = cores - math.ceil(busy - 0.05)
    finding = Finding(
        f"on average, {idle:,} of your {cores:,} cores sat idle",
        _what_ran(job, busy),
        f"{fix} A mean can hide short bursts: a run under `profjob --` shows what it needs.",
        core_hours=case.hours(cores - busy),
    )
    if all(map(_is_serial, (job, *repeats_of(job)))):
        return _with_one_core(job, finding)
    return finding


def _is_serial(job: Job) -> bool:
    if job.gpus or job.request.whole_nodes or job.cores_in_doubt:
        return False
    if (job.busiest_step_cores or 0) > _BURST_FACTOR:
        return False
    is_one_task = (job.nodes, job.request.tasks or 1) == (1, 1)
    return is_one_task and (job.cpu_s or 0) <= 1.05 * (job.recorded_s + 1)


def _with_one_core(job: Job, finding: Finding) -> Finding:
    """Cut the job to one core. A mean can hide bursts, so it gets time for all of its CPU time."""
    longest_s = job.recorded_s + (job.cpu_s or 0)
    return finding._replace(
        fix=f"Request {REQUEST}. If it worked in bursts, it may take up to "
        f"{show_duration(longest_s)}.",
        needs=Needs(cpus_per_task=1, least_time_s=longest_s),
        otherwise=_if_not_cut(job),
    )


def _what_ran(job: Job, busy_cores: float) -> str:
    duration = show_duration(job.recorded_s)
    main = job.commands[0] if job.commands else None
    if busy_cores < _SLEEPING_CORES:
        return f"The job used next to no CPU time in its {duration}."
    if main is None or main.cpu_s < 0.8 * busy_cores * job.recorded_s:
        who = "The job"
    elif main.threads == main.processes == 1:
        return f"{as_code(job.main_command or main.name)} ran one thread for the whole {duration}."
    else:
        who = as_code(job.main_command or main.name)
    return f"{who} kept {counted(round(busy_cores, 1), 'core')} busy on average, over {duration}."
