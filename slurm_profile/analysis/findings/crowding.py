"""Findings about threads that wait for a CPU: behind their own job's, or behind a neighbour's."""

import math

from slurm_profile.analysis.findings.base import Case, Finding
from slurm_profile.analysis.plan import sizing
from slurm_profile.analysis.plan.needs import CORES, MEMORY, Needs
from slurm_profile.model.job import Job
from slurm_profile.model.profile import KERNEL, MPI, OTHER, THREAD_WAIT
from slurm_profile.model.recording import Recording
from slurm_profile.text.units import HOUR_S, parse_count, show_percent
from slurm_profile.text.words import counted, printable

SLOWED = ("imbalance", "serial_phase", "communication_bound", "thread_wait")
# A task that keeps its one CPU this busy might have used more.
_BUSY_SHARE = 0.5
# In a pool, this share of the busy threads are processes, and next to no time goes on spinning.
_POOL_PROCESS_SHARE = 0.75
_MOST_POOL_SPINNING_SHARE = 0.02
# Fewer workers save no time if this much of the CPU time already goes on work.
_POOL_WORK_SHARE = 0.8


def srun_cpus(case: Case) -> Finding | None:
    """Find a step whose tasks had one CPU each, though the job had asked for more for them.

    From Slurm 22.05 until 23.11, srun does not inherit the job's `--cpus-per-task`.
    """
    job = case.job
    step = next(filter(_lacks_the_jobs_cpus, _long_recordings(job)), None)
    if not (step and case.is_measured and job.on_slurm):
        return None
    asked = step.request.cpus_per_task or 1
    return Finding(
        f"`srun` gave each task 1 of its {asked:,} CPUs",
        f"The job asked for {asked:,} CPUs a task, but {case.program} could run on only one. In "
        "some releases of Slurm, `srun` does not take that number over from `sbatch`.",
        "Start it with `srun -c $SLURM_CPUS_PER_TASK`, and keep the request as it is.",
        Needs(keep=(CORES, MEMORY), srun_cpus=True),
        core_hours=(asked - 1) * step.header.step_tasks * step.status.elapsed_s / HOUR_S,
        explains=("oversubscribed", "contention", "idle_cores", "stacked_threads", *SLOWED),
    )


def _lacks_the_jobs_cpus(recording: Recording) -> bool:
    # An srun with a `-c` of its own would have overwritten the number that is recorded here.
    asked = recording.request.cpus_per_task or 1
    tasks = max(recording.header.tasks, 1)
    if not (recording.header.step.isdecimal() and recording.cores and asked > 1):
        return False
    cpus = min(len(recording.cores), recording.header.cpus or len(recording.cores))
    node_cpus = parse_count(recording.named("machine").get("cpus")) or 0
    threads = recording.request.threads_per_core or 1
    is_confined = cpus <= tasks * threads and cpus < tasks * asked <= node_cpus
    wanted_s = (recording.totals.cpu_s or 0) + (recording.totals.cpu_wait_s or 0)
    return is_confined and wanted_s > _BUSY_SHARE * tasks * recording.status.elapsed_s


def oversubscribed(case: Case) -> Finding | None:
    job = case.job
    ratio = case.thresholds.oversubscribed_ratio
    if not case.is_measured or sizing.is_held_by_gil(job):
        return None
    crowded = []
    for recording in _long_recordings(job):
        cpus = min(_given_cpus(recording), len(recording.cores) or math.inf)
        levels = [level for level in recording.demand if level.cores >= max(ratio, 1.1) * cpus]
        if (time_s := sum(level.seconds for level in levels)) > recording.status.elapsed_s / 2:
            threads = sum(level.cores * level.seconds for level in levels) / time_s
            crowded.append((threads / cpus, round(threads), round(cpus), recording))
    if not crowded:
        return None
    _, threads, cpus, recording = max(crowded, key=lambda each: each[0])
    threads = max(threads, cpus + 1)
    tasks = max(recording.header.tasks, 1)
    waited = _waiting_share(recording)
    if waited > 0.1:
        effect = f"They waited for one {show_percent(waited)} of the time."
        work_share = _work_share(case)
        # Threads that take turns at real work would end no sooner if they were fewer.
        lost = min(waited, 1 - work_share)
    else:
        effect = "They took CPUs that were not the job's."
        waited = lost = work_share = 0
    more = ""
    if job.on_slurm and threads <= (sizing.node_fact(job, "cpus") or threads):
        more = case.flags("cpus-per-task", math.ceil(threads / tasks))
    processes = _busy_processes(recording, threads)
    is_pool = processes >= _POOL_PROCESS_SHARE * threads
    fix, needs = _fewer(
        case, round(threads / tasks), max(processes // tasks, 1), max(cpus // tasks, 1), is_pool
    )
    # A task that has a recorder of its own is rightly bound to its part of the step's CPUs.
    whole_step = recording.header.step_tasks <= tasks * recording.header.step_nodes
    if whole_step and cpus < min(_given_cpus(recording), sizing.node_fact(job, "cpus") or cpus):
        fix = f"It was given {_given_cpus(recording):,} CPUs, but bound to {cpus:,}. "
        fix += "Start it with `srun --cpu-bind=none`, or `mpirun --bind-to none`, "
        fix += "and take out any `taskset`."
        needs = Needs(keep=(CORES,))
        lost = waited
    elif is_pool and _is_independent(case) and work_share >= _POOL_WORK_SHARE:
        fix = "They are processes that took turns at real work, so fewer would mainly save memory. "
        fix += f"To end sooner, give each a CPU: {more}." if more else "More CPUs would save time."
        needs = Needs(keep=(CORES,))
    elif more:
        fix += f" Or give each thread a CPU: {more}."
    return Finding(
        f"{threads:,} busy threads shared {counted(cpus, 'CPU')}",
        f"{case.program} started more than it had CPUs for{_on_node(job, recording)}. {effect}",
        fix,
        needs,
        explains=("contention", "idle_cores", "stacked_threads", *SLOWED),
    ).with_stake(job, lost)


def _fewer(case: Case, threads: int, processes: int, cpus: int, is_pool: bool) -> tuple[str, Needs]:
    """How one task gets down to its `cpus`, from so many busy threads in so many processes."""
    if processes == 1:
        return case.fewer_threads(threads, cpus), Needs(threads=cpus)
    if is_pool:
        fix = case.changed_thread_option(threads, cpus)
        fix = fix or f"Lower its number of worker processes to {cpus:,}."
        if case.profile and case.profile.python_hotspots:
            # joblib, for one, shares out all CPUs that it can see among its workers' threads.
            fix += " Also put `export OMP_NUM_THREADS=1` before it, or fewer workers may each "
            fix += "start more threads."
        return fix, Needs(threads=cpus)
    each = max(cpus // processes, 1)
    fix = case.changed_thread_option(round(threads / processes), each) or (
        f"Its {processes:,} processes each run several threads. Put "
        f"`export OMP_NUM_THREADS={each}` before it, and lower any setting of its own for threads."
    )
    return fix, Needs(threads=each)


def _work_share(case: Case) -> float:
    """How much of the CPU time the profile shows to have gone on work."""
    profile = case.profile
    if not profile:
        return 0
    overhead_share = sum(map(profile.share, (MPI, THREAD_WAIT, KERNEL, OTHER)))
    return 1 - max(overhead_share, _workers_start_up_share(case))


def _workers_start_up_share(case: Case) -> float:
    """How much of their time Python's workers spent on imports, which each of them repeats."""
    sampling = case.wall.sampling if case.wall else None
    if not (sampling and sampling.others_run_s):
        return 0
    return sampling.others_start_up_s / sampling.others_run_s


def _busy_processes(recording: Recording, threads: int) -> int:
    cpu_s, elapsed_s = recording.totals.cpu_s or 0, recording.status.elapsed_s
    return sum(
        process.cpu_s > cpu_s / threads / 3 and (process.elapsed_s or 0) > elapsed_s / 2
        for process in recording.processes
    )


def _is_independent(case: Case) -> bool:
    """Whether the profile shows that its threads don't wait for each other."""
    profile = case.profile
    if not profile:
        return False
    return profile.share(MPI) + profile.share(THREAD_WAIT) <= _MOST_POOL_SPINNING_SHARE


def contention(case: Case) -> Finding | None:
    job = case.job
    if not case.is_measured:
        return None
    slowed = []
    own_s = {node.name: node.usage.cpu_s or 0 for node in job.node_uses}
    for recording in _long_recordings(job):
        wait_s = recording.totals.cpu_wait_s or 0
        others_s = sum(core.busy_s for core in recording.cores) - own_s[recording.header.node]
        # Threads beyond its CPUs would have waited in any case.
        cpus = min(_given_cpus(recording), len(recording.cores))
        wait_s -= sum(d.seconds * (d.cores - cpus) for d in recording.demand if d.cores > cpus)
        # Threads that wait at the same time delay the job only once.
        elapsed_s = recording.status.elapsed_s
        working_s = sum(d.seconds * min(d.cores, 1) for d in recording.demand) or elapsed_s
        threads = max((wait_s + (recording.totals.cpu_s or 0)) / working_s, 1)
        wanted_s = threads * elapsed_s
        if wait_s > case.thresholds.contention_share * wanted_s and others_s > wait_s / 2:
            slowed.append((wait_s / wanted_s, others_s, recording))
    if not slowed:
        return None
    share, others_s, recording = max(slowed, key=lambda each: each[0])
    fix = "Run it when the computer is free: `top` shows what else is running."
    if job.on_slurm:
        fix = "Request `--exclusive`, or keep off that node with "
        fix += f"`--exclude={printable(recording.header.node)}`. Tell your admin."
    return Finding(
        f"other programs took {show_percent(share)} of the job's CPU time",
        f"On {printable(recording.header.node)} it was ready to run and had to wait, while they "
        f"kept {counted(round(others_s / recording.status.elapsed_s, 1), 'core')} busy there.",
        fix,
        explains=SLOWED,
    ).with_stake(job, share)


def _long_recordings(job: Job) -> list[Recording]:
    return [r for r in job.recordings if r.status.elapsed_s > job.recorded_s / 4 and r.totals.cpu_s]


def _given_cpus(recording: Recording) -> int:
    """The CPUs that a recording's processes were given.

    Slurm confines a script's commands to the job's CPUs, and a step's tasks to the step's.
    """
    return recording.header.cpus or recording.request.node_cpus or len(recording.cores) or 1


def _waiting_share(recording: Recording) -> float:
    wait_s = recording.totals.cpu_wait_s or 0
    return wait_s / (wait_s + (recording.totals.cpu_s or 1))


def _on_node(job: Job, recording: Recording) -> str:
    return f" on {printable(recording.header.node)}" if len(job.node_uses) > 1 else ""
