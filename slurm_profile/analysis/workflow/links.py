"""Which jobs belong together, and which job each one had to wait for."""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

from slurm_profile.model.arithmetic import grouped, overlapping
from slurm_profile.model.row import JobRow
from slurm_profile.slurm.script import dependencies
from slurm_profile.slurm.script.engines import NEXTFLOW
from slurm_profile.text.units import parse_count

# Slurm counts in whole seconds.
SLACK_S = 1.0
# Runs of Nextflow share their work folder. A pause this long with no job queued starts a new run.
_NEW_RUN_S = 600
# Accounting has no dependencies. One is inferred if a job became ready this soon after another
# ended.
_FREED_S = 5
# An engine sees a job's end within this time. What it submits later has waited for a free slot.
POLL_S = 200
_MOST_LOOKED_AT = 500


class Node(NamedTuple):
    """A job's last attempt. It was `ready` once no dependency or hold kept it back."""

    row: JobRow
    submitted: float
    ready: float
    begun: float
    ended: float

    @property
    def family(self) -> str:
        """The id that the tasks of an array, or the parts of a job, have in common."""
        return self.row.label.partition("_")[0].partition("+")[0]

    @property
    def held_s(self) -> float:
        return self.ended - self.begun


class Link(NamedTuple):
    """A dependency that was met: the `earlier` job let a later one go ahead at `time`."""

    time: float
    earlier: Node


def nodes_of(rows: list[JobRow]) -> list[Node]:
    nodes = []
    for attempts in grouped(rows, lambda row: row.label).values():
        row = max(attempts, key=lambda each: each.attempt)
        begun = row.begun or 0
        submitted = min(begun, *(each.submitted or begun for each in attempts))
        ready = min(max(row.eligible or 0, submitted), begun)
        nodes.append(Node(row, submitted, ready, begun, max(row.ended or 0, begun)))
    return sorted(nodes, key=_order)


class Links:
    """The links between `nodes`, which must be sorted by their ends."""

    def __init__(self, nodes: list[Node]) -> None:
        self._nodes = nodes
        self._families = grouped(nodes, lambda node: node.family)
        self._by_id = {key: n for n in nodes for key in (n.row.job_id, n.row.label)}
        self._by_name = grouped(nodes, lambda node: node.row.name)
        self._scripts = grouped(nodes, lambda node: node.row.script_session)
        self._runs: dict[str, list[Node]] = {}
        engine_jobs = (node for node in nodes if node.row.engine)
        for (engine, _), same in grouped(
            engine_jobs, lambda n: (n.row.engine, n.row.engine_run)
        ).items():
            pause_s = _NEW_RUN_S if engine == NEXTFLOW else float("inf")
            for run in overlapping(same, lambda node: (node.submitted, node.ended + pause_s)):  # noqa: B023
                run.sort(key=_order)
                self._runs |= dict.fromkeys((node.family for node in run), run)

    def workflow_of(self, label: str) -> list[Node]:
        """All jobs that are linked to the job `label`, however indirectly."""
        neighbours: dict[str, set[str]] = {family: set() for family in self._families}
        for family, tasks in self._families.items():
            first = min(tasks, key=lambda node: node.ready)
            linked = [each[0] for _, each in self._named(first) if each]
            linked += filter(None, [self.parent_of(first), self.guessed(first)])
            for other in {node.family for node in (*linked, *self._runs.get(family, [])[:1])}:
                neighbours[family].add(other)
                neighbours[other].add(family)
        waiting = [self._by_id[label].family] if label in self._by_id else []
        found = set(waiting)
        for family in waiting:
            waiting += neighbours[family] - found
            found |= neighbours[family]
        return [node for node in self._nodes if node.family in found]

    def parent_of(self, node: Node) -> Node | None:
        """The job whose script submitted `node`."""
        session = node.row.submit_session
        for other in self._scripts.get(session, []) if session else []:
            # Its script may have gone on after the last command that was recorded.
            until = other.begun + max(other.row.time_limit_s or 0, other.held_s + POLL_S)
            if other.family != node.family and other.begun - SLACK_S <= node.submitted <= until:
                return other
        return None

    def guessed(self, node: Node) -> Node | None:
        """For a job that was not recorded, the job whose end seems to have released it."""
        row = node.row
        if row.recorded or row.engine or row.dependency is not None:
            return None
        first = (
            min(self._families[node.family], key=lambda each: each.ready)
            if "_" in row.label
            else node
        )
        if first.ready - first.submitted <= SLACK_S:
            return None
        ended = _ended_before(self._nodes, first.ready + SLACK_S, _FREED_S + SLACK_S)
        ahead = (o for o in ended if o.submitted <= node.submitted < o.ended)
        ahead = (other for other in ahead if _number(other) < _number(node))
        # A job is usually submitted just after the job on which it depends.
        return max(ahead, key=_number, default=None)

    def unknown_dependencies(self, node: Node) -> list[str]:
        return [each.job for each, found in self._named(node) if each.job and not found]

    def last_awaited(self, node: Node) -> Link | None:
        """The last link that had to be met before `node` could go ahead."""
        links = [link for each in self._named(node) if (link := _met(node, *each))]
        if links and dependencies.is_any_enough(node.row.dependency or ""):
            links = [min(links)]
        # An array with a limit on its running tasks starts one when another has ended.
        held = node.ready > max([node.submitted, *(link.time for link in links)]) + SLACK_S
        tasks = _ended_before(self._families[node.family], node.ready + SLACK_S, POLL_S)
        task = next((other for other in tasks if other is not node), None) if held else None
        others = self.guessed(node), self._engines_input(node), task
        links += [Link(other.ended, other) for other in others if other]
        if (parent := self.parent_of(node)) and not (node.row.engine and links):
            links.append(Link(min(node.submitted, parent.ended), parent))
        return max(links, key=lambda link: link.time, default=None)

    def _named(self, node: Node) -> Iterator[tuple[dependencies.Dependency, list[Node]]]:
        for each in dependencies.parse_dependencies(node.row.dependency or ""):
            if each.kind == dependencies.SINGLETON:
                same = _ended_before(self._by_name[node.row.name], node.begun + SLACK_S, 1e9)
                ahead = (o for o in same if o.family != node.family and o.ended >= node.submitted)
                yield each, list(filter(None, [next(ahead, None)]))
            elif each.job in self._families:
                task = self._by_id.get(f"{each.job}_{node.row.label.partition('_')[2]}")
                same_task = task and each.kind == dependencies.SAME_TASK
                yield each, [task] if task and same_task else self._families[each.job]
            else:
                yield each, list(filter(None, [self._by_id.get(each.job)]))

    def _engines_input(self, node: Node) -> Node | None:
        """Guess the job that made a job's inputs.

        An engine submits a job once it has seen its inputs made, but does not say by which job.
        """
        run = self._runs.get(node.family, [])
        recent = [o for o in _ended_before(run, node.submitted + SLACK_S, POLL_S) if o is not node]
        recent = [other for other in recent if other.submitted < node.submitted]
        inputs = [
            o for o in recent if o.row.stage != node.row.stage and _share_tag(o.row, node.row)
        ]
        earlier = (o for o in _ended_before(run, node.submitted, 1e9) if o.begun < node.submitted)
        return next(iter(inputs or recent), None) or next(earlier, None)


def _order(node: Node) -> tuple[float, float, int]:
    return node.ended, node.begun, parse_count(node.row.job_id) or 0


def _number(node: Node) -> int:
    return parse_count(node.family) or 0


def _met(node: Node, dependency: dependencies.Dependency, jobs: list[Node]) -> Link | None:
    if not jobs:
        return None
    if dependency.kind == dependencies.AFTER_START:
        last = max(jobs, key=lambda each: each.begun)
        return Link(last.begun, last)
    return Link(jobs[-1].ended, jobs[-1]) if jobs[-1].ended <= node.begun + _FREED_S else None


def _ended_before(nodes: list[Node], time: float, within_s: float) -> Iterator[Node]:
    """The jobs that ended within `within_s` before `time`, the latest first."""
    end = bisect.bisect(nodes, time, key=lambda node: node.ended)
    for place in range(end - 1, max(end - _MOST_LOOKED_AT, 0) - 1, -1):
        if nodes[place].ended < time - within_s:
            return
        yield nodes[place]


def _share_tag(one: JobRow, other: JobRow) -> bool:
    """Whether two jobs' tags match: `s1` matches `s1_chr2`, and no tag matches any."""
    first = set(one.tag.split("_")) if one.tag else set()
    second = set(other.tag.split("_")) if other.tag else set()
    return first <= second or second <= first
