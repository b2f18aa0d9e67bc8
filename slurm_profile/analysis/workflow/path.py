"""The critical path: the jobs, one after another, that set when the workflow ended."""

from collections.abc import Mapping
from typing import NamedTuple

from slurm_profile.analysis.evidence.commands import commands_of
from slurm_profile.analysis.workflow.links import SLACK_S, Links, Node
from slurm_profile.model.command_run import COMPUTE, COPY, IDLE
from slurm_profile.model.job import Job

QUEUE = "queue"
BETWEEN = "between_jobs"
UNSPLIT = "not_recorded"
PARTS = (QUEUE, COMPUTE, COPY, IDLE, BETWEEN, UNSPLIT)


class Leg(NamedTuple):
    """One job's part of the path. `between_s` passed before it was submitted or released."""

    node: Node
    between_s: float
    queued_s: float
    running_s: float


def critical_path(nodes: list[Node], links: Links) -> list[Leg]:
    """The legs of the critical path through `nodes`, which must be sorted by their ends."""
    # A job that only waits for those that it has submitted ends last, and holds nothing up.
    parents = {parent.row.label: n for n in nodes if (parent := links.parent_of(n))}
    node = nodes[-1]
    if (child := parents.get(node.row.label)) and child.row.engine:
        node = child
    chain = [(node, node.ended)]
    seen = {node.row.label}
    while (link := links.last_awaited(node)) and link.earlier.row.label not in seen:
        node = link.earlier
        seen.add(node.row.label)
        chain.append((node, link.time))
    legs: list[Leg] = []
    reached = min(node.submitted for node in nodes)
    for node, until in reversed(chain):
        ready = max(node.ready, reached)
        # Slurm notes a met dependency a moment late. That is part of its scheduling.
        is_late = legs and node.submitted <= reached and ready - reached <= SLACK_S
        if is_late:
            ready = reached
        begun = max(node.begun, ready)
        legs.append(Leg(node, ready - reached, begun - ready, max(until - begun, 0)))
        reached = max(until, begun)
    return legs


def split_s(legs: list[Leg], elapsed_s: float, jobs: Mapping[str, Job]) -> dict[str, float]:
    """Split the whole time by what the path was doing. `jobs` tell what went on inside a leg."""
    parts = dict.fromkeys(PARTS, 0.0)
    for leg in legs:
        parts[QUEUE] += leg.queued_s
        job = jobs.get(leg.node.row.label)
        left_s = leg.running_s
        if job and (commands := commands_of(job)).runs:
            share = leg.running_s / max(leg.node.held_s, job.recorded_s, 1e-9)
            inside = commands.split_s()
            inside[COMPUTE] = max(job.recorded_s - sum(inside.values()), 0)
            for kind, time_s in inside.items():
                parts[kind] += share * time_s
                left_s -= share * time_s
        parts[UNSPLIT] += max(left_s, 0)
    parts[BETWEEN] = max(elapsed_s - sum(parts.values()), 0)
    return parts
