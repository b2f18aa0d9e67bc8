"""Findings: what went wrong or to waste, what it cost, and what would put it right."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from slurm_profile.analysis.cost import prices_for
from slurm_profile.analysis.findings.base import (
    COSTLY,
    CRITICAL,
    INFO,
    MINOR,
    WARNING,
    Case,
    Finding,
)
from slurm_profile.analysis.findings.wording import with_request
from slurm_profile.analysis.plan import planner
from slurm_profile.analysis.plan.planner import Wishes
from slurm_profile.analysis.plan.request import NextRequest, in_its_form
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
    "Judgement",
    "findings_of",
    "judge_together",
    "judgement_of",
    "next_request",
]

# Each check is named `module.function`, and the function's name is the finding's id. A cause comes
# before the findings that it explains.
_ENDINGS = (
    "memory.out_of_memory",
    "java.java_heap",
    "failure.gpu_out_of_memory",
    "time.idle_session",
    "time.timeout",
)
_CHECKS = (
    *_ENDINGS,
    "memory.swapping",
    "java.heap_over_limit",
    "python_time.slow_start",
    "memory.memory_growth",
    "memory.near_memory_limit",
    "memory.unused_memory",
    "loader.data_loader_bound",
    "python_time.slow_checkpoints",
    "python_time.redone_work",
    "time.stalled",
    "time.unused_time",
    "crowding.srun_cpus",
    "duplicates.duplicate_tasks",
    "gpu.gpu_unused",
    "gpu.gpu_contention",
    "gpu.gpu_throttled",
    "gpu.gpu_transfer_bound",
    "gpu.gpu_imbalance",
    "gpu_feeding.gpu_starved",
    "gpu_size.gpu_oversized",
    "gpu.gpu_underfilled",
    "placement.gpu_far",
    "io.small_files",
    "io.small_io",
    "io.io_bound",
    "io.home_io",
    "idle.idle_nodes",
    "python_time.gil_bound",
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
    "slow_start",
    "serial_phase",
    "idle_cores",
    "io_bound",
    "small_io",
    "small_files",
    "home_io",
)
# Any of these is a reason for a run to be slower than usual.
_SLOWING = ("swapping", "stalled", "gpu_contention", "gpu_throttled", "contention")


class Judgement(NamedTuple):
    """A job's findings, one for each cause and the most costly first, and its next request."""

    findings: list[Finding]
    wishes: Wishes

    @property
    def needs_srun_cpus(self) -> bool:
        return any(finding.needs.srun_cpus for finding in self.findings)

    @property
    def step_mem_factor(self) -> int:
        return max((finding.needs.step_mem_factor for finding in self.findings), default=1)


def next_request(job: Job, judgement: Judgement) -> NextRequest:
    """The options for the next run. None are given where only the job's peers could tell."""
    if job.shares_request and job.peers is None and not judgement.wishes.changes:
        return NextRequest([], [], [])
    return in_its_form(job, judgement.wishes)


def findings_of(job: Job, settings: Settings, read: ActivityReader) -> list[Finding]:
    return judgement_of(job, settings, read).findings


def judgement_of(job: Job, settings: Settings, read: ActivityReader) -> Judgement:
    """Judge a job. `read` gives its samples to the checks that need them."""
    causes = _causes(job, settings, read)
    if job.peers:
        wishes = judge_together(job.peers, job.peers_have_ended, settings, read).wishes
    else:
        wishes = planner.wishes_of(job, [cause.needs for cause in causes])
    return Judgement(_worded(job, causes, wishes), wishes)


class JointJudgement(NamedTuple):
    """The jobs that say what the work needs, each with its findings, and one request for all."""

    judged: list[tuple[Job, list[Finding]]]
    wishes: Wishes


def judge_together(
    jobs: Sequence[Job], have_ended: bool, settings: Settings, read: ActivityReader
) -> JointJudgement:
    """Judge jobs that share one request. Unless all `have_ended`, it can only grow."""
    found = []
    for job in jobs:
        if job.shares_request or not have_ended:
            job = job._replace(peers=(), peers_have_ended=have_ended)
        found.append((job, _causes(job, settings, read)))
    # A job that failed without running out of anything says nothing of what the work needs.
    telling = [
        (job, causes)
        for job, causes in found
        if job.state == states.COMPLETED or any(cause.severity == CRITICAL for cause in causes)
    ]
    each = [planner.wishes_of(job, [c.needs for c in causes]) for job, causes in telling or found]
    wishes = planner.enough_for_all(each)
    return JointJudgement([(job, _worded(job, causes, wishes)) for job, causes in telling], wishes)


def _causes(job: Job, settings: Settings, read: ActivityReader) -> list[Finding]:
    """What the checks find, before the planner has had its say."""
    thresholds = settings.thresholds
    if job.stage and job.peers is not None:  # A stage's many short jobs say as much as a long one.
        thresholds = thresholds._replace(shortest_s=0)
    if job.source == TABLE or job.went_well_within(thresholds.shortest_s):
        return []
    case = Case(job, thresholds, read)
    found = case.found
    left_out = set(settings.findings.off)
    if job.state == states.PROBED:
        left_out.update(_OF_WHOLE_RUNS)
    for check in _ENDINGS if job.recorded_s < thresholds.shortest_s else _CHECKS:
        area, _, name = check.partition(".")
        if name in left_out or (area.startswith("gpu") and not job.gpus):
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
    return found


def _worded(job: Job, causes: list[Finding], wishes: Wishes) -> list[Finding]:
    findings = (with_request(cause, job, wishes) for cause in causes)
    return sorted(filter(None, findings), key=lambda finding: finding.rank)


@functools.cache
def _check(area: str, name: str) -> Callable[[Case], Finding | None]:
    module = importlib.import_module(f"{__name__}.{area}")
    return cast("Callable[[Case], Finding | None]", getattr(module, name))


def _with_link_and_cost(finding: Finding, job: Job, settings: Settings) -> Finding:
    docs = settings.findings.docs
    finding = finding._replace(link=docs and docs.replace("{id}", finding.id))
    if (prices := prices_for(job, settings)) is None or not finding.weight:
        return finding
    # Cores that a job only keeps from others, with its memory, are not charged to it.
    core_hours = 0 if finding.id == "unused_memory" else finding.core_hours
    shares = core_hours / (job.cores or job.cpus or 1), finding.gpu_hours / (job.gpus or 1)
    held = max(shares) * (job.nodes or 1), core_hours, finding.gpu_hours, finding.gb_hours
    cost = sum((price or 0) * hours for price, hours in zip(prices, held, strict=True))
    return finding._replace(cost=cost, currency=settings.currency)
