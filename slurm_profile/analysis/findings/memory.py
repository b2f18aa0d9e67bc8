"""Findings about memory."""

import itertools
from typing import NamedTuple

from slurm_profile.analysis.findings.base import (
    CRITICAL,
    INFO,
    SHORTEST_ACCOUNTED_S,
    WARNING,
    Case,
    Finding,
    as_flags,
)
from slurm_profile.analysis.plan import sizing
from slurm_profile.analysis.plan.workload import memory_is_sure, memory_need
from slurm_profile.model.job import Job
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
# The limit is near if the job would reach it within this many times its run time.
_NEAR_RUNS = 10
# Less than this in swap is what any idle process leaves there.
_LEAST_SWAP_BYTES = 64 * MIB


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
    if not sizing.ran_out_of_memory(job):
        return None
    peak = job.node_peak_bytes
    limit = job.node_limit_bytes
    evidence = (
        f"The last peak that was seen is {show_bytes(peak)}" if peak else "Its peak is unknown"
    )
    evidence += f", of {show_bytes(limit)} on a node." if limit else "."
    if growth := _growth(case):
        evidence += f" {growth}"
    fix = "Give it more memory, or a smaller problem."
    options = {}
    if job.on_slurm and (limit or peak):
        size = _for_all_runs(job, sizing.round_memory(2 * max(limit or 0, peak or 0)))
        options = {"mem": slurm_memory(size)}
        fix = f"Request {as_flags(options)}. It was stopped before it showed its real need"
        fix += _if_too_large(job, size)
    certain = job.state == states.OUT_OF_MEMORY or job.usage.oom_kills
    summary = f"the job {'ran' if certain else 'most likely ran'} out of memory"
    explains = ("swapping", "memory_growth", "near_memory_limit", "unused_memory", "stalled")
    return Finding(
        summary, evidence, fix, options, severity=CRITICAL, explains=explains
    ).with_stake(job)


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
    size = _for_all_runs(job, sizing.with_memory_headroom(need_bytes, job))
    fix = f"Run it where {show_bytes(size)} of memory is free."
    options = {}
    if job.on_slurm and size > (worst.mem_limit_bytes or 0):
        options = {"mem": slurm_memory(size)}
        fix = f"Request {as_flags(options)}, so that all of it fits{_if_too_large(job, size)}"
    elif job.on_slurm:
        fix = "It asked for enough, so the node itself was short of memory. Tell your admin, "
        fix += f"and meanwhile add `--exclude={printable(worst.name)}`."
    return Finding(
        "the job's memory was swapped out to disk",
        f"Up to {show_bytes(swap_bytes)} lay in swap, and it waited for the disk "
        f"{show_number(per_s)} times a second.",
        fix,
        options,
        explains=(
            "memory_growth",
            "near_memory_limit",
            "unused_memory",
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
    near = False
    options = {}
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
        size = sizing.with_memory_headroom(growth.to_bytes + growth.bytes_per_s * more_s, job)
        if size > limit:
            size = _for_all_runs(job, size)
            options = {"mem": slurm_memory(size)}
            fix = f"Request {as_flags(options)}{_if_too_large(job, size)} {fix}"
    finding = Finding(
        "the job's memory kept growing",
        evidence,
        fix,
        options,
        severity=WARNING if near else INFO,
        explains=("near_memory_limit", "unused_memory") if near else (),
        span_s=(growth.end_s - growth.span_s, growth.end_s),
    )
    return finding.with_stake(job, growth.to_bytes / ceiling if ceiling and not near else 1)


def near_memory_limit(case: Case) -> Finding | None:
    job = case.job
    peak = job.node_peak_bytes
    limit = job.node_limit_bytes
    if job.mem_is_slurms or not (peak and limit):
        return None
    if peak < case.thresholds.near_memory_limit_share * limit:
        return None
    size = _for_all_runs(job, sizing.with_memory_headroom(max(peak, 0.9 * limit), job))
    options = {"mem": slurm_memory(size)}
    return Finding(
        f"the job {'went past' if peak > limit else 'came close to'} its memory limit",
        f"Its peak{_where(job)} was {show_bytes(peak)}, of {show_bytes(limit)}. "
        "The next run may be killed for it.",
        f"Request {as_flags(options)}{_if_too_large(job, size)}",
        options,
    ).with_stake(job)


def unused_memory(case: Case) -> Finding | None:
    job = case.job
    thresholds = case.thresholds
    peak = job.node_peak_bytes
    limit = job.node_limit_bytes
    if not (case.is_whole_run and case.can_judge_request and peak and limit) or job.usage.oom_kills:
        return None
    if (job.mem_is_slurms and job.recorded_s < SHORTEST_ACCOUNTED_S) or not memory_is_sure(job):
        return None
    need = memory_need(job)
    least_bytes = max(thresholds.unused_memory_share * limit, thresholds.unused_memory_mib * MIB)
    size = sizing.with_memory_headroom(need.amount, job)
    if limit - need.amount < least_bytes or size >= limit:
        return None
    options = {"mem": slurm_memory(size)}
    evidence = f"Its peak{_where(job)} was {show_bytes(peak)}, of {show_bytes(limit)}."
    if size > sizing.with_memory_headroom(peak, job):
        evidence += f" {need.sentence(show_bytes)}"
    # Memory that is held keeps other jobs off the cores that it would have served.
    node_bytes = sizing.node_fact(job, "mem_bytes")
    node_cpus = sizing.node_fact(job, "cpus")
    core_bytes = (
        node_bytes / node_cpus * job.threads_per_core if node_bytes and node_cpus else 4 * GIB
    )
    unused_bytes = (limit - need.amount) * (job.nodes or 1)
    return Finding(
        f"the job used {show_percent(peak / limit)} of its memory",
        evidence,
        f"Request {as_flags(options)}: a smaller job starts sooner.",
        options,
        core_hours=case.hours(unused_bytes / core_bytes),
        gb_hours=case.hours(unused_bytes / GIB),
    )


def _growth(case: Case) -> _Growth | None:
    """The growth of the recording that held the most memory, if it grew steadily to its end."""
    job = case.job
    thresholds = case.thresholds
    fullest = max(job.recordings, key=lambda r: r.totals.mem_bytes or 0, default=None)
    least_bytes = thresholds.memory_growth_mib * MIB
    if fullest is None or (fullest.totals.mem_bytes or 0) < least_bytes:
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


def _for_all_runs(job: Job, size_bytes: int) -> int:
    return max(size_bytes, sizing.with_memory_headroom(memory_need(job).amount, job))


def _if_too_large(job: Job, size_bytes: int) -> str:
    fits = size_bytes <= (sizing.node_fact(job, "mem_bytes") or size_bytes)
    return "." if fits else ", and that takes a partition with larger nodes."


def _where(job: Job) -> str:
    return " on the fullest node" if job.nodes != 1 else ""
