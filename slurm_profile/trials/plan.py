"""Check an experiment before anything is submitted, and work out the most that it can cost."""

import dataclasses
import difflib
import math
import os
from dataclasses import dataclass
from typing import NamedTuple

from slurm_profile.analysis.cost import CORE_HOURS, GPU_HOURS, hourly_price
from slurm_profile.errors import ProfjobError
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm.calls import submit
from slurm_profile.slurm.config.partitions import Partition
from slurm_profile.text.units import HOUR_S, parse_slurm_memory, whole_minutes
from slurm_profile.text.words import counted, listed, printable
from slurm_profile.trials import launch
from slurm_profile.trials.spec import EXCLUSIVE, RESOURCES, Size, Spec, Values


class PlanLine(NamedTuple):
    """One combination of resources: why it can't run, or the most that one job of it costs."""

    values: Values
    refusal: str | None
    costs: dict[str, float | None]


@dataclass(frozen=True)
class Plan:
    """An experiment that has been checked.

    `costs` has its greatest cost in each unit, led by the unit to show first. None is unknown.
    """

    spec: Spec
    lines: list[PlanLine]
    costs: dict[str, float | None]

    def line_of(self, values: Values) -> PlanLine:
        return next(line for line in self.lines if line.values == resources_of(values))


def resources_of(values: Values) -> Values:
    return {name: value for name, value in values.items() if name in RESOURCES}


def check_names(names: list[str], partitions: dict[str, Partition]) -> None:
    for name in names:
        if name not in partitions:
            close = difflib.get_close_matches(name, partitions, 1)
            hint = f"Did you mean `{close[0]}`? " if close else ""
            known = listed(list(partitions), 20) or "none"
            raise ProfjobError(
                f"unknown partition `{printable(name)}`\n{hint}This cluster has {known}."
            )


def make_plan(spec: Spec, partitions: dict[str, Partition], settings: Settings) -> Plan:
    """Check an experiment and price it.

    Combinations that can't run are left out. It is an error if that leaves none.
    """
    wanted = [resources_of(point) for point in spec.points] or spec.sizes.grid()
    distinct = {tuple(values.items()): values for values in wanted}.values()
    lines = [_line(spec, values, partitions, settings) for values in distinct]
    usable = {tuple(line.values.items()): line for line in lines if not line.refusal}
    if not usable:
        raise ProfjobError(f"none of these jobs can run\n{lines[0].refusal}.")
    points = [point for point in spec.points if tuple(resources_of(point).items()) in usable]
    spec = dataclasses.replace(spec, points=points)
    costs: dict[str, float | None] = {}
    for unit in next(iter(usable.values())).costs:
        each = {key: line.costs[unit] for key, line in usable.items()}
        known = {key: cost for key, cost in each.items() if cost is not None}
        if len(known) < len(each):
            costs[unit] = None
        elif spec.tune:
            costs[unit] = spec.most_jobs * max(known.values())
        else:
            costs[unit] = sum(known[tuple(resources_of(point).items())] for point in points)
    shown = {unit: cost for unit, cost in costs.items() if _is_worth_showing(unit, cost)}
    return Plan(spec, lines, shown)


def _is_worth_showing(unit: str, cost: float | None) -> bool:
    """Core-hours always are, GPU-hours if there are any, and money if it is known."""
    if unit == GPU_HOURS:
        return bool(cost)
    return unit == CORE_HOURS or cost is not None


def _line(
    spec: Spec, values: Values, partitions: dict[str, Partition], settings: Settings
) -> PlanLine:
    size = Size.of(values)
    cpus = size.nodes * size.tasks * size.cpus
    refusal = None
    mem_bytes = parse_slurm_memory(spec.mem or "")
    shared = values.get("sharing", EXCLUSIVE) != EXCLUSIVE
    if shared and not (size.gpus == size.nodes == size.tasks == 1):
        refusal = "Sharing takes one task on one GPU"
    elif spec.local:
        offered = len(os.sched_getaffinity(0))
        refusal = f"This computer offers {counted(offered, 'CPU')}" if cpus > offered else None
        if "cpus" not in values:
            cpus = offered
    else:
        limit = partitions[size.partition]
        held = size.tasks * size.cpus, size.gpus, mem_bytes or 0, spec.time_s[size.partition]
        if why := limit.refusal(size.nodes, *held):
            refusal = f"Partition {size.partition} {why}"
        else:
            forecast = submit.foresee(launch.sbatch_options(spec, values))
            refusal = forecast.refusal and f"Slurm says: {forecast.refusal}"
            cpus = max(cpus, forecast.cpus or 0)
            if limit.whole_nodes or "--exclusive" in spec.sbatch:
                cpus = max(cpus, limit.cpus * size.nodes)
            cpus = math.ceil(cpus / size.nodes / limit.threads_per_core) * size.nodes  # As cores.
        # Without `--mem` the site decides, and may give all of a node's.
        mem_bytes = mem_bytes or max((kind.mem_bytes for kind in limit.kinds), default=0)
    prices = settings.prices.get(size.partition)
    gpus = size.gpus * size.nodes
    money = prices and hourly_price(prices, size.nodes, cpus, gpus, (mem_bytes or 0) * size.nodes)
    hourly = {settings.currency: money, CORE_HOURS: cpus, GPU_HOURS: gpus}
    limit_s = spec.time_s.get(size.partition)
    hours = limit_s and (limit_s if spec.local else whole_minutes(limit_s)) / HOUR_S
    costs = {unit: rate and hours and rate * hours for unit, rate in hourly.items()}
    return PlanLine(values, refusal, costs)
