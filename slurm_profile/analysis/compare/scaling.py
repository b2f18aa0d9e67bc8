"""How runs gain from more nodes, cores or GPUs: on one problem, or on one that grows with them."""

import math
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from slurm_profile.analysis.compare.groups import median
from slurm_profile.analysis.compare.keys import (
    NOT_SET,
    key_of,
    number_of,
    parameters_of,
    uses_gpu,
    value_of,
    varying,
)
from slurm_profile.analysis.cost import cost_of, cost_per_unit
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job
from slurm_profile.settings.loading import Settings

STRONG = "strong"
WEAK = "weak"
# A label that grows with the size and is named like this counts resources, not the problem.
_RESOURCE = re.compile("(?i)thread|rank|task|proc|core|cpu|gpu|node|worker|job|^n[pt]?$|^j$")
_SETTING = ("name", "partition", "gpu_model", "sharing")


@dataclass(frozen=True)
class ScalingPoint:
    """The runs at one size.

    Speed-up and efficiency are relative to the smallest size, and `cost` is that of one run.
    """

    size: int
    runs: int
    elapsed_s: float | None
    speedup: float
    efficiency: float
    cost: float | None
    cost_per_unit: float | None


@dataclass(frozen=True)
class Scaling:
    """One workload at several sizes.

    `setting` has the values that tell this series from the others. `resource` is `nodes`, `cpus` or
    `gpus`. `unexplained` lists other labels in which the runs differ, so that they may not have
    done the same work.
    """

    kind: str
    setting: dict[str, str]
    resource: str
    points: list[ScalingPoint]
    least_efficiency: float
    unexplained: list[str]

    @property
    def largest_efficient(self) -> ScalingPoint:
        return [point for point in self.points if point.efficiency >= self.least_efficiency][-1]


def scalings(runs: list[Job], settings: Settings, cost_unit: str, by_rate: bool) -> list[Scaling]:
    """Every series of completed runs that differ only in size."""
    found = []
    apart = varying(runs, _SETTING)
    labels = [key for key in parameters_of(runs) if key not in _SETTING]
    for alike in grouped(runs, lambda run: (uses_gpu(run), key_of(run, list(_SETTING)))).values():
        if (resource := _resource(alike)) is None:
            continue
        for kind, same, setting in _series(alike, resource, labels, by_rate):
            points = _points(same, resource, kind, settings, cost_unit, by_rate)
            setting = {key: value_of(same[0], key) for key in apart} | setting
            setting = {k: v for k, v in setting.items() if v not in (NOT_SET, "no GPU")}
            odd = [key for key in varying(same, labels) if not _RESOURCE.search(key)]
            doubts = odd if kind == STRONG and not by_rate else []
            if len(points) > 1:
                least = settings.thresholds.efficient_share
                found.append(Scaling(kind, setting, resource, points, least, doubts))
    return found


def _series(
    runs: list[Job], resource: str, labels: list[str], by_rate: bool
) -> Iterator[tuple[str, list[Job], dict[str, str]]]:
    """Split runs into series. Yield each one's kind, runs, and the labels that set it apart."""
    by_size = grouped(runs, lambda run: getattr(run, resource)).values()
    keys = [*labels, "work"]
    if resource == "gpus":
        keys.append("cpus")
    # A label with one value at each size, such as `threads`, follows the size and splits nothing.
    free = [key for key in keys if any(varying(same, [key]) for same in by_size)]
    for same in grouped(runs, lambda run: key_of(run, free)).values():
        grows = any(_grows_with(same, key, resource) for key in (*labels, "work"))
        if grows or by_rate or not varying(same, ["work"]):
            yield WEAK if grows else STRONG, same, {key: value_of(same[0], key) for key in free}
    if "work" not in free:
        return
    # A grid of sizes and problems holds weak series on its diagonals.
    fixed = [key for key in free if key != "work" and not _goes_with_work(runs, key)]

    def diagonal(run: Job) -> tuple[float, str]:
        each = (number_of(run, "work") or 0) / getattr(run, resource)
        return float(f"{each:.3g}"), key_of(run, fixed)

    for (each, _), same in grouped(runs, diagonal).items():
        setting = {key: value_of(same[0], key) for key in fixed}
        if each:
            yield WEAK, same, setting | {f"work per {resource[:-1]}": f"{each:g}"}


def _resource(runs: list[Job]) -> str | None:
    """The resource that the runs vary: GPUs, nodes if all are filled alike, or else cores."""
    for name in ("gpus", "nodes", "cpus"):
        counts = {getattr(run, name) for run in runs}
        even = len({run.cpus and run.cpus / (run.nodes or 1) for run in runs}) == 1
        known = all(run.cpus for run in runs)
        if len(counts) > 1 and all(counts) and (name != "nodes" or even or not known):
            return name
    return None


def _grows_with(runs: list[Job], key: str, resource: str) -> bool:
    shares = [(number_of(run, key) or 0) / getattr(run, resource) for run in runs]
    in_step = min(shares) > 0 and max(shares) < 1.1 * min(shares)
    return in_step and bool(varying(runs, [key])) and not _RESOURCE.search(key)


def _goes_with_work(runs: list[Job], key: str) -> bool:
    by_work = grouped(runs, lambda run: value_of(run, "work")).values()
    return not any(varying(same, [key]) for same in by_work)


def _points(
    runs: list[Job], resource: str, kind: str, settings: Settings, cost_unit: str, by_rate: bool
) -> list[ScalingPoint]:
    points: list[ScalingPoint] = []
    base_rate = math.nan
    base_size = 1
    for size, same in sorted(grouped(runs, lambda run: int(getattr(run, resource))).items()):
        work = size if kind == WEAK else 1
        rates = [r.rate if by_rate else r.elapsed_s and work / r.elapsed_s for r in same]
        if not any(rates):
            continue
        rate = statistics.median(filter(None, rates))
        if not points:
            base_rate = rate
            base_size = size
        costs = [
            median(price(run, settings, cost_unit).amount for run in same)
            for price in (cost_of, cost_per_unit)
        ]
        speedup = rate / base_rate
        efficiency = speedup * base_size / size
        elapsed_s = median(run.elapsed_s for run in same)
        points.append(ScalingPoint(size, len(same), elapsed_s, speedup, efficiency, *costs))
    return points
