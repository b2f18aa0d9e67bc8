"""Nodes on which the same work takes longer than on the other nodes of its partition."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr

from slurm_profile.model.totals import NodeRun

LEAST_RUNS, LEAST_SLOWDOWN = 3, 1.1
# The chance of naming any node, on a cluster where none is slow.
FALSE_ALARM = 0.05
# Runs that agree better than this do so by luck.
_LEAST_SCATTER = 0.02


class SlowNode(NamedTuple):
    """A node that runs the same work slower.

    `slowdown` is the geometric mean, over its `runs`, of its time divided by other nodes'.
    """

    node: str
    partition: str | None
    slowdown: float
    runs: int
    workloads: int


def slow_nodes(found: list[NodeRun]) -> list[SlowNode]:
    runs = pd.DataFrame(found, columns=list(NodeRun._fields))
    runs = runs.assign(pace=np.log(runs["seconds"].astype(float)))
    runs = runs[np.isfinite(runs["pace"])]
    same, here = runs.groupby("work")["pace"], runs.groupby(["work", "node"])["pace"]
    own = here.transform("size")
    elsewhere = same.transform("size") - own
    usual = (same.transform("sum") - here.transform("sum")) / elsewhere
    # The runs that it is held against are uncertain too, and shared by all of its own.
    runs = runs.assign(excess=runs["pace"] - usual, doubt=1 + own / elsewhere)[elsewhere > 0]
    nodes = runs.groupby("node").agg(
        mean=("excess", "mean"),
        median=("excess", "median"),
        scatter=("excess", "std"),
        doubt=("doubt", "mean"),
        runs=("excess", "size"),
        workloads=("work", "nunique"),
        partition=("partition", "first"),
    )
    nodes = nodes[nodes["runs"] >= LEAST_RUNS]
    error = nodes["scatter"].clip(lower=_LEAST_SCATTER) * np.sqrt(nodes["doubt"] / nodes["runs"])
    chance = stdtr(nodes["runs"] - 1, -nodes["mean"] / error)
    slow = nodes[
        (chance * len(nodes) < FALSE_ALARM)
        & (nodes[["mean", "median"]].min(axis=1) >= np.log(LEAST_SLOWDOWN))
    ].sort_values("mean", ascending=False)
    return [
        SlowNode(str(name), where if isinstance(where, str) else None, float(np.exp(mean)), *counts)
        for name, where, mean, *counts in slow[
            ["partition", "mean", "runs", "workloads"]
        ].itertuples()
    ]
