"""A workflow as a whole."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from slurm_profile.analysis.cost import CORE_HOURS
from slurm_profile.analysis.plan import parts
from slurm_profile.analysis.workflow import path, stages
from slurm_profile.analysis.workflow.links import Links, Node, nodes_of
from slurm_profile.model.activity import ActivityReader
from slurm_profile.model.arithmetic import grouped, sum_of_all
from slurm_profile.model.job import Job
from slurm_profile.model.row import JobRow
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states
from slurm_profile.slurm.calls.unstarted import NEVER, Unstarted
from slurm_profile.slurm.script.engines import SNAKEMAKE
from slurm_profile.text.words import counted, listed

# This many of the longest jobs on the critical path are read whole.
_MOST_OPENED = 200
# This many of the costliest stages get a request.
_MOST_JUDGED = 300

Loader = Callable[[Sequence[JobRow]], Mapping[tuple[str, int], Job]]


class Workflow(NamedTuple):
    """A reviewed workflow.

    `nodes` are its jobs, sorted by their ends. `jobs` has those that were read whole, by label.
    """

    nodes: list[Node]
    legs: list[path.Leg]
    split_s: dict[str, float]
    stages: list[stages.Stage]
    cost_unit: str
    jobs: Mapping[str, Job]
    notes: list[str]
    unstarted: list[Unstarted]

    @property
    def submitted(self) -> float:
        return min(node.submitted for node in self.nodes)

    @property
    def elapsed_s(self) -> float:
        return self.nodes[-1].ended - self.submitted

    @property
    def queued_s(self) -> float:
        return sum(leg.queued_s for leg in self.legs)

    @property
    def running_s(self) -> float:
        return sum(leg.running_s for leg in self.legs)

    @property
    def cost(self) -> float | None:
        return sum_of_all(stage.cost for stage in self.stages)

    @property
    def engine(self) -> str | None:
        return next(filter(None, (node.row.engine for node in self.nodes)), None)


def review_workflow(
    label: str,
    rows: list[JobRow],
    load: Loader,
    unstarted_after: Callable[[list[str]], list[Unstarted]],
    settings: Settings,
    read: ActivityReader,
) -> Workflow | None:
    """Review the workflow that the job `label` belongs to. None if its times are unknown."""
    links = Links(nodes_of(rows))
    if not (nodes := links.workflow_of(label)):
        return None
    legs = path.critical_path(nodes, links)
    groups = stages.by_stage(nodes)
    costly = sorted(groups, key=lambda same: -sum(node.held_s for node in same))[:_MOST_JUDGED]
    recorded = sorted(
        (leg for leg in legs if leg.node.row.recorded), key=lambda leg: -leg.running_s
    )
    wanted = [leg.node.row for leg in recorded[:_MOST_OPENED]]
    wanted += [row for same in costly for row in stages.telling_jobs(same)]
    jobs = {job_label: job for (job_label, _), job in load(wanted).items()}
    priced = all(node.row.partition in settings.prices for node in nodes)
    unit = settings.currency if priced else CORE_HOURS
    elapsed_s = nodes[-1].ended - min(node.submitted for node in nodes)
    unstarted = unstarted_after([node.row.label for node in nodes])
    missing = {each.job: [each.state] * len(each.tasks) for each in unstarted}
    found = [
        stages.stage_of(same, missing.get(same[0].family, []), jobs, unit, settings, read)
        for same in groups
    ]
    return Workflow(
        nodes,
        legs,
        path.split_s(legs, elapsed_s, jobs),
        _named_apart(found),
        unit,
        jobs,
        _notes(nodes, links) + _unstarted_notes(unstarted),
        unstarted,
    )


def stage_peers(label: str, rows: list[JobRow], load: Loader) -> tuple[list[Job], bool]:
    """The jobs that decide the request of a job's stage, and whether all of its jobs have ended."""
    for same in stages.by_stage(Links(nodes_of(rows)).workflow_of(label)):
        if any(node.row.label == label for node in same):
            telling = stages.telling_jobs(same)
            jobs = load(telling)
            keys = ((row.label, row.attempt) for row in telling)
            have_ended = parts.have_all_ended([node.row.state for node in same])
            return [jobs[key] for key in keys if key in jobs], have_ended
    return [], False


def _named_apart(found: list[stages.Stage]) -> list[stages.Stage]:
    shared = {name for name, same in grouped(found, lambda stage: stage.name).items() if same[1:]}
    return [
        stage._replace(name=f"{stage.name} ({stage.nodes[0].row.program or stage.nodes[0].family})")
        if stage.name in shared
        else stage
        for stage in found
    ]


def _notes(nodes: list[Node], links: Links) -> list[str]:
    firsts = list({node.family: node for node in nodes}.values())
    notes = []
    if running := sum(node.row.state in states.ACTIVE for node in nodes):
        notes.append(f"It has not ended: {counted(running, 'job')} of it still ran.")
    if unknown := list({job: 0 for node in firsts for job in links.unknown_dependencies(node)}):
        notes.append(f"It also depends on job {listed(unknown)}, of which nothing is known here.")
    guesses = ((node, links.guessed(node)) for node in firsts)
    if guessed := [f"{node.family} after {other.family}" for node, other in guesses if other]:
        notes.append(
            "Slurm's accounting lacks some dependencies. They are guessed from when each job "
            f"became eligible: {listed(guessed)}."
        )
    if any(node.row.engine == SNAKEMAKE and not node.row.stage for node in nodes):
        notes.append("Some jobs' rules are unknown: give sacct's `Comment` or `SubmitLine` too.")
    if any(node.row.submitted is None for node in nodes):
        notes.append("When some jobs were submitted is unknown, so their wait is left out.")
    return notes


def _unstarted_notes(unstarted: list[Unstarted]) -> list[str]:
    def fate(job: Unstarted) -> str:
        if job.state != states.PENDING:
            return "Cancelled before their start"
        if job.reason == NEVER:
            return "These can never start, since a dependency has failed. Cancel them"
        return "Still waiting, and left out of the figures"

    def title(job: Unstarted) -> str:
        return f"{counted(len(job.tasks), 'task')} of {job.job}" if job.tasks else f"job {job.job}"

    return [
        f"{text}: {listed(list(map(title, same)))}."
        for text, same in grouped(unstarted, fate).items()
    ]
