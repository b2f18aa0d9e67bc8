"""A comparison in plain words, and as the rows of a table. Pages and the terminal share them."""

import math

from slurm_profile.analysis.comparison import ONE_RUN, WITHIN_NOISE, Comparison, Group, Lead
from slurm_profile.analysis.cost import Cost
from slurm_profile.text import listed, printable
from slurm_profile.units import UNKNOWN, show_bytes, show_duration, show_number, show_percent


def label(comparison: Comparison, group: Group) -> str:
    """`large` for a partition, and `threads=4` for a key that says nothing alone."""
    plain = comparison.by in ("partition", "name") or "," in comparison.by
    return printable(group.key if plain else f"{comparison.by}={group.key}")


def headline(comparison: Comparison) -> str:
    if comparison.fastest is None:
        done = [label(comparison, group) for group in comparison.groups if group.runs]
        return f"Only {done[0]} has completed runs." if done else "None of these runs completed."
    fastest, cheapest = (
        label(comparison, lead.best) if lead and lead.confidence != WITHIN_NOISE else None
        for lead in (comparison.fastest, comparison.cheapest)
    )
    if fastest and fastest == cheapest:
        return f"{fastest} is both the fastest and the cheapest."
    if not (fastest or cheapest):
        return "There is no clear winner: the difference is within the noise."
    time = f"{fastest} is the fastest" if fastest else "None is clearly the fastest"
    return f"{time}, and " + (
        f"{cheapest} is the cheapest." if cheapest else "none is clearly the cheapest."
    )


def evidence(comparison: Comparison) -> list[str]:
    sentences = []
    if lead := comparison.fastest:
        times = [show_duration(group.elapsed_s) for group in (lead.best, lead.next_best)]
        sentences.append(_sentence(comparison, lead, "takes", times, f"{lead.ratio:.2f}× as fast"))
    if lead := comparison.cheapest:
        costs = [str(Cost(g.cost, comparison.cost_unit)) for g in (lead.best, lead.next_best)]
        saving = show_percent(1 - 1 / lead.ratio if math.isfinite(lead.ratio) else 1)
        sentences.append(_sentence(comparison, lead, "costs", costs, f"{saving} less"))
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


def table(comparison: Comparison) -> tuple[list[str], list[list[str]]]:
    """The headings, and a row for each group."""
    headings = [printable(comparison.by), "Runs", "CPUs", "Median time", "Spread", "Queue wait"]
    headings += ["Speed-up", "CPU efficiency", "Peak memory", f"Cost ({comparison.cost_unit})"]
    return headings, [_row(comparison, group) for group in comparison.groups]


def _row(comparison: Comparison, group: Group) -> list[str]:
    speedup, times_s = comparison.speedup(group), group.times_s
    spread = "one run" if times_s else UNKNOWN
    if len(times_s) > 1:
        spread = f"{show_duration(min(times_s))} – {show_duration(max(times_s))}"
    queued = any(run.on_slurm for run in group.runs + group.left_out)
    return [
        printable(group.key),
        f"{len(group.runs)}" + (f" (+{len(group.left_out)} left out)" if group.left_out else ""),
        show_number(group.median("cpus")),
        show_duration(group.elapsed_s),
        spread,
        show_duration(group.median("queue_wait_s")) if queued else "no queue",
        "baseline" if group is comparison.baseline else f"{speedup:.2f}×" if speedup else UNKNOWN,
        show_percent(group.median("cpu_efficiency")),
        show_bytes(group.median("mem_peak_bytes")),
        show_number(group.cost),
    ]


def _sentence(comparison: Comparison, lead: Lead, verb: str, shown: list[str], gain: str) -> str:
    best, other = (label(comparison, group) for group in (lead.best, lead.next_best))
    result = "the difference is within the noise" if lead.confidence == WITHIN_NOISE else gain
    return f"{best} {verb} {shown[0]}, against {shown[1]} for {other}: {result}."
