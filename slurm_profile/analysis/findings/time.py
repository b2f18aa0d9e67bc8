"""Findings about time: too little of it, too much, and time in which nothing happened."""

from slurm_profile.analysis.evidence.commands import commands_of
from slurm_profile.analysis.findings.base import CRITICAL, INFO, Case, Finding, as_flags
from slurm_profile.analysis.findings.idle import idle_cores
from slurm_profile.analysis.plan import sizing
from slurm_profile.analysis.plan.workload import time_need
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job
from slurm_profile.query.jobs.merge.combine import time_at
from slurm_profile.slurm import states
from slurm_profile.system.program_names import SLEEPERS
from slurm_profile.text.units import (
    HOUR_S,
    KIB,
    show_duration,
    show_percent,
    slurm_time,
    whole_minutes,
)
from slurm_profile.text.words import as_code, listed

# A program that only polls, or writes a line of log now and then, stays under these.
_IDLE_CORES = 0.05
_IDLE_BYTES_PER_S = 20 * KIB
# A pause this long is a stall, however small a share of the run it is.
_ALWAYS_STALLED_S = 2 * HOUR_S
_DEADLOCK = (
    "That is most likely a deadlock. Look in its output for an error from one rank, try another "
    "number of ranks, or tell the program's authors."
)
_POLLING = ("imbalance", "communication_bound", "thread_wait", "serial_phase", "gpu_starved")


def timeout(case: Case) -> Finding | None:
    job = case.job
    if job.state != states.TIMEOUT:
        return None
    limit_s = job.time_limit_s or job.allocated_s
    evidence = f"Slurm stopped it at its limit{f' of {show_duration(limit_s)}' if limit_s else ''}."
    more_s = whole_minutes(2 * limit_s)
    if (need := time_need(job)).run is not job and need.amount > limit_s:
        more_s = max(more_s, sizing.with_time_headroom(need.amount))
    options = {"time": slurm_time(more_s)} if limit_s else {}
    more = as_flags(options) if options else "more time"
    fix = f"Request {more}, or have the program save its progress and resume."
    explains: tuple[str, ...] = ()
    if (pause := _longest_pause(case)) and _lasts_to_the_end(case, pause):
        evidence += f" It had done nothing for its last {show_duration(pause[1] - pause[0])}."
        fix = f"See the end of its output for what it waited for. Unless stuck, it needs {more}."
        explains = ("stalled",)
    elif pause := _deadlock(case):
        evidence += (
            f" For its last {show_duration(pause[1] - pause[0])}, every rank had only waited."
        )
        fix = f"{_DEADLOCK} More time will not help."
        options = {}
        explains = ("stalled", *_POLLING)
    summary = "the job ran out of time"
    return Finding(
        summary, evidence, fix, options, severity=CRITICAL, explains=explains, span_s=pause
    ).with_stake(job)


def stalled(case: Case) -> Finding | None:
    job = case.job
    if (pause := _longest_pause(case)) is None:
        return _deadlocked(case)
    start_s = pause[0]
    length_s = pause[1] - pause[0]
    used_little_cpu = (job.cpu_s or 0) < 2 * _IDLE_CORES * job.recorded_s
    never_worked = used_little_cpu and length_s > 0.8 * job.recorded_s
    # A job that completed without ever working is meant to wait, and only needs fewer cores.
    if never_worked and case.is_whole_run and idle_cores(case):
        return None
    until = f"to {show_duration(pause[1])}"
    if _lasts_to_the_end(case, pause):
        until = "until now" if job.running else "to its end"
    since = f"{show_duration(start_s)} after its start" if start_s >= 1 else "its start"
    evidence = (
        f"From {since} {until}, it used no {'CPU or GPU' if job.gpus else 'CPU'} and moved no data."
    )
    fix = "See the end of its output for what it waited for: input, a licence or another task."
    runs = commands_of(job).runs
    during = [r for r in runs if min(r.end_s, pause[1]) - max(r.start_s, pause[0]) > length_s / 2]
    if during and len(runs) > 1:
        evidence += f" It was in {listed([as_code(run.command) for run in during], 3)}."
    if during and all(run.program in SLEEPERS for run in during):
        fix = "Take `sleep` out of the script. "
        fix += "To wait for another job, submit this one with a `--dependency` on it."
    if (job.usage.blocked_s or 0) > length_s / 2:
        fix = "It waited for a file system that did not answer. Tell your admin."
    fix += _how_to_stop(job)
    explains = ["gpu_starved", "io_bound", "small_io", "imbalance", "serial_phase"]
    if never_worked:
        explains += ["idle_cores", "idle_nodes", "gpu_unused"]
    return Finding(
        f"the job did nothing for {show_duration(length_s)}",
        evidence,
        fix,
        explains=tuple(explains),
        span_s=pause,
    ).with_stake(job, min(length_s / job.recorded_s, 1))


def _how_to_stop(job: Job) -> str:
    if not (job.running and job.on_slurm):
        return ""
    return f" `scancel {job.label}` stops it, and loses what it has not saved."


def _deadlocked(case: Case) -> Finding | None:
    job = case.job
    if (pause := _deadlock(case)) is None:
        return None
    until = "until now" if job.running else "to its end"
    return Finding(
        f"all ranks waited for each other for {show_duration(pause[1] - pause[0])}",
        f"From {show_duration(pause[0])} after its start {until}, its cores looked busy, but only "
        "polled in MPI: no code of the program's ran, and no data moved.",
        _DEADLOCK + _how_to_stop(job),
        explains=_POLLING,
        span_s=pause,
    ).with_stake(job, min((pause[1] - pause[0]) / job.recorded_s, 1))


def _deadlock(case: Case) -> tuple[float, float] | None:
    """The start and end of a last stretch in which all ranks only polled, if there is one.

    A wait that came to an end, or during which data moved, was only slow and is no deadlock.
    """
    job = case.job
    pause = job.profile.polling if job.profile else None
    if not (pause and case.is_measured and _lasts_to_the_end(case, pause)) or case.is_whole_run:
        return None
    if pause[1] - pause[0] < _least_pause_s(case) or len(job.gpu_uses) < (job.gpus or 0):
        return None
    moved = 0.0
    for activity in map(case.activity, job.recordings):
        if any(start_s > pause[0] and end_s < pause[1] for start_s, end_s in activity.gpu_work):
            return None
        for span in activity.spans:
            if span.start_s >= pause[0] and span.end_s <= pause[1]:
                bytes_per_s = span.io_bytes_per_s
                if len(job.node_uses) > 1:
                    bytes_per_s += span.network_bytes_per_s
                moved += bytes_per_s * (span.end_s - span.start_s)
    return (
        pause if moved <= _IDLE_BYTES_PER_S * (pause[1] - pause[0]) * len(job.node_uses) else None
    )


def _least_pause_s(case: Case) -> float:
    least_s = min(case.thresholds.stalled_share * case.job.recorded_s, _ALWAYS_STALLED_S)
    return max(least_s, case.thresholds.stalled_s)


def unused_time(case: Case) -> Finding | None:
    job = case.job
    thresholds = case.thresholds
    limit_s = job.time_limit_s
    used_s = job.allocated_s
    if not (case.is_whole_run and limit_s):
        return None
    need = time_need(job)
    size_s = sizing.with_time_headroom(need.amount)
    least_s = max(thresholds.unused_time_share * limit_s, thresholds.unused_time_s)
    if limit_s - need.amount < least_s or size_s >= limit_s:
        return None
    options = {"time": slurm_time(size_s)}
    evidence = f"It took {show_duration(used_s)}, of {show_duration(limit_s)}."
    if size_s > sizing.with_time_headroom(used_s):
        evidence += f" {need.sentence(show_duration)}"
    return Finding(
        f"the job used {show_percent(used_s / limit_s)} of its time limit",
        evidence,
        f"Request {as_flags(options)}: Slurm fits short jobs into gaps, so they start sooner.",
        options,
        severity=INFO,
    )


def _longest_pause(case: Case) -> tuple[float, float] | None:
    """The start and end of the longest time in which the whole job was idle, if it is long."""
    job = case.job
    least_s = _least_pause_s(case)
    if not case.is_measured or len(job.gpu_uses) < (job.gpus or 0):
        return None
    # This test on totals spares most jobs the reading of their samples.
    for on_node in grouped(job.recordings, lambda r: r.header.node).values():
        demand = (level for recording in on_node for level in recording.demand)
        if time_at(demand, 0, 2 * _IDLE_CORES) < least_s:
            return None
    idle: list[tuple[float, float]] = []
    busy: list[tuple[float, float]] = []
    for recording in job.recordings:
        busy += case.activity(recording).gpu_work
        for span in case.activity(recording).spans:
            works = span.cores > _IDLE_CORES or span.io_bytes_per_s > _IDLE_BYTES_PER_S
            (busy if works else idle).append((span.start_s, span.end_s))
    longest = max(_uncovered(idle, busy), key=lambda span: span[1] - span[0], default=(0.0, 0.0))
    return longest if longest[1] - longest[0] >= max(least_s, 1e-3) else None


def _uncovered(
    idle: list[tuple[float, float]], busy: list[tuple[float, float]]
) -> list[tuple[float, float]]:
    """The stretches in which some span is idle and none is busy."""
    changes: dict[float, list[int]] = {}
    for kind, spans in enumerate((idle, busy)):
        for span in spans:
            for t_s, change in zip(span, (1, -1), strict=True):
                changes.setdefault(round(t_s, 3), [0, 0])[kind] += change
    found = []
    since_s = None
    idling = working = 0
    for t_s, (more_idle, more_busy) in sorted(changes.items()):
        idling += more_idle
        working += more_busy
        if idling and not working:
            if since_s is None:
                since_s = t_s
        elif since_s is not None:
            found.append((since_s, t_s))
            since_s = None
    return found


def _lasts_to_the_end(case: Case, pause: tuple[float, float]) -> bool:
    return pause[1] > 0.9 * (case.job.span_s or 0)
