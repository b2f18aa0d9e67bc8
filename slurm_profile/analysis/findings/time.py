"""Findings about time: too little of it, too much, and time in which nothing happened."""

from slurm_profile.analysis.evidence.commands import commands_of
from slurm_profile.analysis.evidence.waits import (
    last_stall,
    stall_during,
    stall_sentence,
    where_is,
    who_is,
)
from slurm_profile.analysis.findings.base import (
    CRITICAL,
    INFO,
    REQUEST,
    SHORTEST_ACCOUNTED_S,
    WARNING,
    Case,
    Finding,
)
from slurm_profile.analysis.findings.idle import idle_cores
from slurm_profile.analysis.findings.loader import stuck_loader
from slurm_profile.analysis.findings.pauses import (
    deadlock,
    frozen_ranks,
    is_slow_work,
    lasts_to_the_end,
    longest_pause,
    trickles,
)
from slurm_profile.analysis.plan import endings, planner, sizing
from slurm_profile.analysis.plan.needs import MEMORY, TIME, Needs
from slurm_profile.analysis.plan.workload import (
    is_timed_for_each_run,
    memory_is_sure,
    shape_need,
    time_need,
)
from slurm_profile.model.job import Job
from slurm_profile.model.job_wall import Stall
from slurm_profile.model.stacks import WORKER_START
from slurm_profile.model.wall import DATA_LOADER, FROZEN, GPU, LOCK, OTHER_RANKS, SUBPROCESS
from slurm_profile.query.jobs.attempts import unsaved_s
from slurm_profile.slurm import states
from slurm_profile.system.program_names import SLEEPERS
from slurm_profile.text.units import MIB, show_duration, show_percent
from slurm_profile.text.words import as_code, counted, listed

# A job that keeps fewer cores busy than this has hardly worked.
_LITTLE_CORES = 0.1
_DEADLOCK = (
    "That is most likely a deadlock. Look in its output for an error from one rank, try another "
    "number of ranks, or tell the program's authors."
)
_SEE_OUTPUT = "See the end of its output for what it waited for: input, a licence or another task."
# In this function of `multiprocessing`, a process that ends waits for its queue to be read.
_QUEUE_FLUSH = "_finalize_join"
_NO_MORE_TIME = "More time will not help."
_END_SESSION = "End an interactive session when you are done."
_UNTIL_THEN = f"For what it has used so far, {REQUEST} is enough."
_POLLING = ("imbalance", "communication_bound", "thread_wait", "serial_phase", "gpu_starved")
_OF_WAITING_GPUS = ("gpu_underfilled", "gpu_oversized", "gpu_imbalance")
_UNUSED = ("idle_cores", "idle_nodes", "gpu_unused")
# A node to itself would only leave more idle, so `contention` is left out too.
_OF_IDLENESS = ("timeout", "stalled", "contention", *_UNUSED, *_POLLING, *_OF_WAITING_GPUS)


def idle_session(case: Case) -> Finding | None:
    """Find a job that sat idle or hung until its time limit, or an idle session that was ended."""
    job = case.job
    is_over = endings.ran_out_of_time(job)
    if not job.recordings:
        is_long = job.recorded_s >= SHORTEST_ACCOUNTED_S
        is_over = is_over or (job.state == states.CANCELLED and is_long)
        return _idle_by_accounts(case) if is_over and endings.was_idle_throughout(job) else None
    if not is_over:
        return None
    if stuck := stuck_loader(case):
        return stuck._replace(
            evidence=f"{stuck.evidence} {_stop(job)}",
            severity=CRITICAL,
            explains=(*stuck.explains, *_OF_IDLENESS),
        )
    return _idle_until_its_limit(case)


def _idle_until_its_limit(case: Case) -> Finding | None:
    job = case.job
    if (pause := longest_pause(case)) and lasts_to_the_end(case, pause):
        evidence, fix = _of_last_pause(case, pause)
    elif pause := deadlock(case):
        evidence = f"For its last {show_duration(pause[1] - pause[0])}, every rank had only waited."
        fix = f"{_NO_MORE_TIME} {_DEADLOCK}"
    else:
        return None
    if not endings.is_session(job):
        evidence += _places(job, pause)
        if remedy := _by_places(case, pause):
            fix = f"{_NO_MORE_TIME} {remedy}"
    finding = _idle_until_its_end(case, f"{_stop(job)} {evidence}", fix, _hung_needs(case, pause))
    share = min((pause[1] - pause[0]) / job.recorded_s, 1)
    return finding._replace(span_s=pause).with_stake(job, share)


def _places(job: Job, pause: tuple[float, float]) -> str:
    """A sentence to append, on where the job's leading processes were during a pause."""
    stall = stall_during(job, pause)
    is_now = job.running and pause[1] > 0.9 * (job.span_s or 0)
    return f" {stall_sentence(stall, is_now)}".rstrip()


def _by_places(case: Case, pause: tuple[float, float]) -> str | None:
    """The fix for a pause that lasted to the end, if its stacks tell more than its counters."""
    stall = stall_during(case.job, pause)
    if stall is None or stall.reason != FROZEN or not lasts_to_the_end(case, pause):
        return None
    kinds = {group.kind for group in stall.leaders}
    if len(stall.leaders) > 1 and kinds <= {OTHER_RANKS, GPU}:
        return (
            "The ranks are in different calls, and each waits for the others. Every rank must make "
            "the same collective calls in the same order: look for a branch on the rank, or for "
            "ranks with fewer batches."
        )
    if len(stall.leaders) > 1 and OTHER_RANKS in kinds:
        odd = next(group for group in stall.leaders if group.kind not in (OTHER_RANKS, GPU))
        return f"The others wait for {who_is(odd)}. See what it waits for at that line."
    if kinds <= {OTHER_RANKS, GPU}:
        return "See in its output whether a rank has ended early, or has lost its connection."
    if kinds == {DATA_LOADER} and stall.awaited_workers:
        return (
            f"A worker of the loader is stuck {where_is(stall.awaited_workers[0])}. Mend what it "
            "waits for there. With `DataLoader(…, timeout=600)`, such a hang ends with an error."
        )
    return _of_stuck_workers(stall) if kinds == {SUBPROCESS} else None


def _of_stuck_workers(stall: Stall) -> str | None:
    forked = (group for group in stall.awaited_workers if group.frames[-1].function == WORKER_START)
    if any(group.kind == LOCK for group in forked):
        return (
            "Its workers wait for a lock. A worker that is forked after PyTorch or another library "
            "has started threads can hang so. Start them with "
            '`multiprocessing.get_context("spawn")`, under `if __name__ == "__main__":`.'
        )
    functions = {frame.function for group in stall.groups for frame in group.frames}
    if _QUEUE_FLUSH in functions:
        return (
            "A worker can't end until what it put in a queue has been read. Take the results "
            "from the queue before the `join`."
        )
    return None


def _of_last_pause(case: Case, pause: tuple[float, float]) -> tuple[str, str]:
    """The evidence and the fix for a pause that lasted until the time limit."""
    job = case.job
    length = show_duration(pause[1] - pause[0])
    if endings.is_session(job):
        return f"It had done nothing for its last {length}.", f"{_NO_MORE_TIME} {_END_SESSION}"
    if trickles(case, pause):
        return (
            f"For its last {length} it had used next to no CPU time, and moved only a little data.",
            f"{_SEE_OUTPUT} More time helps only if that output shows progress.",
        )
    return f"It had done nothing for its last {length}.", f"{_NO_MORE_TIME} {_SEE_OUTPUT}"


def _idle_by_accounts(case: Case) -> Finding:
    job = case.job
    evidence = f"It used {show_duration(job.cpu_s)} of CPU time in {show_duration(job.recorded_s)}"
    evidence += f", while it held {counted(job.gpus, 'GPU')}." if job.gpus else "."
    fix = "If it is an interactive session, end it when you are done. If not, see the end of its "
    fix += "output for what it waited for."
    if endings.ran_out_of_time(job):
        fix = f"{_NO_MORE_TIME} {fix}"
    return _idle_until_its_end(case, evidence, fix, _idle_needs(case)).with_stake(job)


def _idle_until_its_end(case: Case, evidence: str, fix: str, needs: Needs) -> Finding:
    end = "its time ran out" if endings.ran_out_of_time(case.job) else "it was cancelled"
    no_gpu = " That belongs on a partition without GPUs." if needs.gpus == 0 else ""
    return Finding(
        f"the job sat idle until {end}",
        evidence,
        f"{fix} {_UNTIL_THEN}{no_gpu}",
        needs,
        fix,
        severity=CRITICAL,
        explains=_OF_IDLENESS,
    )


def _hung_needs(case: Case, pause: tuple[float, float]) -> Needs:
    """A program whose deadlock is mended does its work, and may need all that it asked for."""
    stall = stall_during(case.job, pause)
    if _by_places(case, pause) or (stall and stall.awaited_workers):
        return Needs(was_idle=True)
    return _idle_needs(case)


def _idle_needs(case: Case) -> Needs:
    """The needs of a job that was idle at its end: no more time, and only what it has used."""
    job = case.job
    needs = Needs(was_idle=True)
    if not case.can_judge_request:
        return needs
    spare_bytes = (job.node_limit_bytes or 0) - planner.fitting_mem_bytes(job, was_idle=True)
    is_known = job.node_peak_bytes and memory_is_sure(job)
    if is_known and spare_bytes >= case.thresholds.unused_memory_mib * MIB:
        needs = needs._replace(spare=(MEMORY,))
    # A program that has opened its GPU would fail without one.
    if job.gpus and not job.gpu_mem_peak_bytes and not job.gpu_utilization:
        needs = needs._replace(gpus=0)
    if job.request.whole_nodes:
        return needs
    if not job.recordings:
        return needs._replace(cpus_per_task=1)
    shape = shape_need(job)
    if shape is None:
        return needs
    return needs._replace(cpus_per_task=max(shape.cpus_per_task, sizing.cpus_while_working(job)))


def timeout(case: Case) -> Finding | None:
    job = case.job
    if not endings.ran_out_of_time(job):
        return None
    if endings.is_session(job):
        return Finding(
            "the session lasted until its time limit",
            f"{_stop(job)} An interactive session does so unless it is ended.",
            "End it when you are done. If it cut off long work, run that as a batch job.",
            Needs(is_session=True),
            severity=WARNING,
        )
    if job.state == states.COMPLETED:
        return _ended_at_warning(job)
    resume = "have the program save its progress and resume"
    fix = f"Request {REQUEST}, or {resume}."
    if job.cpu_s is None and not job.recordings:
        fix = f"See in its output whether it was still at work. If so, r{fix[1:]}"
    otherwise = f"Request more time, or {resume}."
    if job.time_limit_s:
        otherwise = f"Its partition gives no more time. Choose another, or {resume}."
    return Finding(
        "the job ran out of time",
        _stop(job) + _at_the_limit(job),
        fix,
        Needs(ran_out_of=(TIME,)),
        otherwise,
        severity=CRITICAL,
    ).with_stake(job)


def _at_the_limit(job: Job) -> str:
    """Sentences to append, on where the job was at its limit, and what it had not saved."""
    said = ""
    stall = last_stall(job)
    if stall and stall.to_s > 0.85 * (job.span_s or 0) and (places := stall_sentence(stall)):
        said += f" When its time ran out, {places[0].lower()}{places[1:]}"
    if job.wall and job.wall.sampling.saves and (lost_s := unsaved_s(job)):
        said += f" It had saved its last checkpoint {show_duration(lost_s)} before."
    return said


def _ended_at_warning(job: Job) -> Finding:
    """The finding for a job that exited well, but only once its `--signal` was due."""
    left = show_duration(max((job.time_limit_s or 0) - job.allocated_s, 0))
    resume = "If its work is not done, run it again from its checkpoint."
    return Finding(
        "the job most likely stopped early, for its time limit",
        f"It ended {left} before its limit of {show_duration(job.time_limit_s)}, when its "
        "`--signal` was due.",
        f"{resume} With {REQUEST} it gets further in one run.",
        Needs(ran_out_of=(TIME,)),
        resume,
    )


def _stop(job: Job) -> str:
    """A sentence on how the time limit ended the job."""
    limit_s = job.time_limit_s or job.allocated_s
    limit = f"its limit of {show_duration(limit_s)}" if limit_s else "its limit"
    if job.state == states.TIMEOUT:
        return f"Slurm stopped it at {limit}."
    left = show_duration(max(limit_s - job.allocated_s, 0))
    return f"A signal ended it {left} before {limit}, as `--signal` asks Slurm to do."


def stalled(case: Case) -> Finding | None:
    if stuck := stuck_loader(case):
        return stuck._replace(fix=stuck.fix + _how_to_stop(case.job))
    if pause := longest_pause(case):
        return _did_nothing(case, pause)
    return _deadlocked(case)


def _did_nothing(case: Case, pause: tuple[float, float]) -> Finding | None:
    job = case.job
    start_s = pause[0]
    length_s = pause[1] - pause[0]
    used_little_cpu = (job.cpu_s or 0) < _LITTLE_CORES * job.recorded_s
    never_worked = used_little_cpu and length_s > 0.8 * job.recorded_s
    # A job that completed without ever working is meant to wait, and only needs fewer cores.
    if never_worked and case.is_whole_run and idle_cores(case):
        return None
    until = f"to {show_duration(pause[1])}"
    if lasts_to_the_end(case, pause):
        until = "until now" if job.running else "to its end"
    since = f"{show_duration(start_s)} after its start" if start_s >= 1 else "its start"
    evidence = (
        f"From {since} {until}, it used no {'CPU or GPU' if job.gpus else 'CPU'} and moved no data."
    )
    evidence += _places(job, pause)
    fix = _by_places(case, pause) or _SEE_OUTPUT
    runs = commands_of(job).runs
    during = [r for r in runs if min(r.end_s, pause[1]) - max(r.start_s, pause[0]) > length_s / 2]
    if during and len(runs) > 1:
        evidence += f" It was in {listed([as_code(run.command) for run in during], 3)}."
    if during and all(run.program in SLEEPERS for run in during):
        fix = "Take `sleep` out of the script. "
        fix += "To wait for another job, submit this one with a `--dependency` on it."
    elif is_slow_work(case, pause):
        return None
    if (job.usage.blocked_s or 0) > length_s / 2:
        fix = "It waited for a file system that did not answer. Tell your admin."
    fix += _how_to_stop(job)
    explains = ["gpu_starved", "io_bound", "small_io", "imbalance", "serial_phase"]
    if never_worked:
        explains += ["idle_cores", "idle_nodes", "gpu_unused"]
    finding = Finding(
        f"the job did nothing for {show_duration(length_s)}",
        evidence,
        fix,
        explains=tuple(explains),
        span_s=pause,
    ).with_stake(job, min(length_s / job.recorded_s, 1))
    return _if_it_hung(case, finding, pause)


def _if_it_hung(case: Case, finding: Finding, pause: tuple[float, float]) -> Finding:
    """Add what a job needs that was idle at its end."""
    if case.job.running or not lasts_to_the_end(case, pause):
        return finding
    if case.is_whole_run:  # It is cut to fit as any other run is.
        return finding._replace(needs=Needs(was_idle=True))
    return finding._replace(
        fix=f"{finding.fix} {_UNTIL_THEN}",
        needs=_hung_needs(case, pause),
        otherwise=finding.fix,
        explains=(*finding.explains, "idle_cores"),
    )


def _how_to_stop(job: Job) -> str:
    if not (job.running and job.on_slurm):
        return ""
    return f" `scancel {job.label}` stops it, and loses what it has not saved."


def _deadlocked(case: Case) -> Finding | None:
    job = case.job
    if (pause := deadlock(case)) is None:
        return None
    until = "until now" if job.running else "to its end"
    polled = "no rank left its line" if frozen_ranks(case) else "no code of the program's ran"
    finding = Finding(
        f"all ranks waited for each other for {show_duration(pause[1] - pause[0])}",
        f"From {show_duration(pause[0])} after its start {until}, it looked busy, but only "
        f"polled: {polled}, and no data moved.{_places(job, pause)}",
        (_by_places(case, pause) or _DEADLOCK) + _how_to_stop(job),
        explains=(*_POLLING, *_OF_WAITING_GPUS),
        span_s=pause,
    ).with_stake(job, min((pause[1] - pause[0]) / job.recorded_s, 1))
    return _if_it_hung(case, finding, pause)


def unused_time(case: Case) -> Finding | None:
    job = case.job
    thresholds = case.thresholds
    limit_s = job.time_limit_s
    used_s = job.allocated_s
    if not (case.is_whole_run and limit_s) or is_timed_for_each_run(job):
        return None
    need = time_need(job)
    if limit_s - need.amount < max(
        thresholds.unused_time_share * limit_s, thresholds.unused_time_s
    ):
        return None
    evidence = f"It took {show_duration(used_s)}, of {show_duration(limit_s)}."
    if sizing.with_time_headroom(need.amount) > sizing.with_time_headroom(used_s):
        evidence += f" {need.sentence(show_duration)}"
    if sizing.with_time_headroom(need.amount, job) > sizing.with_time_headroom(need.amount):
        evidence += (
            f" Its `--signal` comes {show_duration(job.request.warning_s)} before the limit."
        )
    return Finding(
        f"the job used {show_percent(used_s / limit_s)} of its time limit",
        evidence,
        f"Request {REQUEST} for work of this size: Slurm fits short jobs into gaps, so they start "
        "sooner.",
        Needs(spare=(TIME,)),
        severity=INFO,
    )
