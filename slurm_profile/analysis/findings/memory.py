"""Findings about memory."""

import itertools
from typing import NamedTuple

from slurm_profile.analysis.evidence.interpreting import importing_s
from slurm_profile.analysis.evidence.places import python_place
from slurm_profile.analysis.evidence.waits import leaking_line, peak_sentence
from slurm_profile.analysis.findings.base import (
    CRITICAL,
    INFO,
    REQUEST,
    SHORTEST_ACCOUNTED_S,
    WARNING,
    Case,
    Finding,
)
from slurm_profile.analysis.plan import endings, own_settings, parts, planner, sizing
from slurm_profile.analysis.plan.needs import MEMORY, Needs
from slurm_profile.analysis.plan.workload import (
    had_less_memory_before,
    memory_is_sure,
    memory_need,
    repeats_of,
)
from slurm_profile.model.job import Job
from slurm_profile.model.wall import START_UP
from slurm_profile.slurm import states
from slurm_profile.text.units import (
    GIB,
    HOUR_S,
    MIB,
    show_bytes,
    show_duration,
    show_number,
    show_percent,
    slurm_memory,
)
from slurm_profile.text.words import printable

# Growth is looked for after the first quarter, in this many parts of the rest.
_PARTS = 5
# Growth is steady if each part adds at least this share of the mean growth.
_STEADY_SHARE = 0.3
# In its first minute each process fills its buffers, so it takes more growth to tell a leak.
_FILLING_S = 60
_FILLING_FACTOR = 1.5
# The limit is near if the job would reach it within this many times its run time.
_NEAR_RUNS = 10
# Less than this in swap is what any idle process leaves there.
_LEAST_SWAP_BYTES = 64 * MIB
# Memory grows while Python imports its packages, which it does in the first part of a run.
_IMPORTING_SHARE = 0.1
_STARTING_SHARE = 0.25
# A request that has just been raised is taken back only if this share of it went unused.
_UNUSED_AFTER_RAISE_SHARE = 0.8
_STOPPED_EARLY = "It was stopped before it showed its real need."
ABOUT_MEMORY = ("memory_growth", "near_memory_limit", "unused_memory")
NO_LARGER_NODE = (
    "No node of its partition has more memory. Choose one with larger nodes, or give it a smaller "
    "problem."
)


class _Growth(NamedTuple):
    from_bytes: float
    to_bytes: float
    span_s: float
    end_s: float

    @property
    def bytes_per_s(self) -> float:
        return (self.to_bytes - self.from_bytes) / self.span_s

    def __str__(self) -> str:
        span_s, name = (60, "a minute") if self.bytes_per_s > MIB / 10 else (HOUR_S, "an hour")
        return (
            f"In its last {show_duration(self.span_s)} it went from {show_bytes(self.from_bytes)} "
            f"to {show_bytes(self.to_bytes)}, by {show_bytes(self.bytes_per_s * span_s)} {name}, "
            "and never levelled off."
        )


def out_of_memory(case: Case) -> Finding | None:
    job = case.job
    if not endings.ran_out_of_memory(job):
        return None
    peak = job.node_peak_bytes
    limit = job.node_limit_bytes
    if job.cut_short and job.usage.oom_kills and limit:
        evidence = f"It had {show_bytes(limit)} on a node, and the recording ends before the kill."
    elif peak:
        evidence = f"The last peak that was seen is {show_bytes(peak)}"
        evidence += f", of {show_bytes(limit)} on a node." if limit else "."
    else:
        evidence = f"It had {show_bytes(limit)} on a node." if limit else "Its peak is unknown."
    if growth := _growth(case):
        evidence += f" {growth}"
    evidence = f"{evidence} {peak_sentence(job)}".rstrip()
    otherwise = "Give it more memory, or a smaller problem."
    if job.on_slurm and limit:
        otherwise = NO_LARGER_NODE
    certain = job.state == states.OUT_OF_MEMORY or job.usage.oom_kills
    who = "a step of the job" if job.state == states.COMPLETED else "the job"
    finding = Finding(
        f"{who} {'ran' if certain else 'most likely ran'} out of memory",
        evidence,
        f"Request {REQUEST}. {_STOPPED_EARLY}",
        Needs(ran_out_of=(MEMORY,), step_mem_factor=planner.AFTER_RUNNING_OUT),
        otherwise,
        severity=CRITICAL,
        explains=(*ABOUT_MEMORY, "heap_over_limit", "swapping", "stalled", "idle_session"),
    )
    return _with_step_limit(job, finding).with_stake(job)


def _with_step_limit(job: Job, finding: Finding) -> Finding:
    """Reword `out_of_memory` if the limit that was hit is one that srun set for its step."""
    if not (step_bytes := own_settings.exceeded_step_bytes(job)):
        return finding
    limit_bytes = job.node_limit_bytes or 0
    new_bytes = planner.AFTER_RUNNING_OUT * step_bytes
    finding = finding._replace(
        evidence=f"`srun` gave the step only {show_bytes(step_bytes)} of the job's "
        f"{show_bytes(limit_bytes)}."
    )
    if job.has_steps_side_by_side or new_bytes > limit_bytes:
        return finding
    return finding._replace(
        fix=f"Give that `srun` `--mem={slurm_memory(new_bytes)}`. {_STOPPED_EARLY}",
        needs=finding.needs._replace(ran_out_of=()),
    )


def swapping(case: Case) -> Finding | None:
    job = case.job
    if not case.is_measured:
        return None
    worst = max(job.node_uses, key=lambda node: node.usage.swap_bytes or 0)
    swap_bytes = worst.usage.swap_bytes or 0
    faults = worst.usage.major_faults or 0
    per_s = faults / job.recorded_s
    if swap_bytes < _LEAST_SWAP_BYTES or per_s < case.thresholds.swapping_faults_per_s:
        return None
    need_bytes = (worst.usage.mem_bytes or 0) + swap_bytes
    size = sizing.with_memory_headroom(need_bytes, job)
    otherwise = f"Run it where {show_bytes(size)} of memory is free."
    if job.on_slurm and size > (worst.mem_limit_bytes or 0):
        otherwise = NO_LARGER_NODE
    elif job.on_slurm:
        otherwise = "It asked for enough, so the node itself was short of memory. Tell your admin, "
        otherwise += f"and meanwhile add `--exclude={printable(worst.name)}`."
    return Finding(
        "the job's memory was swapped out to disk",
        f"Up to {show_bytes(swap_bytes)} lay in swap, and it waited for the disk "
        f"{show_number(per_s)} times a second.",
        f"Request {REQUEST}, so that all of it fits.",
        Needs(least_mem_bytes=need_bytes),
        otherwise,
        explains=(
            *ABOUT_MEMORY,
            "stalled",
            "gpu_starved",
            "io_bound",
            "small_io",
            "idle_cores",
            "serial_phase",
            "imbalance",
        ),
    ).with_stake(
        job, max(1 - (worst.busy_cores or 0) / (worst.cpus or 1) * job.threads_per_core, 0)
    )


def memory_growth(case: Case) -> Finding | None:
    job = case.job
    if (growth := _growth(case)) is None:
        return None
    evidence = str(growth)
    limit = job.node_limit_bytes
    fix = "If it should not grow, it leaks: tell its authors, or restart it from a checkpoint."
    if line := leaking_line(job):
        evidence += f" It kept gaining at {python_place(line)}: about {show_bytes(line.mem_bytes)}."
        fix = f"If it should not grow, see what {python_place(line)} makes, and what keeps that."
    near = False
    needs = Needs()
    if ceiling := limit or sizing.node_fact(job, "mem_bytes"):
        full_s = job.recorded_s + max(ceiling - growth.to_bytes, 0) / growth.bytes_per_s
        near = full_s < max(job.time_limit_s or 0, _NEAR_RUNS * job.recorded_s)
        evidence += (
            f" At that rate it meets {'its limit of' if limit else 'all that there is,'} "
            f"{show_bytes(ceiling)}, {show_duration(full_s)} after its start."
        )
    if limit:
        # A job that still runs may go on to its time limit, and the next run may take longer.
        until_s = job.time_limit_s if job.running else sizing.with_time_headroom(job.recorded_s)
        more_s = min((until_s or 0) - job.recorded_s, job.recorded_s)
        needs = Needs(least_mem_bytes=growth.to_bytes + growth.bytes_per_s * more_s)
    finding = Finding(
        "the job's memory kept growing",
        evidence,
        f"Request {REQUEST}. {fix}",
        needs if near else Needs(),
        fix,
        severity=WARNING if near else INFO,
        explains=("near_memory_limit", "unused_memory") if near else (),
        span_s=(growth.end_s - growth.span_s, growth.end_s),
    )
    return finding.with_stake(job) if near else finding


def near_memory_limit(case: Case) -> Finding | None:
    job = case.job
    peak = job.node_peak_bytes
    limit = job.node_limit_bytes
    if job.mem_is_slurms or not (peak and limit):
        return None
    if peak < case.thresholds.near_memory_limit_share * limit:
        return None
    return Finding(
        f"the job {'went past' if peak > limit else 'came close to'} its memory limit",
        f"Its peak{_where(job)} was {show_bytes(peak)}, of {show_bytes(limit)}. "
        f"The next run may be killed for it. {peak_sentence(job)}".rstrip(),
        f"Request {REQUEST}.",
        Needs(least_mem_bytes=max(peak, planner.TIGHT_SHARE * limit)),
        NO_LARGER_NODE if job.on_slurm else "Give it more memory.",
    ).with_stake(job)


def unused_memory(case: Case) -> Finding | None:
    job = case.job
    thresholds = case.thresholds
    peak = job.node_peak_bytes
    limit = job.node_limit_bytes
    if not (case.is_whole_run and case.can_judge_request and peak and limit):
        return None
    if not (any(map(_has_true_peak, (job, *repeats_of(job)))) and memory_is_sure(job)):
        return None
    need = memory_need(job)
    need_bytes = max(need.amount, own_settings.least_mem_bytes(job))
    share = thresholds.unused_memory_share
    if had_less_memory_before(job):
        share = max(share, _UNUSED_AFTER_RAISE_SHARE)
    if limit - need_bytes < max(share * limit, thresholds.unused_memory_mib * MIB):
        return None
    summary = f"the job used {show_percent(peak / limit)} of its memory"
    evidence = f"Its peak{_where(job)} was {show_bytes(peak)}, of {show_bytes(limit)}."
    if not _has_true_peak(job):
        summary = f"the job's runs used up to {show_percent(need.amount / limit)} of their memory"
        evidence = f"This one had {show_bytes(limit)}, and was too brief for Slurm to see its peak."
    if need_bytes > need.amount:
        evidence += f" {_own_need(job)}"
    elif planner.fitting_mem_bytes(job) > sizing.with_memory_headroom(peak, job):
        evidence += f" {need.sentence(show_bytes)}"
    unused_bytes = (limit - need_bytes) * (job.nodes or 1)
    # Memory that is held keeps other jobs off the cores that it would have served.
    node_bytes = sizing.node_fact(job, "mem_bytes")
    node_cores = (sizing.node_fact(job, "cpus") or 0) / job.threads_per_core
    finding = Finding(
        summary,
        evidence,
        f"Request {REQUEST}: a smaller job starts sooner.",
        Needs(spare=(MEMORY,)),
        core_hours=case.hours(node_cores * unused_bytes / node_bytes) if node_bytes else 0,
        gb_hours=case.hours(unused_bytes / GIB),
    )
    if MEMORY in planner.held_by_script(job) and not parts.why_only_a_part(job):
        return _for_its_author(job, finding, peak, limit)
    return finding


def _for_its_author(job: Job, finding: Finding, peak: float, limit: float) -> Finding:
    """Reword `unused_memory` for a job whose memory only the author of its script can cut."""
    size = show_bytes(planner.fitting_mem_bytes(job))
    if job.has_steps_side_by_side:
        return finding._replace(
            otherwise=f"Its steps ran side by side, and need {size} in all. Lower the memory of "
            "each `srun` together with the job's, or they will have to take turns."
        )
    return Finding(
        f"the recorded commands used {show_percent(peak / limit)} of the job's memory",
        f"Their peak{_where(job)} was {show_bytes(peak)}, of {show_bytes(limit)}. "
        f"Line {job.request.unwrapped_line} of its script ran outside profjob.",
        f"If that line needs no more, {size} is enough. To find out, put `profjob --` before it.",
        severity=INFO,
    )


def _has_true_peak(run: Job) -> bool:
    is_sampled = not run.mem_is_slurms or run.recorded_s >= SHORTEST_ACCOUNTED_S
    return bool(run.node_peak_bytes) and is_sampled


def _own_need(job: Job) -> str:
    """A sentence on the memory that the job's command sets for itself."""
    if heap := own_settings.heap_bytes(job):
        return f"Java may fill the heap of {show_bytes(heap)} that `-Xmx` allows it."
    if size_bytes := own_settings.set_mem_bytes(job):
        return f"Its command sets {show_bytes(size_bytes)} aside for buffers."
    return "Without `-Xmx`, Java's heap gets only a quarter of the job's memory."


def _fills_what_it_was_given(job: Job) -> bool:
    """Whether the job's memory is a heap or a buffer, which fills and then stays as it is."""
    peak_bytes = job.node_peak_bytes or 0
    java = own_settings.java_of(job)
    if java and (java.mem_bytes or 0) > peak_bytes / 2 and not own_settings.heap_bytes(job):
        return True
    set_bytes = own_settings.set_mem_bytes(job)
    return bool(set_bytes) and peak_bytes <= sizing.with_memory_headroom(set_bytes, job)


def _mostly_imports(job: Job) -> bool:
    if job.wall and job.wall.has_stacks:
        return job.wall.share(START_UP) > _STARTING_SHARE
    profile = job.profile
    return profile is not None and importing_s(profile) > _IMPORTING_SHARE * profile.cpu_s


def _growth(case: Case) -> _Growth | None:
    """The growth of the recording that held the most memory, if it grew steadily to its end."""
    job = case.job
    thresholds = case.thresholds
    fullest = max(job.recordings, key=lambda r: r.totals.mem_bytes or 0, default=None)
    least_bytes = thresholds.memory_growth_mib * MIB
    if case.is_whole_run and job.recorded_s < _FILLING_S:
        least_bytes *= _FILLING_FACTOR * max(len(sizing.workers_cpu_s(job)), 1)
    if fullest is None or (fullest.totals.mem_bytes or 0) < least_bytes:
        return None
    if _fills_what_it_was_given(job) or _mostly_imports(job):
        return None
    spans = [span for span in case.memory(fullest) if span.mem_bytes]
    if not spans or (length_s := spans[-1].end_s - spans[0].start_s) < job.recorded_s / 2:
        return None
    peaks = []
    for part in range(_PARTS + 1):
        until_s = spans[-1].end_s - 0.75 * length_s * (_PARTS - part) / _PARTS
        since_s = until_s - 0.75 * length_s / _PARTS
        held = [span.mem_bytes for span in spans if since_s < span.end_s <= until_s]
        peaks.append(max(held, default=0))
    grown_bytes = peaks[-1] - peaks[0]
    least_rise = _STEADY_SHARE * grown_bytes / _PARTS
    if not all(peaks) or any(b - a < least_rise for a, b in itertools.pairwise(peaks)):
        return None
    if grown_bytes <= max(least_bytes, thresholds.memory_growth_share * peaks[-1]):
        return None
    return _Growth(peaks[0], peaks[-1], 0.75 * length_s, spans[-1].end_s)


def _where(job: Job) -> str:
    return " on the fullest node" if job.nodes != 1 else ""
