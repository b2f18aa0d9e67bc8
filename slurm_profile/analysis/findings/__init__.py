"""Findings: what went wrong or to waste, what it cost, and what would put it right."""

import functools
import importlib
from collections.abc import Callable
from typing import cast

from slurm_profile.analysis.cost import prices_for
from slurm_profile.analysis.findings.base import (
    COSTLY,
    CRITICAL,
    INFO,
    MINOR,
    WARNING,
    Case,
    Finding,
    as_flags,
)
from slurm_profile.analysis.plan.form import flags_for
from slurm_profile.model.activity import ActivityReader
from slurm_profile.model.job import TABLE, Job
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states

__all__ = [
    "COSTLY",
    "CRITICAL",
    "IDS",
    "INFO",
    "MINOR",
    "WARNING",
    "WORKFLOW_IDS",
    "Finding",
    "findings_of",
]

# Each check is named `module.function`, and the function's name is the finding's id. A cause comes
# before the findings that it explains.
_ENDINGS = ("memory.out_of_memory", "time.timeout")
_CHECKS = (
    *_ENDINGS,
    "memory.swapping",
    "memory.memory_growth",
    "memory.near_memory_limit",
    "memory.unused_memory",
    "time.stalled",
    "time.unused_time",
    "gpu.gpu_unused",
    "gpu.gpu_contention",
    "gpu.gpu_throttled",
    "gpu.gpu_transfer_bound",
    "gpu.gpu_imbalance",
    "gpu.gpu_starved",
    "gpu.gpu_underfilled",
    "placement.gpu_far",
    "io.small_files",
    "io.small_io",
    "io.io_bound",
    "io.home_io",
    "idle.idle_nodes",
    "crowding.oversubscribed",
    "placement.stacked_threads",
    "crowding.contention",
    "placement.remote_memory",
    "balance.imbalance",
    "waiting.communication_bound",
    "waiting.thread_wait",
    "balance.serial_phase",
    "idle.idle_cores",
    "code.slow_math_library",
    "code.unvectorized",
    "code.python_bound",
    "history.regression",
)
IDS = tuple(check.partition(".")[2] for check in _CHECKS)
WORKFLOW_IDS = (
    "failed_jobs",
    "tiny_jobs",
    "serial_stage",
    "straggler",
    "slow_polling",
    "copying",
    "long_limits",
    "unused_memory",
)
# Checks that a probe skips: it is mostly start-up, in which memory grows and one core works.
_OF_WHOLE_RUNS = (
    "memory_growth",
    "serial_phase",
    "idle_cores",
    "io_bound",
    "small_io",
    "small_files",
    "home_io",
)
# Any of these is a reason for a run to be slower than usual.
_SLOWING = ("swapping", "stalled", "gpu_contention", "gpu_throttled", "contention")


def findings_of(job: Job, settings: Settings, read: ActivityReader) -> list[Finding]:
    """A job's findings, one for each cause, the most costly first.

    `read` gives the job's samples to the checks that need them.
    """
    brief = job.recorded_s < settings.thresholds.shortest_s
    if job.source == TABLE or job.went_well_within(settings.thresholds.shortest_s):
        return []
    case = Case(job, settings.thresholds, read)
    found = case.found
    left_out = set(settings.findings.off)
    if job.state == states.PROBED:
        left_out.update(_OF_WHOLE_RUNS)
    for check in _ENDINGS if brief else _CHECKS:
        area, _, name = check.partition(".")
        if name in left_out or (area == "gpu" and not job.gpus):
            continue
        if finding := _check(area, name)(case):
            left_out.update(finding.explains)
            found.append(_with_link_and_cost(finding._replace(id=name), job, settings))
    if found and found[-1].id == "regression":
        # Where the cause is known, being slower than before is more evidence of it.
        for index, cause in enumerate(found):
            if cause.id in _SLOWING:
                found[index] = cause._replace(evidence=f"{cause.evidence} {found.pop().headline}")
                break
    worded = (_with_flags_in_job_form(finding, case) for finding in found)
    return sorted(worded, key=lambda finding: finding.rank)


@functools.cache
def _check(area: str, name: str) -> Callable[[Case], Finding | None]:
    module = importlib.import_module(f"{__name__}.{area}")
    return cast("Callable[[Case], Finding | None]", getattr(module, name))


def _with_flags_in_job_form(finding: Finding, case: Case) -> Finding:
    if not finding.options:
        return finding
    flags = flags_for(case.job, finding.options, case.changes)
    return finding._replace(fix=finding.fix.replace(as_flags(finding.options), flags))


def _with_link_and_cost(finding: Finding, job: Job, settings: Settings) -> Finding:
    docs = settings.findings.docs
    finding = finding._replace(link=docs and docs.replace("{id}", finding.id))
    if (prices := prices_for(job, settings)) is None:
        return finding
    # Cores that a job only keeps from others, with its memory, are not charged to it.
    core_hours = 0 if finding.id == "unused_memory" else finding.core_hours
    shares = core_hours / (job.cores or job.cpus or 1), finding.gpu_hours / (job.gpus or 1)
    held = max(shares) * (job.nodes or 1), core_hours, finding.gpu_hours, finding.gb_hours
    cost = sum((price or 0) * hours for price, hours in zip(prices, held, strict=True))
    return finding._replace(cost=cost, currency=settings.currency)
