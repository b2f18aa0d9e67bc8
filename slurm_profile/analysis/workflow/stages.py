"""A workflow's stages, each with one request that is enough for all of its jobs."""

import statistics
from collections.abc import Callable, Mapping
from typing import NamedTuple

from slurm_profile.analysis.cost import CORE_HOURS, hourly_price
from slurm_profile.analysis.findings import judge_together
from slurm_profile.analysis.plan import parts
from slurm_profile.analysis.plan.identity import workload_of
from slurm_profile.analysis.plan.planner import Wishes
from slurm_profile.analysis.plan.request import in_its_form
from slurm_profile.analysis.workflow.links import Node
from slurm_profile.model.activity import ActivityReader
from slurm_profile.model.arithmetic import grouped, sum_of_all, union_s
from slurm_profile.model.job import Job
from slurm_profile.model.row import JobRow
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states
from slurm_profile.text.units import HOUR_S

# For each resource, a stage is judged by this many of the jobs that needed the most of it.
_NEEDIEST = 3
GOOD_STATES = (states.COMPLETED, states.PROBED, *states.ACTIVE)


class Stage(NamedTuple):
    """The jobs of one rule, process or name.

    `elapsed_s` is the time during which any of them ran. `options` are the stage's next request,
    and `wishes.changes` are those that differ from the last request.
    """

    name: str
    nodes: list[Node]
    elapsed_s: float
    cost: float | None
    options: list[str]
    wishes: Wishes
    judged: list[Job]

    @property
    def typical_s(self) -> float:
        return statistics.median(node.held_s for node in self.nodes)

    @property
    def cores(self) -> int:
        return max(node.row.charged_cores or 0 for node in self.nodes)

    @property
    def busy_cores(self) -> float | None:
        """The mean number of busy cores of the stage's busiest job."""
        return max(filter(None, (busy_cores(node.row) for node in self.nodes)), default=None)

    @property
    def failed(self) -> list[Node]:
        return [n for n in self.nodes if n.row.state not in GOOD_STATES or n.row.had_oom_kill]


def by_stage(nodes: list[Node]) -> list[list[Node]]:
    """Group jobs into stages, in the order in which they began.

    Jobs of one name that ran different programs are different stages.
    """
    first = {
        node.family: node.row for node in reversed(nodes) if node.row.state == states.COMPLETED
    }

    def key(node: Node) -> tuple[str | None, ...]:
        row = first.get(node.family, node.row)
        return (row.stage,) if row.stage else (row.name, None if row.engine else row.program)

    return list(grouped(sorted(nodes, key=lambda node: node.begun), key).values())


def telling_jobs(nodes: list[Node]) -> list[JobRow]:
    """The jobs to judge a stage by: those that needed the most, and one for each way of failing."""
    rows = [node.row for node in nodes if node.row.state not in states.ACTIVE]
    done = [row for row in rows if row.state == states.COMPLETED]
    needs: list[Callable[[JobRow], float | None]] = [
        lambda row: row.mem_peak_bytes,
        lambda row: (row.ended or 0) - (row.begun or 0),
        busy_cores,
    ]
    chosen = [
        row for need in needs for row in sorted(done, key=lambda row: -(need(row) or 0))[:_NEEDIEST]
    ]
    chosen += [row for row in done if row.had_oom_kill][:1]
    # A task that found its work done and left at once has not shown what it needs.
    if tasks := [row for row in done if "_" in row.label]:
        chosen.append(min(tasks, key=lambda row: (row.recorded, row.elapsed_s or 0)))
    failed = grouped((row for row in rows if row.state != states.COMPLETED), lambda row: row.state)
    chosen += [max(same, key=lambda row: row.mem_bytes or 0) for same in failed.values()]
    return list(dict.fromkeys(chosen))


def stage_of(
    nodes: list[Node],
    unstarted: list[str],
    jobs: Mapping[str, Job],
    unit: str,
    settings: Settings,
    read: ActivityReader,
) -> Stage:
    """Judge the jobs of one stage, whose other tasks have the `unstarted` states."""
    judged = [jobs[row.label] for row in telling_jobs(nodes) if row.label in jobs]
    name = nodes[0].row.stage or (workload_of(judged[0]) if judged else nodes[0].row.name)
    elapsed_s = union_s((node.begun, node.held_s) for node in nodes)
    cost = sum_of_all(_cost(node, unit, settings) for node in nodes)
    if not judged:
        return Stage(name, nodes, elapsed_s, cost, [], Wishes({}, {}), [])
    have_ended = parts.have_all_ended([*(node.row.state for node in nodes), *unstarted])
    if parts.is_part_of_array((node.row.label for node in nodes), judged):
        have_ended = False
    wishes = judge_together(judged, have_ended, settings, read).wishes
    options = in_its_form(judged[0], wishes).options
    return Stage(name, nodes, elapsed_s, cost, options, wishes, judged)


def busy_cores(row: JobRow) -> float | None:
    return None if row.cpu_efficiency is None else row.cpu_efficiency * (row.cpus or 1)


def _cost(node: Node, unit: str, settings: Settings) -> float | None:
    row = node.row
    prices = settings.prices.get(node.row.partition or "")
    hourly: float | None = row.charged_cores
    if prices and unit != CORE_HOURS:
        hourly = hourly_price(prices, row.nodes, row.charged_cores, row.gpus, row.mem_bytes)
    return hourly and hourly * node.held_s / HOUR_S
