"""Nodes on which the jobs of several users fail far more often than those users' jobs elsewhere."""

from typing import NamedTuple

from scipy.special import bdtrc

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.totals import Ends, Failures, NodeEnds

# The chance of naming any node, on a cluster where none is at fault.
FALSE_ALARM = 0.05
LEAST_RATIO = 2


class FailingNode(NamedTuple):
    """A node with too many failed jobs.

    `expected` is how many of its jobs would have failed on other nodes. `users` counts the users
    who had a job fail on it.
    """

    name: str
    partition: str | None
    jobs: int
    failed: int
    expected: float
    users: int


class _Tally(NamedTuple):
    """One user's jobs on a node: how many ran, failed, and would have failed elsewhere."""

    jobs: float = 0
    failed: float = 0
    expected: float = 0


def failing_nodes(failures: Failures) -> list[FailingNode]:
    """The failing nodes, the worst first.

    A job counts against one node only, so the other nodes of a failed job are not blamed.
    """
    found: list[FailingNode] = []
    by_node = {node: list[NodeEnds]() for node in failures.suspects}
    for each in failures.on:
        for node in each.nodes & by_node.keys():
            by_node[node].append(each)
    ends = Ends(*map(sum, zip(*failures.by_user.values(), strict=True)))
    while True:
        verdicts = [_judge_node(node, here, failures, ends) for node, here in by_node.items()]
        failing = [verdict for verdict in verdicts if verdict]
        if not failing:
            return found
        worst = max(failing, key=lambda node: node.failed - node.expected)
        found.append(worst)
        by_node = {
            node.name: [each for each in by_node[node.name] if worst.name not in each.nodes]
            for node in failing
        }


def _judge_node(
    node: str, here: list[NodeEnds], failures: Failures, ends: Ends
) -> FailingNode | None:
    """Compare the jobs on one node with the same users' jobs elsewhere. None if it is sound."""
    jobs = sum(each.ends.jobs for each in here)
    failed = sum(each.ends.failed for each in here)
    if not failed or jobs == ends.jobs:
        return None
    usual = (ends.failed - failed + 0.5) / (ends.jobs - jobs + 1)
    users: dict[str | None, _Tally] = {}
    for (user, partition), same in grouped(here, lambda each: (each.user, each.partition)).items():
        jobs_here = sum(each.ends.jobs for each in same)
        failed_here = sum(each.ends.failed for each in same)
        whole = failures.by_user[user, partition]
        # A user with few jobs elsewhere is taken to be like everyone.
        rate = (whole.failed - failed_here + 2 * usual) / (whole.jobs - jobs_here + 2)
        before = users.get(user, _Tally())
        users[user] = _Tally(
            before.jobs + jobs_here, before.failed + failed_here, before.expected + jobs_here * rate
        )
    expected = sum(tally.expected for tally in users.values())
    if not _stands_out(jobs, failed, expected, FALSE_ALARM / failures.nodes):
        return None
    # One user's broken array may have landed there, so the node must stand out without that user.
    worst = max(users.values(), key=lambda tally: tally.failed - tally.expected)
    rest = _Tally(jobs - worst.jobs, failed - worst.failed, expected - worst.expected)
    if not _stands_out(rest.jobs, rest.failed, rest.expected, FALSE_ALARM):
        return None
    partition = max(here, key=lambda each: each.ends.failed).partition
    users_hit = sum(tally.failed > 0 for tally in users.values())
    return FailingNode(node, partition, jobs, failed, expected, users_hit)


def _stands_out(jobs: float, failed: float, expected: float, chance: float) -> bool:
    if failed < max(LEAST_RATIO * expected, 2):
        return False
    return bool(bdtrc(round(failed) - 1, round(jobs), max(expected, 0) / jobs) < chance)
