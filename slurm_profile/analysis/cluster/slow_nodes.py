"""Nodes on which the same work takes longer than on the other nodes of on_node partition."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from slurm_profile.model.totals import NodeRun

LEAST_RUNS = 3
LEAST_SLOWDOWN = 1.1
# The chance of naming any node, on a cluster where none is slow.
FALSE_ALARM = 0.05
# Runs that agree better than this do so by luck.
_LEAST_SCATTER = 0.02


class SlowNode(NamedTuple):
    """A node that runs the same work slower.

    `slowdown` is the geometric mean, over on_node `runs`, of on_node time divided by other nodes'.
    """

    node: str
    partition: str | None
    slowdown: float
    runs: int
    workloads: int


def slow_nodes(found: list[NodeRun]) -> list[SlowNode]:
    """The nodes that are significantly slower than others, the slowest first."""
    runs = [run for run in found if 0 < run.seconds < math.inf]
    if not runs:
        return []
    numbers: dict[str, int] = {}
    node = np.array([numbers.setdefault(run.node, len(numbers)) for run in runs])
    work = np.array([run.work for run in runs])
    pace = np.log([run.seconds for run in runs])
    # For each run, count the runs of the same work on on_node own node and on the other nodes.
    pair = np.unique(work * len(numbers) + node, return_inverse=True)[1]
    own = np.bincount(pair)[pair]
    elsewhere = np.bincount(work)[work] - own
    others = np.bincount(work, pace)[work] - np.bincount(pair, pace)[pair]
    kept = np.flatnonzero(elsewhere)
    excess = pace[kept] - others[kept] / elsewhere[kept]
    node = node[kept]
    # The other nodes' mean is uncertain too, and that error is common to all of a node's runs.
    doubt = 1 + own[kept] / elsewhere[kept]
    counts = np.bincount(node)
    judged = np.flatnonzero(counts >= LEAST_RUNS)
    means = np.bincount(node, excess)[judged] / counts[judged]
    slow = []
    for number in judged[means >= math.log(LEAST_SLOWDOWN)]:
        on_node = node == number
        count = int(counts[number])
        mean = excess[on_node].mean()
        error = max(excess[on_node].std(ddof=1), _LEAST_SCATTER) * math.sqrt(
            doubt[on_node].mean() / count
        )
        is_sure = stdtr(count - 1, -mean / error) * len(judged) < FALSE_ALARM
        if is_sure and np.median(excess[on_node]) >= math.log(LEAST_SLOWDOWN):
            first = runs[kept[on_node][0]]
            workloads = len(set(work[kept[on_node]]))
            slow.append(SlowNode(first.node, first.partition, math.exp(mean), count, workloads))
    return sorted(slow, key=lambda each: -each.slowdown)
