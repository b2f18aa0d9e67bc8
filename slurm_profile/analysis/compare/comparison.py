"""Set runs of one workload side by side."""

import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from slurm_profile.analysis.compare.crossover import Crossover, crossover, size_key
from slurm_profile.analysis.compare.groups import Group, ratio
from slurm_profile.analysis.compare.keys import (
    DEVICE,
    chosen_keys,
    key_of,
    number_of,
    parameters_of,
    uses_gpu,
    varying,
    what_varies,
)
from slurm_profile.analysis.compare.noise import CLEAR, WITHIN_NOISE, confidence
from slurm_profile.analysis.compare.scaling import Scaling, scalings
from slurm_profile.analysis.compare.sharing import join_sharers
from slurm_profile.analysis.compare.time_difference import Difference, difference
from slurm_profile.analysis.cost import (
    CORE_HOURS,
    GPU_HOURS,
    Cost,
    cost_of,
    cost_per_unit,
    prices_for,
)
from slurm_profile.errors import ProfjobError
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job
from slurm_profile.settings.loading import Carbon, Settings
from slurm_profile.text.words import listed, printable, singular

__all__ = [
    "CLEAR",
    "Comparison",
    "Lead",
    "compare",
    "confidence",
    "difference_in_time",
    "shortest_run_s",
]


@dataclass(frozen=True)
class Lead:
    """The best group by one measure, how many times better than the next it is, and how surely."""

    best: Group
    next_best: Group
    ratio: float
    confidence: str


@dataclass(frozen=True)
class Comparison:
    """Groups of runs, side by side.

    If the groups differ in problem size, each size has its own baseline, and `fastest` and
    `cheapest` are chosen at the largest size.
    """

    names: list[str]
    keys: list[str]
    groups: list[Group]
    baselines: dict[float | None, Group]
    by_rate: bool
    unit: str | None
    cost_unit: str
    fastest: Lead | None
    cheapest: Lead | None
    crossover: Crossover | None
    warnings: list[str]
    scalings: list[Scaling]
    carbon: Carbon

    @property
    def by(self) -> str:
        return ",".join(self.keys)

    @property
    def per_unit(self) -> str:
        """` per step`, to follow a cost or a time, if the groups are ranked by rate."""
        return f" per {printable(singular(self.unit))}" if self.by_rate else ""

    @property
    def baseline(self) -> Group | None:
        return next(iter(self.baselines.values()), None)

    @property
    def explained(self) -> list[tuple[Group, Difference]]:
        """The groups that are slower than the fastest, where their profiles say why."""
        best = self.fastest.best if self.fastest else None
        if not (best and best.pace_s):
            return []
        explained = []
        for group in self.groups:
            if not (group.runs and group.pace_s and group.size == best.size):
                continue
            if difference_in_time(best, group) == WITHIN_NOISE:
                continue
            if found := difference(best.typical, group.typical, best.pace_s, group.pace_s):
                explained.append((group, found))
        return sorted(explained, key=lambda pair: pair[1].total_s)

    @property
    def rivals(self) -> list[Group]:
        """The groups that can be set against each other in both time and cost."""
        size = self.cheapest.best.size if self.cheapest else None
        known = (g for g in self.groups if g.pace_s and g.charge is not None and g.size == size)
        return list(known) if self.cheapest and self.fastest else []

    @property
    def unbeaten(self) -> list[Group]:
        """The rivals that no other rival beats in time or cost without losing in the other."""
        rivals = self.rivals
        return [group for group in rivals if not any(_beats(other, group) for other in rivals)]

    def speedup(self, group: Group, pace: str = "pace_s") -> float | None:
        """A group's speed-up over its baseline, by the property of `Group` that `pace` names."""
        baseline = self.baselines.get(group.size)
        return ratio(getattr(baseline, pace), getattr(group, pace)) if baseline else None


def compare(
    runs: list[Job], settings: Settings, by: str | None = None, baseline: str | None = None
) -> Comparison:
    """Group the runs and rank the groups by time and by cost.

    Groups keep the order of `runs`, or are sorted by their keys if those are numbers.
    """
    completed = [run for run in runs if run.has_result]
    size = size_key(completed)
    natural = [*what_varies(runs, size), size] if size else what_varies(runs)
    keys = chosen_keys(by, runs) if by else natural
    by_rate, rate_warnings = _can_rank_by_rate(completed, keys)
    cost_unit, comparable, cost_warnings = _cost_unit(completed, settings)

    def groups_by(keys: list[str]) -> list[Group]:
        groups = []
        for key, members in _in_order(grouped(runs, lambda run: key_of(run, keys))):
            good = join_sharers([run for run in members if run.has_result])
            costs = _known_amounts(cost_of(run, settings, cost_unit) for run in good)
            unit_costs = _known_amounts(cost_per_unit(run, settings, cost_unit) for run in good)
            left_out = [run for run in members if not run.has_result]
            at = number_of(members[0], size) if size and size in keys else None
            groups.append(Group(key, good, left_out, costs, unit_costs, by_rate, at))
        return sorted(groups, key=lambda g: (g.size or 0, g.on_gpu)) if size in keys else groups

    groups = groups_by(keys)
    by_size = grouped((group for group in groups if group.runs), lambda group: group.size)
    rivals = next((same for same in reversed(by_size.values()) if len(same) > 1), groups)
    found = None
    if size:
        found = crossover(size, groups if keys == natural else groups_by(natural))
    chosen = _baseline(groups, baseline) if baseline is not None else None
    return Comparison(
        names=list(dict.fromkeys(run.name for run in runs)),
        keys=keys,
        groups=groups,
        baselines={at: chosen or same[0] for at, same in by_size.items()},
        by_rate=by_rate,
        unit=next((run.unit for run in completed if run.unit), None) if by_rate else None,
        cost_unit=cost_unit,
        fastest=_lead(rivals, lambda group: group.paces_s),
        cheapest=_lead(rivals, lambda group: group.charges) if comparable else None,
        crossover=found,
        warnings=_differences(completed or runs, groups, keys) + rate_warnings + cost_warnings,
        scalings=scalings(completed, settings, cost_unit, by_rate),
        carbon=settings.carbon,
    )


def difference_in_time(group: Group, other: Group) -> str:
    """How surely two groups differ in pace."""
    return confidence(group.paces_s, other.paces_s, shortest_run_s([group, other]))


def shortest_run_s(groups: list[Group]) -> float | None:
    """The least of the groups' times, unless they are ranked by a rate."""
    return min((g.elapsed_s for g in groups if g.elapsed_s and not g.by_rate), default=None)


def _known_amounts(costs: Iterable[Cost]) -> list[float]:
    return [cost.amount for cost in costs if cost.amount is not None]


def _beats(group: Group, other: Group) -> bool:
    """Whether `group` is faster or cheaper than `other`, and worse in neither.

    A difference that is within the noise is ignored.
    """
    pairs = (group.paces_s, other.paces_s), (group.charges, other.charges)
    gains = [
        statistics.median(theirs) - statistics.median(own)
        for own, theirs in pairs
        if confidence(own, theirs, shortest_run_s([group, other])) != WITHIN_NOISE
    ]
    return bool(gains) and min(gains) >= 0 and max(gains) > 0


def _can_rank_by_rate(runs: list[Job], keys: list[str]) -> tuple[bool, list[str]]:
    rated = [run for run in runs if run.rate]
    units = dict.fromkeys(run.unit.lower().removesuffix("s") for run in rated if run.unit)
    if len(units) > 1:
        shown = _examples(run.unit for run in rated if run.unit)
        return False, [f"The runs count their work in {shown}, so they are ranked by time."]
    without = {key_of(run, keys) for run in runs} - {key_of(run, keys) for run in rated}
    if rated and without:
        return False, [f"{_examples(sorted(without))} has no rate, so the runs are ranked by time."]
    return bool(rated), []


def _cost_unit(runs: list[Job], settings: Settings) -> tuple[str, bool, list[str]]:
    """Return the unit of cost, whether costs in it are comparable, and any warning."""
    priced = [prices_for(run, settings) is not None for run in runs]
    if priced and all(priced):
        return settings.currency, True, []
    with_gpus = [bool(run.gpus) for run in runs]
    unit = GPU_HOURS if with_gpus and all(with_gpus) else CORE_HOURS
    if any(with_gpus) and not all(map(uses_gpu, runs)):
        why = "Core-hours can't be set against GPU-hours."
        return unit, False, [f"{why} To learn which is cheaper, give each partition its prices."]
    partly = [f"Some of these partitions have no price, so all costs are in {unit}."]
    return unit, True, partly if any(priced) else []


def _in_order(groups: dict[str, list[Job]]) -> list[tuple[str, list[Job]]]:
    try:
        return sorted(groups.items(), key=lambda item: float(item[0]))
    except ValueError:
        return list(groups.items())


def _baseline(groups: list[Group], key: str) -> Group:
    usable = [group for group in groups if group.runs]
    found = next((group for group in usable if group.key == key), None)
    if found is None:
        choices = printable(", ".join(group.key for group in usable)) or "none"
        raise ProfjobError(
            f"no completed run has `{printable(key)}`\n--baseline can be: {choices}."
        )
    return found


def _lead(groups: list[Group], values: Callable[[Group], list[float]]) -> Lead | None:
    ranked = sorted(filter(values, groups), key=lambda group: statistics.median(values(group)))
    if len(ranked) < 2:
        return None
    best = values(ranked[0])
    second = values(ranked[1])
    low = statistics.median(best)
    high = statistics.median(second)
    if low:
        factor = high / low
    elif high:
        factor = math.inf
    else:
        factor = 1.0
    return Lead(ranked[0], ranked[1], factor, confidence(best, second, shortest_run_s(ranked[:2])))


def _differences(runs: list[Job], groups: list[Group], keys: list[str]) -> list[str]:
    """Reasons to doubt that like is compared with like."""
    unlike = "These runs may not be the same workload: "
    warnings = []
    # A parameter or a device usually shows in the command. Then only a group's runs must agree.
    by_device = len({group.on_gpu for group in groups if group.runs}) > 1
    by_parameter = by_device or bool(set(keys) & {*parameters_of(runs), "work"})
    together = [group.runs for group in groups] if by_parameter else [runs]
    commands = ({run.command: None for run in each if run.recordings} for each in together)
    if varying(runs, ["name"]):
        warnings.append(f"{unlike}they are named {_examples(run.name for run in runs)}.")
    elif mixed := next((each for each in commands if len(each) > 1), None):
        warnings.append(f"{unlike}their commands differ: {_examples(mixed)}.")
    explained = {*keys, "gpu_model"}
    if by_device:
        explained.add(DEVICE)
    if others := varying(runs, (key for key in parameters_of(runs) if key not in explained)):
        warnings.append(f"{unlike}they also differ in {_examples(others)}.")
    for held, what in ((["cpus", "nodes"], "CPUs and nodes"), (["gpus", "gpu_model"], "GPUs")):
        if uneven := [group.key for group in groups if varying(group.runs, held)]:
            warnings.append(f"The runs of {_examples(uneven)} did not all have the same {what}.")
    if len(meters := {run.energy_of for run in runs} - {None}) > 1:
        shown = " or ".join(sorted(f"its {meter}" for meter in meters))
        warnings.append(f"A run's energy is that of {shown}, as far as each could be measured.")
    return warnings


def _examples(texts: Iterable[str]) -> str:
    distinct = dict.fromkeys(texts)
    return listed([f"`{printable(t if len(t) <= 80 else '…' + t[-79:])}`" for t in distinct], 3)
