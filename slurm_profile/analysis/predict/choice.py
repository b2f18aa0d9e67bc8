"""Rank the options, and name the run that would settle what is still open."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from slurm_profile.analysis.cost import CORE_HOURS
from slurm_profile.analysis.predict.evidence import Evidence
from slurm_profile.analysis.predict.options import MEASURED, PROBED, Option, Outlook
from slurm_profile.analysis.predict.shapes import Ask
from slurm_profile.errors import ProfjobError

TIME = "time"
COST = "cost"
ENERGY = "energy"
GOALS = (TIME, COST, ENERGY)
UNTRIED = "untried"
CONTENDER = "contender"
REPEAT = "repeat"
# An option is nearly as fast as the best if it takes at most this many times as long.
_NEARLY = 1.15
# An option is much cheaper than the best if it costs less than this share of it.
_MUCH_CHEAPER = 0.75
_MOST_PROBES = 6


@dataclass(frozen=True)
class NextRun:
    reason: str
    ask: Ask
    cost: float | None = None


@dataclass(frozen=True)
class Advice:
    """Where to run a workload.

    `options` come best first. `cheaper` is nearly as fast as the best, and much cheaper.
    """

    name: str
    goal: str
    deadline_s: float | None
    options: list[Option]
    cost_unit: str
    left_out: dict[str, str]
    cheaper: Option | None
    next_run: NextRun | None
    runs: int
    notes: list[str]
    untried: Sequence[Ask] = ()


def result_s(option: Option, time_s: float | None = None) -> float:
    """The time from submission to the end of the run."""
    return (option.wait_s or 0) + (time_s or option.time.value)


def meets(option: Option, deadline_s: float | None) -> bool:
    """Whether an option meets the deadline, even at the slow end of its range."""
    return deadline_s is None or result_s(option, option.time.range[1]) <= deadline_s


def choose(evidence: Evidence, outlook: Outlook, goal: str, deadline_s: float | None) -> Advice:
    options = outlook.options
    notes = evidence.notes + outlook.notes
    if goal == ENERGY and options and not any(option.watts for option in options):
        raise ProfjobError(
            "the energy of these runs is unknown\nIt is measured for GPUs, and for a job that "
            "holds whole nodes which let it read RAPL. Rank by time or cost."
        )
    score = _SCORES[goal]

    def rank(option: Option) -> tuple[bool, float, float]:
        late = not meets(option, deadline_s)
        first = result_s(option) if late else score(option, option.time.value)
        return late, first, result_s(option) if goal != TIME else option.cost or 0

    ranked = sorted(options, key=rank)
    if outlook.cost_unit == CORE_HOURS and any(option.shape.gpus for option in options):
        notes.append(
            "Core-hours leave out the GPUs. For true costs, give each partition its prices."
        )
    cheap = [
        option
        for option in ranked[1:]
        if goal == TIME and meets(option, deadline_s)
        if result_s(option) <= _NEARLY * result_s(ranked[0])
        if (option.cost or math.inf) < _MUCH_CHEAPER * (ranked[0].cost or 0)
    ]
    runs = sum(len(family.points) for family in evidence.families)
    if runs == 1:
        notes.append("This rests on one run.")
    return Advice(
        name=evidence.latest.name,
        goal=goal,
        deadline_s=deadline_s,
        options=ranked,
        cost_unit=outlook.cost_unit,
        left_out=outlook.left_out,
        cheaper=min(cheap, key=lambda option: option.cost or 0, default=None),
        next_run=_next_run(ranked, outlook, score),
        runs=runs,
        untried=outlook.untried,
        notes=notes,
    )


# What an option is ranked by, if it takes a given time.
_Score = Callable[[Option, float], float]
_SCORES: dict[str, _Score] = {
    TIME: result_s,
    COST: lambda option, time_s: math.inf if option.hourly is None else option.hourly * time_s,
    ENERGY: lambda option, time_s: (option.watts or math.inf) * time_s,
}


def worth_probing(advice: Advice) -> list[Ask]:
    """The untried partitions, and the options that are only predicted and may be the best."""
    score = _SCORES[advice.goal]
    ranked = advice.options
    bar = score(ranked[0], ranked[0].time.range[1]) if ranked else math.inf
    open_ = (o for o in ranked if not _is_measured(o) and score(o, o.time.range[0]) < bar)
    return [*advice.untried, *(option.ask for option in open_)][:_MOST_PROBES]


def _is_measured(option: Option) -> bool:
    return MEASURED in option.basis or PROBED in option.basis


def _next_run(ranked: list[Option], outlook: Outlook, score: _Score) -> NextRun | None:
    """The cheapest run of a setting that is only predicted, and that may well be the best."""
    if outlook.untried:
        return NextRun(UNTRIED, outlook.untried[0])
    if not ranked:
        return None
    best = ranked[0]
    bar = score(best, best.time.range[1])
    rivals = [option for option in ranked if score(option, option.time.range[0]) < bar]
    guessed = [option for option in rivals if not _is_measured(option)]
    # A run of an option that is not expected to come close to the best would settle nothing.
    close = [o for o in guessed if score(o, o.time.value) <= _NEARLY * score(best, best.time.value)]
    single = [option for option in rivals if option.runs == 1 and len(rivals) > 1]
    for reason, among in ((CONTENDER, close or guessed), (REPEAT, single)):
        if among:
            cheapest = min(among, key=lambda option: option.cost or math.inf)
            return NextRun(reason, cheapest.ask, cheapest.cost)
    return None
