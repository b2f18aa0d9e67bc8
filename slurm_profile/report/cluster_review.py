"""Gather what the cluster report shows: from the jobs' tables, and from Slurm as it is now."""

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

from slurm_profile.analysis.cluster.failing_nodes import failing_nodes
from slurm_profile.analysis.cluster.review import (
    ClusterReview,
    Earlier,
    NodeChecks,
    offered_for,
    wasters,
)
from slurm_profile.analysis.cluster.slow_nodes import slow_nodes
from slurm_profile.model.choice import Choice
from slurm_profile.model.row import JobRow
from slurm_profile.model.totals import StoppedAgent, Totals
from slurm_profile.query.tables import nodes
from slurm_profile.query.tables.running import RunningStore
from slurm_profile.query.tables.source import Known
from slurm_profile.query.tables.totals import earliest_start, total_of, totals_of
from slurm_profile.settings.loading import Settings, Site
from slurm_profile.slurm.calls.site_queries import RunningJob, running_jobs
from slurm_profile.slurm.config.capacity import Capacity, read_capacity
from slurm_profile.text.dates import month_before

# A period counts as covered if jobs are known from within this share of its start.
_COVERED_SHARE = 0.05


class ClusterNow(NamedTuple):
    """How to learn what the cluster has, and what runs on it."""

    capacity: Callable[[], Capacity | None]
    running: Callable[[], list[RunningJob] | None]


def period_before(choice: Choice) -> Choice | None:
    """The period to compare with: as long as the chosen one, or the calendar month before."""
    if choice.since is None:
        return None
    now = time.time()
    span_s = min(choice.until or now, now) - choice.since
    since = month_before(choice.since, choice.until) or choice.since - span_s
    is_over = choice.until is None or choice.until <= now
    until = choice.since if is_over else min(since + span_s, choice.since)
    return choice._replace(since=since, until=until) if span_s > 0 else None


def review_cluster(
    known: Known,
    choice: Choice,
    settings: Settings,
    most_workloads: int | None = None,
    slurm: ClusterNow | None = None,
) -> ClusterReview:
    slurm = slurm or ClusterNow(read_capacity, functools.cache(running_jobs))
    site = settings.site
    review = review_use(known, choice, settings, most_workloads, slurm)
    jobs = slurm.running() if site.store and review.running is not None else None
    return review._replace(nodes=_check_nodes(known, choice, review.totals, site, jobs or []))


def _check_nodes(
    known: Known, choice: Choice, totals: Totals, site: Site, jobs: list[RunningJob]
) -> NodeChecks:
    tables = known.tables
    lately = nodes.latest(choice, totals, nodes.MOST_ENDS)
    slow = slow_nodes(nodes.node_runs(tables, nodes.latest(choice, totals, nodes.MOST_RUNS)))
    return NodeChecks(
        None if lately == choice else lately.since,
        [each for each in slow if not choice.nodes or each.node in choice.nodes],
        failing_nodes(nodes.failures_of(tables, lately)),
        _stopped_agents(known, lately, site, jobs) if known.gaps.history else [],
    )


def review_use(
    known: Known, choice: Choice, settings: Settings, most_workloads: int | None, slurm: ClusterNow
) -> ClusterReview:
    """The review without its checks of the nodes. A job counts for its time inside the period."""
    tables = known.tables
    now = time.time()
    history = known.gaps.history
    first = (earliest_start(tables) or 0) if choice.since else 0
    first = max(first, (history and history.since) or 0)
    # Only a site's archive is known to lack no job up to now.
    end = min(choice.until or now, now) if choice.until or (history and choice.since) else None
    covered = Choice(choice.since and max(choice.since, first), end if history else None)
    totals = totals_of(tables, choice, covered, most_workloads)
    is_current = end in (None, now)
    since = choice.since or totals.first_time
    until = choice.until or totals.last_time
    end = end or min(until or now, now)
    known_since = first if choice.since and not _covers(first, choice.since, end) else None
    earlier = _earlier(known, choice, first) if totals.total.jobs else None
    capacity = slurm.capacity() if totals.total.jobs else None
    jobs = (slurm.running() if settings.site.store and is_current else None) or []
    running = _with_idle_allocations(totals.running, jobs) if is_current else []
    return ClusterReview(
        choice,
        since,
        until,
        known_since,
        totals,
        earlier,
        *offered_for(capacity, choice, totals, end - (known_since or since or end)),
        wasting_now=wasters(running),
        running=len(running) if is_current else None,
        carbon=settings.carbon,
    )


def _earlier(known: Known, choice: Choice, first: float) -> Earlier | None:
    before = period_before(choice)
    now = time.time()
    if not (
        before and before.since and before.until and _covers(first, before.since, before.until)
    ):
        return None
    total = total_of(known.tables, before)
    stretch = (min(choice.until or now, now) - (choice.since or 0)) / (before.until - before.since)
    return Earlier(before.since, before.until, total, round(stretch, 3)) if total.jobs else None


def _covers(first: float, since: float, until: float) -> bool:
    return first <= since + _COVERED_SHARE * (until - since)


def _with_idle_allocations(rows: list[JobRow], jobs: list[RunningJob]) -> list[JobRow]:
    """The running jobs whose use right now is known.

    An allocation is idle if neither the agent nor Slurm knows of a step in it.
    """
    stepless = {job.label for job in jobs if not job.has_steps}
    idle = [row for row in rows if row.stepless and row.label in stepless]
    idle = [row._replace(cpu_efficiency_now=0.0, gpu_utilization_now=0.0) for row in idle]
    return idle + [row for row in rows if row.cpu_efficiency_now is not None]


def _stopped_agents(
    known: Known, choice: Choice, site: Site, jobs: list[RunningJob]
) -> list[StoppedAgent]:
    jobs = [job for job in jobs if not choice.partitions or job.partition in choice.partitions]
    agents = RunningStore(site).agents(jobs) if jobs else []
    # While recordings wait to be archived, their jobs look unrecorded.
    behind = known.gaps.unread_since is not None
    found = (
        {} if behind else {a.name: a for a in nodes.unrecording_nodes(known.tables, choice, site)}
    )
    for agent in (each for each in agents if not choice.nodes or each.node in choice.nodes):
        _, heard, missed = found.pop(agent.node, ("", None, 0))
        if agent.is_silent:
            found[agent.node] = StoppedAgent(agent.node, agent.heard or heard, agent.jobs + missed)
    return sorted(found.values(), key=lambda agent: (-agent.jobs, agent.name))
