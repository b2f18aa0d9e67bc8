"""Set runs of one workload side by side."""

import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from slurm_profile.analysis.cost import CORE_HOURS, core_hours, cost_of, prices_for
from slurm_profile.config import Settings
from slurm_profile.errors import ProfjobError
from slurm_profile.jobs.combine import grouped
from slurm_profile.jobs.model import Job
from slurm_profile.slurm import states
from slurm_profile.text import listed, printable

# A difference counts if chance would give one as large less often than this.
SIGNIFICANCE = 0.05
# Repeats that happen to agree closely do not make a difference this small matter.
LEAST_DIFFERENCE = 0.01

CLEAR, WITHIN_NOISE, ONE_RUN = "clear", "within_noise", "one_run"
NOT_SET = "(not set)"

_PROPERTIES: dict[str, Callable[[Job], object]] = {
    "partition": lambda job: job.partition,
    "nodes": lambda job: job.nodes,
    "cpus": lambda job: job.cpus,
    "name": lambda job: job.name,
    "job": lambda job: job.job,
}


@dataclass(frozen=True)
class Group:
    """Runs that share a key. Figures are medians of `runs`, which are the completed ones."""

    key: str
    runs: list[Job]
    left_out: list[Job]
    costs: list[float]

    @property
    def times_s(self) -> list[float]:
        return [run.elapsed_s for run in self.runs]

    @property
    def elapsed_s(self) -> float | None:
        return _median(self.times_s)

    @property
    def cost(self) -> float | None:
        return _median(self.costs)

    def median(self, figure: str) -> float | None:
        return _median(getattr(run, figure) for run in self.runs)

    @property
    def typical(self) -> Job:
        """The run in the middle by time."""
        return sorted(self.runs, key=lambda run: run.elapsed_s)[(len(self.runs) - 1) // 2]


@dataclass(frozen=True)
class Lead:
    """The best group by one measure, how many times better than the next it is, and how surely."""

    best: Group
    next_best: Group
    ratio: float
    confidence: str


@dataclass(frozen=True)
class Comparison:
    names: list[str]
    by: str
    groups: list[Group]
    baseline: Group | None
    cost_unit: str
    fastest: Lead | None
    cheapest: Lead | None
    warnings: list[str]

    def speedup(self, group: Group) -> float | None:
        if self.baseline and self.baseline.elapsed_s and group.elapsed_s:
            return self.baseline.elapsed_s / group.elapsed_s
        return None


def compare(
    runs: list[Job], settings: Settings, by: str | None = None, baseline: str | None = None
) -> Comparison:
    """Groups keep the order of `runs`, or that of their keys if those are numbers."""
    keys = by.split(",") if by else _what_varies(runs)
    _check_keys(keys, runs)
    completed = [run for run in runs if _counts(run)]
    priced = [prices_for(run, settings) is not None for run in completed]
    in_money = bool(priced) and all(priced)
    groups = []
    for key, members in _in_order(grouped(runs, lambda run: _key(run, keys))):
        good = [run for run in members if _counts(run)]
        costs = [(cost_of(run, settings) if in_money else core_hours(run)).amount for run in good]
        left_out = [run for run in members if not _counts(run)]
        groups.append(Group(key, good, left_out, [cost for cost in costs if cost is not None]))
    warnings = _differences(completed or runs, groups, keys)
    if any(priced) and not in_money:
        warnings.append("Some of these partitions have no price, so all costs are in core-hours.")
    return Comparison(
        names=list(dict.fromkeys(run.name for run in runs)),
        by=",".join(keys),
        groups=groups,
        baseline=_baseline(groups, baseline),
        cost_unit=settings.currency if in_money else CORE_HOURS,
        fastest=_lead(groups, lambda group: group.times_s),
        cheapest=_lead(groups, lambda group: group.costs),
        warnings=warnings,
    )


def confidence(first: list[float], second: list[float]) -> str:
    """Welch's t-test on logarithms, since run times vary by a factor and not by an amount."""
    from scipy.special import stdtr

    if min(len(first), len(second)) < 2:
        return ONE_RUN
    logs = [[math.log(max(value, 1e-300)) for value in values] for values in (first, second)]
    difference = abs(statistics.fmean(logs[0]) - statistics.fmean(logs[1]))
    errors = [statistics.variance(values) / len(values) for values in logs]
    if difference < LEAST_DIFFERENCE:
        return WITHIN_NOISE
    if sum(errors) < 1e-20:
        return CLEAR
    freedom = sum(errors) ** 2 / sum(e**2 / (len(v) - 1) for e, v in zip(errors, logs, strict=True))
    chance = 2 * stdtr(freedom, -difference / math.sqrt(sum(errors)))
    return CLEAR if chance < SIGNIFICANCE else WITHIN_NOISE


def _counts(run: Job) -> bool:
    return run.state == states.COMPLETED and not run.cut_short


def _value(run: Job, key: str) -> str:
    value = run.parameters.get(key, _PROPERTIES[key](run) if key in _PROPERTIES else None)
    return NOT_SET if value is None else str(value)


def _key(run: Job, keys: list[str]) -> str:
    return ", ".join(_value(run, key) for key in keys)


def _varying(runs: list[Job], keys: Iterable[str]) -> list[str]:
    return [key for key in keys if len({_value(run, key) for run in runs}) > 1]


def _parameters(runs: list[Job]) -> list[str]:
    return list(dict.fromkeys(key for run in runs for key in run.parameters))


def _what_varies(runs: list[Job]) -> list[str]:
    for candidates in (["partition"], _parameters(runs), ["nodes"], ["cpus"], ["name"]):
        if keys := _varying(runs, candidates):
            return keys
    return ["partition" if runs[0].partition else "name"]


def _check_keys(keys: list[str], runs: list[Job]) -> None:
    known = list(dict.fromkeys([*_parameters(runs), *_PROPERTIES]))
    for key in keys:
        if key not in known:
            choices = printable(", ".join(known))
            raise ProfjobError(
                f"none of these runs has `{printable(key)}` set\n--by can be: {choices}."
            )


def _in_order(groups: dict[str, list[Job]]) -> list[tuple[str, list[Job]]]:
    try:
        return sorted(groups.items(), key=lambda item: float(item[0]))
    except ValueError:
        return list(groups.items())


def _baseline(groups: list[Group], key: str | None) -> Group | None:
    usable = [group for group in groups if group.runs]
    found = next((group for group in usable if key in (None, group.key)), None)
    if found is None and key is not None:
        choices = printable(", ".join(group.key for group in usable)) or "none"
        raise ProfjobError(
            f"no completed run has `{printable(key)}`\n--baseline can be: {choices}."
        )
    return found


def _lead(groups: list[Group], values: Callable[[Group], list[float]]) -> Lead | None:
    ranked = sorted(filter(values, groups), key=lambda group: statistics.median(values(group)))
    if len(ranked) < 2:
        return None
    best, second = (values(group) for group in ranked[:2])
    low, high = statistics.median(best), statistics.median(second)
    ratio = high / low if low else math.inf if high else 1.0
    return Lead(ranked[0], ranked[1], ratio, confidence(best, second))


def _differences(runs: list[Job], groups: list[Group], keys: list[str]) -> list[str]:
    """Reasons to doubt that like is compared with like."""
    unlike = "These runs may not be the same workload: "
    warnings = []
    # A parameter usually shows in the command, so then only a group's own runs must agree.
    by_parameter = bool(set(keys) & set(_parameters(runs)))
    together = [group.runs for group in groups] if by_parameter else [runs]
    if _varying(runs, ["name"]):
        warnings.append(f"{unlike}they are named {_examples(run.name for run in runs)}.")
    elif mixed := next((rs for rs in together if len({run.command for run in rs}) > 1), None):
        warnings.append(f"{unlike}their commands differ: {_examples(r.command for r in mixed)}.")
    if others := _varying(runs, (key for key in _parameters(runs) if key not in keys)):
        warnings.append(f"{unlike}they also differ in {_examples(others)}.")
    if uneven := [group.key for group in groups if _varying(group.runs, ["cpus", "nodes"])]:
        warnings.append(
            f"The runs of {_examples(uneven)} did not all have the same CPUs and nodes."
        )
    return warnings


def _examples(texts: Iterable[str]) -> str:
    distinct = dict.fromkeys(texts)
    return listed([f"`{printable(t if len(t) <= 80 else '…' + t[-79:])}`" for t in distinct], 3)


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None
