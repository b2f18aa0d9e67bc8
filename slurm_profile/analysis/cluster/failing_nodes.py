"""Nodes on which the jobs of several users fail far more often than those users' jobs elsewhere."""

from typing import NamedTuple

from scipy.special import bdtrc

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.totals import Ends, Failures, NodeEnds

# The chance of naming any node, on a cluster where none is at fault.
FALSE_ALARM = 0.05
LEAST_RATIO = 2


class FailingNode(NamedTuple):
    """`expected` of its jobs would have failed elsewhere. Jobs of so many `users` did fail."""

    name: str
    partition: str | None
    jobs: int
    failed: int
    expected: float
    users: int


def failing_nodes(failures: Failures) -> list[FailingNode]:
    """The worst first. A job counts against one node only, so its neighbours are not blamed."""
    found: list[FailingNode] = []
    on = {node: list[NodeEnds]() for node in failures.suspects}
    for each in failures.on:
        for node in each.nodes & on.keys():
            on[node].append(each)
    ends = Ends(*map(sum, zip(*failures.by_user.values(), strict=True)))
    while judged := [n for node in on if (n := _judged(node, on[node], failures, ends))]:
        found.append(worst := max(judged, key=lambda node: node.failed - node.expected))
        on = {n.name: [e for e in on[n.name] if worst.name not in e.nodes] for n in judged}
    return found


def _judged(node: str, here: list[NodeEnds], failures: Failures, ends: Ends) -> FailingNode | None:
    jobs, failed = (sum(each.ends[at] for each in here) for at in (0, 1))
    if not failed or jobs == ends.jobs:
        return None
    usual = (ends.failed - failed + 0.5) / (ends.jobs - jobs + 1)
    users: dict[str | None, list[float]] = {}
    for key, same in grouped(here, lambda each: (each.user, each.partition)).items():
        count, failures_here = (sum(each.ends[at] for each in same) for at in (0, 1))
        whole = failures.by_user[key]
        # A user with few jobs elsewhere is taken to be like everyone.
        rate = (whole.failed - failures_here + 2 * usual) / (whole.jobs - count + 2)
        sums = zip(users.get(key[0], [0, 0, 0]), (count, failures_here, count * rate), strict=True)
        users[key[0]] = [before + more for before, more in sums]
    expected = sum(each[2] for each in users.values())
    # One user's broken array may have landed there, so it must stand out without that user too.
    its_jobs, its_failed, its_expected = max(users.values(), key=lambda each: each[1] - each[2])
    rest = jobs - its_jobs, failed - its_failed, expected - its_expected
    if _stands_out(jobs, failed, expected, FALSE_ALARM / failures.nodes) and _stands_out(
        *rest, FALSE_ALARM
    ):
        partition = max(here, key=lambda each: each.ends.failed).partition
        count = sum(each[1] > 0 for each in users.values())
        return FailingNode(node, partition, jobs, failed, expected, count)
    return None


def _stands_out(jobs: float, failed: float, expected: float, chance: float) -> bool:
    if failed < max(LEAST_RATIO * expected, 2):
        return False
    return bool(bdtrc(round(failed) - 1, round(jobs), max(expected, 0) / jobs) < chance)
