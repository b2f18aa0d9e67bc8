"""Findings from Python's stacks: the GIL, start-up, checkpoints, and ranks that wait for one."""

import math
import statistics

from slurm_profile.analysis.evidence.places import python_place
from slurm_profile.analysis.evidence.waits import by_line, call_place, main_place
from slurm_profile.analysis.findings.base import INFO, REQUEST, WARNING, Case, Finding
from slurm_profile.analysis.plan import planner, sizing
from slurm_profile.analysis.plan.needs import Needs
from slurm_profile.analysis.plan.workload import shape_need
from slurm_profile.model.job import Job
from slurm_profile.model.job_wall import Wall, seconds_of
from slurm_profile.model.wall import (
    CHECKPOINT,
    COMPILE,
    COMPUTE,
    IMPORT,
    OTHER_RANKS,
    START_UP,
    WallUse,
)
from slurm_profile.text.units import HOUR_S, show_duration, show_percent
from slurm_profile.text.words import counted

# A start-up this long is worth shortening even if it is only this share of the run.
_LONG_START_S = 300
_LONG_START_SHARE = 0.1
# Saving less often is advised until checkpoints take this share of the time.
_WANTED_CHECKPOINT_SHARE = 0.05
_OF_IDLE_GPUS = ("gpu_starved", "gpu_underfilled", "gpu_oversized")


def gil_bound(case: Case) -> Finding | None:
    job, wall = case.job, case.wall
    if (
        wall is None
        or job.cpu_s is None
        or not sizing.waits_for_gil(job, case.thresholds.gil_share)
    ):
        return None
    if (job.gpu_utilization or 0) >= case.thresholds.gpu_starved_share:
        return None
    sampling = wall.sampling
    threads = round(sampling.gil_wait_s / sampling.gil_bound_s) + 1
    evidence = f"For {show_percent(min(sampling.gil_bound_s / wall.total_s, 1))} of the time, "
    evidence += f"about {threads:,} threads took turns on one core{_busiest_function(job)}."
    processes = "To use more cores, run the work in processes, as with `ProcessPoolExecutor`."
    finding = Finding(
        "its threads waited for Python's global interpreter lock",
        evidence,
        processes,
        severity=INFO,
        explains=("idle_cores", "oversubscribed", "contention", "serial_phase", "stacked_threads"),
    )
    shape = shape_need(job)
    if job.gpus or not (case.can_judge_request and shape and job.cores):
        return finding
    idle = job.cores - math.ceil(shape.cpus / job.threads_per_core)
    if idle < 1 or job.request.whole_nodes:
        return finding
    if planner.least_cpus_per_task(job) > shape.cpus_per_task:
        fewer = "One thread on one CPU takes as long: lower the number in its command first."
        return finding._replace(fix=f"{fewer} {processes}", core_hours=case.hours(idle))
    return finding._replace(
        fix=f"Request {REQUEST}: the job takes as long. {processes}",
        needs=Needs(cpus_per_task=shape.cpus_per_task),
        otherwise=processes,
        severity=WARNING,
        core_hours=case.hours(idle),
    )


def _busiest_function(job: Job) -> str:
    hot = job.profile.python_hotspots if job.profile else []
    busiest = max(hot, key=lambda each: each.inside_s, default=None)
    if busiest is None or busiest.inside_s < (job.cpu_s or 0) / 2:
        return ""
    return f", mostly in {python_place(busiest)}"


def slow_start(case: Case) -> Finding | None:
    job, wall = case.job, case.wall
    if wall is None or not case.is_whole_run:
        return None
    uses = [use for use in wall.uses if use.kind == START_UP]
    start_s = seconds_of(uses, START_UP)
    share = start_s / wall.total_s
    thresholds = case.thresholds
    is_long = start_s >= _LONG_START_S and share >= _LONG_START_SHARE
    if not (
        is_long or (start_s >= thresholds.slow_start_s and share >= thresholds.slow_start_share)
    ):
        return None
    cause = max((IMPORT, COMPILE, None), key=lambda each: _seconds_with(uses, each))
    uses = [use for use in uses if use.cause == cause]
    what, fix = _start_remedy(uses, cause)
    explains = ["memory_growth", "serial_phase", "small_files", "small_io", "io_bound", "stalled"]
    if (job.gpu_utilization or 0) >= thresholds.gpu_starved_share * (1 - share):
        explains += _OF_IDLE_GPUS
    return Finding(
        f"the job spent {show_percent(share)} of its time starting up",
        f"{what} took {show_duration(seconds_of(uses, START_UP))}"
        f"{main_place(use._replace(call=None) for use in uses)}.",
        fix,
        explains=tuple(explains),
    ).with_stake(job, share)


def _seconds_with(uses: list[WallUse], cause: str | None) -> float:
    return sum(use.seconds for use in uses if use.cause == cause)


def _start_remedy(uses: list[WallUse], cause: str | None) -> tuple[str, str]:
    more = "Give each start of Python more work, such as a loop over many inputs"
    if cause == COMPILE:
        return "Compiling", (
            "Keep what is compiled for the next run, in a folder that outlives the job: set "
            "`TORCHINDUCTOR_CACHE_DIR` or `JAX_COMPILATION_CACHE_DIR`, or give Numba `cache=True`. "
            "Inputs of one shape need fewer compilations."
        )
    running_s = sum(use.seconds for use in uses if use.state == COMPUTE)
    waits = running_s < seconds_of(uses, START_UP) / 2
    if cause == IMPORT and waits:
        return "Waiting for the files of Python's packages", (
            "Put the environment on the node's own disk, or in one container image, so that its "
            f"many small files need no file server. Or {more[0].lower()}{more[1:]}."
        )
    if cause == IMPORT:
        return "Importing Python's packages", f"{more}, or import only what it uses."
    return "Loading models and datasets", f"{more}, and have them on a fast disk beforehand."


def slow_checkpoints(case: Case) -> Finding | None:
    job, wall = case.job, case.wall
    if wall is None or wall.sampling.saves < 3:
        return None
    # Often one rank saves, and all the others wait for it.
    uses = max([wall.uses, *wall.ranks.values()], key=lambda each: _seconds_with(each, CHECKPOINT))
    saving = [use for use in uses if use.cause == CHECKPOINT]
    saving_s = _seconds_with(saving, CHECKPOINT)
    share = min(saving_s / wall.total_s, 1)
    if share < max(case.thresholds.checkpoint_share, 0.01):
        return None
    wanted = _WANTED_CHECKPOINT_SHARE
    times = math.ceil(share / max(1 - share, 0.01) * (1 - wanted) / wanted)
    explains = ["io_bound", "small_io", "imbalance", "gpu_imbalance", "serial_phase", "stalled"]
    # While it saves, and while it starts, its GPU has nothing to do.
    paused_share = share + wall.share(START_UP)
    busy = job.gpu_utilization or 0
    is_busy_otherwise = busy >= case.thresholds.gpu_starved_share * (1 - paused_share)
    if is_busy_otherwise or paused_share > (1 - busy) / 2:
        explains += _OF_IDLE_GPUS
    return Finding(
        f"the job spent {show_percent(share)} of its time saving checkpoints",
        f"That was {show_duration(saving_s)}{main_place(saving)}.",
        f"Save only once for every {max(times, 2):,} times that it does now. Besides a last save "
        f"at the end, that takes about {show_percent(wanted)} of the time. A stopped run then "
        "loses more work.",
        explains=tuple(explains),
    ).with_stake(job, share)


def redone_work(case: Case) -> Finding | None:
    job = case.job
    earlier = [a for a in job.attempts if a.attempt < job.attempt and a.unsaved_s]
    # A run that began again takes at least as long as one that was stopped on the way.
    earlier = [a for a in earlier if a.has_saved or job.recorded_s > (a.unsaved_s or 0)]
    lost_s = sum(attempt.unsaved_s or 0 for attempt in earlier)
    all_s = sum(a.elapsed_s or 0 for a in job.attempts if a.attempt <= job.attempt)
    thresholds = case.thresholds
    if not earlier or lost_s < max(thresholds.redone_share * all_s, thresholds.shortest_s):
        return None
    which = f"Attempt {earlier[0].attempt} was"
    if earlier[1:]:
        which = f"{len(earlier):,} earlier attempts were"
    was = "was"
    evidence = f"{which} stopped that long after the last checkpoint."
    fix = "Save a checkpoint more often."
    if not all(attempt.has_saved for attempt in earlier):
        was = "was most likely"
        evidence = f"{which} stopped in training, and had written too little for a checkpoint."
        fix = "Unless its model is tiny and it does so already, save checkpoints and resume."
    return Finding(
        f"{show_duration(lost_s)} of work {was} lost when the job was restarted",
        evidence,
        f"{fix} Slurm sends `SIGTERM` before it stops a job, so a program that catches that "
        "signal can save once more.",
    ).with_stake(job, lost_s / job.recorded_s)


def straggler(case: Case) -> Finding | None:
    """The part of `imbalance` for Python's ranks, which wait for the slowest in a collective."""
    job, wall = case.job, case.wall
    if wall is None or len(wall.ranks) < 2:
        return None
    least = max(case.thresholds.imbalance_share, 0.01)
    work_s = {rank: _work_s(uses) for rank, uses in wall.ranks.items()}
    slowest = max(work_s, key=work_s.__getitem__)
    saved_s = work_s[slowest] - statistics.fmean(work_s.values())
    waited_s = seconds_of(wall.uses, OTHER_RANKS)
    if saved_s < least * max(work_s[slowest], wall.total_s / 2) or waited_s < saved_s / 2:
        return None
    others_s = statistics.median(s for rank, s in work_s.items() if rank != slowest)
    line = _most_beyond_others(wall, slowest)
    where = f", mostly {call_place(line)}" if line else ""
    waits = [use for use in wall.uses if use.kind == OTHER_RANKS]
    others = f"rank {min(work_s.keys() - {slowest})}" if len(work_s) == 2 else "the usual rank"
    share = saved_s / wall.total_s
    work = f"the work at {python_place(line)}" if line else "work"
    return Finding(
        f"rank {slowest} held up the other {counted(len(work_s) - 1, 'rank').removeprefix('1 ')}",
        f"Rank {slowest} worked for {show_duration(work_s[slowest])}{where}, and {others} for "
        f"{show_duration(others_s)}. The ranks waited {show_percent(waited_s / wall.total_s)} of "
        f"their time{main_place(waits)}.",
        f"Give every rank the same amount of {work}. Evenly spread, the job would end up to "
        f"{show_duration(saved_s)} sooner.",
        core_hours=(job.cores or len(work_s)) * saved_s / HOUR_S,
        gpu_hours=case.hours(share * (job.gpus or 0)),
        explains=("serial_phase", "idle_cores", "communication_bound", "thread_wait"),
    )


def _work_s(uses: list[WallUse]) -> float:
    return sum(use.seconds for use in uses) - seconds_of(uses, START_UP, OTHER_RANKS)


def _most_beyond_others(wall: Wall, rank: int) -> WallUse | None:
    """The line at which a rank worked longest, beyond what the others did there on average."""

    def beyond_s(line: WallUse) -> float:
        uses = (use for other, each in wall.ranks.items() if other != rank for use in each)
        same = (u for u in uses if (u.file, u.line, u.kind) == (line.file, line.line, line.kind))
        return line.seconds - sum(use.seconds for use in same) / (len(wall.ranks) - 1)

    working = (use for use in wall.ranks[rank] if use.kind not in (START_UP, OTHER_RANKS))
    return max(by_line(working), key=beyond_s, default=None)
