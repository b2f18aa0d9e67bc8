"""A comparison in plain words. Pages and the terminal share them."""

import math
from collections.abc import Sequence

from slurm_profile.analysis.compare.comparison import Comparison, Lead, difference_in_time
from slurm_profile.analysis.compare.crossover import Race
from slurm_profile.analysis.compare.groups import Group, ratio
from slurm_profile.analysis.compare.keys import value_of
from slurm_profile.analysis.compare.noise import CLEAR, ONE_RUN, WITHIN_NOISE
from slurm_profile.report.views.parts import Verdict
from slurm_profile.text.amounts import Scale, scale_for
from slurm_profile.text.units import (
    rate_unit,
    show_duration,
    show_number,
    show_percent,
    show_precise,
    show_rate,
    sortable,
)
from slurm_profile.text.words import counted, listed, printable

# Compute alone and end to end are told apart when their speed-ups differ by more than this.
_NOTABLE = 0.02
_MOST_SHARED_GROUPS = 4
_MOST_EXPLAINED = 2
_PLAIN_KEYS = ("partition", "name", "gpu_model", "device", "sharing")


def label(comparison: Comparison, group: Group) -> str:
    """A group's name in a sentence: `large` for a partition, but `threads=4` for a bare value."""
    run = (group.runs or group.left_out)[0]
    values = (
        [group.key] if len(comparison.keys) == 1 else [value_of(run, k) for k in comparison.keys]
    )
    first, *rest = (
        value if key in _PLAIN_KEYS else f"{key}={value}"
        for key, value in zip(comparison.keys, values, strict=True)
    )
    return printable(f"{first} ({', '.join(rest)})" if rest else first)


def cost_scale(comparison: Comparison, per_run: bool = False) -> Scale:
    """The scale for the costs that rank the groups, or with `per_run` for the costs of runs."""
    per_run = per_run or not comparison.by_rate
    costs = (group.cost if per_run else group.cost_per_unit for group in comparison.groups)
    things = "runs" if per_run else printable(comparison.unit or "units")
    return scale_for(min(filter(None, costs), default=None), comparison.cost_unit, things)


@sortable
def show_factor(factor: float) -> str:
    if 0.1 <= factor < 99.95:
        return f"{factor:.{2 if factor < 9.995 else 1}f}×"
    return f"{show_number(factor)}×"


def verdict_of(comparison: Comparison, said: Sequence[str] = ()) -> Verdict:
    """A comparison's verdict. `said` is a headline and evidence that replace its own."""
    first, *rest = said or [headline(comparison), *evidence(comparison)]
    runs = counted(sum(len(g.runs) + len(g.left_out) for g in comparison.groups), "run")
    about = f"{', '.join(comparison.names[:3])} · {runs}, by {' and '.join(comparison.keys)}"
    return Verdict(first, about, rest, comparison.warnings)


def explanations(comparison: Comparison) -> list[str]:
    return [
        f"{label(comparison, group)} {found.sentence(comparison.per_unit)}"
        for group, found in comparison.explained[:_MOST_EXPLAINED]
    ]


def headline(comparison: Comparison) -> str:
    if found := comparison.crossover:
        return f"The GPU {_turn(found.key, found.overall)}."
    done = [label(comparison, group) for group in comparison.groups if group.runs]
    if comparison.fastest is None:
        return _unranked_headline(comparison, done)
    return _ranked_headline(comparison, comparison.fastest, len(done))


def _unranked_headline(comparison: Comparison, done: list[str]) -> str:
    """Why there is no ranking. `done` names the groups that have results."""
    if len(done) > 1:
        return "These runs can't be ranked: some have only a rate, and others only a time."
    if done and any(run.projection for group in comparison.groups for run in group.runs):
        return f"Only {done[0]} has a result."
    return f"Only {done[0]} has completed runs." if done else "None of these runs completed."


def _clear_winner(comparison: Comparison, lead: Lead | None) -> str | None:
    return label(comparison, lead.best) if lead and lead.confidence != WITHIN_NOISE else None


def _ranked_headline(comparison: Comparison, lead: Lead, ranked_groups: int) -> str:
    """Name the fastest and the cheapest group. `lead` is that of the fastest."""
    fastest = _clear_winner(comparison, lead)
    cheapest = _clear_winner(comparison, comparison.cheapest)
    overall = min(comparison.groups, key=lambda group: group.end_to_end_pace_s or math.inf)
    gain = ratio(lead.best.end_to_end_pace_s, overall.end_to_end_pace_s)
    if fastest and gain and gain > 1 + _NOTABLE:
        return f"{fastest} computes fastest, but {label(comparison, overall)} wins end to end."
    if fastest and fastest == cheapest:
        both = "faster and cheaper" if ranked_groups == 2 else "the fastest and the cheapest"
        return f"{fastest} is both {both}."
    beaten = (difference_in_time(lead.best, group) == CLEAR for group in comparison.groups)
    if not (fastest or cheapest) and any(beaten):
        pair = listed([label(comparison, group) for group in (lead.best, lead.next_best)])
        return f"{pair} are the fastest, and within the noise of each other."
    if not (fastest or cheapest):
        return "There is no clear winner: the difference is within the noise."
    time = f"{fastest} is the fastest" if fastest else "None is clearly the fastest"
    if comparison.cheapest is None:
        return f"{time}."
    cost = f"{cheapest} is the cheapest" if cheapest else "none is clearly the cheapest"
    return f"{time}, and {cost}."


def evidence(comparison: Comparison) -> list[str]:
    sentences = _crossover(comparison)
    if lead := comparison.fastest:
        sentences += _speed(comparison, lead) + explanations(comparison)
    if lead := comparison.cheapest:
        scale = cost_scale(comparison)
        costs = [scale.show(lead.best.charge), scale._replace(per="").show(lead.next_best.charge)]
        saving = show_percent(1 - 1 / lead.ratio if math.isfinite(lead.ratio) else 1)
        sentences.append(_sentence(comparison, lead, "costs", costs, f"{saving} less"))
    sentences += _shares(comparison)
    leads = [x for x in (comparison.fastest, comparison.cheapest) if x and x.confidence == ONE_RUN]
    single = {
        label(comparison, g): None for x in leads for g in (x.best, x.next_best) if len(g.runs) == 1
    }
    if single:
        sentences.append(
            f"This rests on one run of {listed(list(single))}. Repeat it to see how much runs vary."
        )
    if comparison.fastest is None and len(comparison.groups) == 1:
        sentences.append("Run it with another setting, or set single runs apart with `--by job`.")
    return sentences


def _speed(comparison: Comparison, lead: Lead) -> list[str]:
    best = lead.best
    other = lead.next_best
    pair = best, other
    verb = "takes"
    shown = [show_duration(group.elapsed_s) for group in pair]
    if comparison.by_rate:
        verb = "does"
        shown = [printable(show_rate(group.median("rate"), comparison.unit)) for group in pair]
    sentences = [_sentence(comparison, lead, verb, shown, f"{show_factor(lead.ratio)} as fast")]
    compute = ratio(other.compute_pace_s, best.compute_pace_s)
    overall = ratio(other.end_to_end_pace_s, best.end_to_end_pace_s)
    by_device = best.on_gpu != other.on_gpu
    if compute and overall and (by_device or abs(compute / overall - 1) > _NOTABLE):
        sentences.append(
            f"Its speed-up is {show_factor(compute)} in compute alone, "
            f"and {show_factor(overall)} end to end, with transfers."
        )
    return sentences


def _shares(comparison: Comparison) -> list[str]:
    sentences = []
    for group in [g for g in comparison.groups if g.process_rates and g.on_gpu]:
        rates = group.process_rates
        total = show_rate(group.typical.rate, comparison.unit)
        parts = [show_number(rate * rate_unit(group.typical.rate)[0]) for rate in rates]
        sentences.append(
            f"With {label(comparison, group)}, {len(rates)} processes did "
            f"{listed(parts, 8)}: {printable(total)} together."
        )
    return sentences if len(sentences) <= _MOST_SHARED_GROUPS else []


def _crossover(comparison: Comparison) -> list[str]:
    found = comparison.crossover
    if found is None:
        return []
    speedups = list(found.overall.speedups.items())
    low, first = speedups[0]
    high, last = speedups[-1]
    counted = ", with transfers," if found.compute else ""
    sentences = [
        f"Its speed-up over the CPU{counted} is {show_factor(first)} at {_at(found.key, low)}, "
        f"and {show_factor(last)} at {_at(found.key, high)}."
    ]
    if found.compute:
        sentences.append(f"In compute alone, it {_turn(found.key, found.compute)}.")
    return sentences


def _turn(key: str, race: Race) -> str:
    if race.wins_from is None:
        return f"is no faster than the CPU at {_at(key, max(race.speedups))}, the largest tried"
    if race.loses_at is None:
        return f"wins from {_at(key, race.wins_from)}, the smallest tried"
    return f"starts to win between {_at(key, race.loses_at)} and {show_precise(race.wins_from, 9)}"


def _at(key: str, size: float) -> str:
    return f"{printable(key)} {show_precise(size, 9)}"


def _sentence(comparison: Comparison, lead: Lead, verb: str, shown: list[str], gain: str) -> str:
    best = label(comparison, lead.best)
    other = label(comparison, lead.next_best)
    result = "the difference is within the noise" if lead.confidence == WITHIN_NOISE else gain
    return f"{best} {verb} {shown[0]}, against {shown[1]} for {other}: {result}."
