"""Nodes on which the same work takes longer than on the other nodes of its partition."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr

from slurm_profile.slurm import states

# Jobs do the same work if they agree in all of these. A recorded job's `work` is its command.
SAME_WORK = ["cluster", "partition", "user", "name", "stage", "program", "cpus", "gpus", "work"]
# Slurm counts in whole seconds, which blurs a shorter run. A recorded one needs half as long.
SHORTEST_S = 10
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


def slow_nodes(jobs: pd.DataFrame) -> list[SlowNode]:
    """Only jobs of one node count: a job of several does not say which of them held it up."""
    long_enough = jobs["elapsed_s"] * (1 + jobs["recorded"]) >= SHORTEST_S
    single = (jobs["nodes"] == 1) & jobs["node_list"].notna()
    runs = jobs[long_enough & single & (jobs["state"] == states.COMPLETED)]
    runs = runs.assign(
        group=runs.groupby(SAME_WORK, dropna=False, sort=False).ngroup(),
        pace=np.log((1 / runs["rate"]).fillna(runs["elapsed_s"])),
    )
    runs = runs[np.isfinite(runs["pace"])]
    same, here = runs.groupby("group")["pace"], runs.groupby(["group", "node_list"])["pace"]
    own = here.transform("size")
    elsewhere = same.transform("size") - own
    usual = (same.transform("sum") - here.transform("sum")) / elsewhere
    # The runs that it is held against are uncertain too, and shared by all of its own.
    runs = runs.assign(excess=runs["pace"] - usual, doubt=1 + own / elsewhere)[elsewhere > 0]
    nodes = runs.groupby("node_list").agg(
        mean=("excess", "mean"),
        median=("excess", "median"),
        scatter=("excess", "std"),
        doubt=("doubt", "mean"),
        runs=("excess", "size"),
        workloads=("group", "nunique"),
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
