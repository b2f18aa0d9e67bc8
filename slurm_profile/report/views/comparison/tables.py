"""A comparison as tables, with a row for each group. Pages and the terminal share them."""

import math
from collections.abc import Callable

from slurm_profile.analysis.compare.comparison import Comparison
from slurm_profile.analysis.compare.groups import Group
from slurm_profile.analysis.compare.time_difference import NAMES, time_by_kind
from slurm_profile.model.job import Job
from slurm_profile.report.views.comparison.summary import cost_scale, show_factor
from slurm_profile.report.views.job.gpu_facts import show_sharing
from slurm_profile.report.views.parts import Columns, Table, named, table_of
from slurm_profile.report.views.unknowns import FROM_SLURM, NO_METER, with_reason
from slurm_profile.slurm import states
from slurm_profile.text.units import (
    UNKNOWN,
    rate_unit,
    show_bytes,
    show_carbon,
    show_count,
    show_duration,
    show_energy,
    show_number,
    show_percent,
    show_period,
    show_time,
    sortable,
)
from slurm_profile.text.words import printable, singular

_NONE = "–"
_MOST_RATES = 4
_MOST_RUNS = 200
_NOTABLE_SHARE = 0.05
# A longer unit would widen its column, so only the table's title has it.
_LONGEST_UNIT = 16


def tables(comparison: Comparison) -> list[Table]:
    """The comparison's tables, starting with the one by which the groups are ranked."""
    parts = {"Per run": _per_run(comparison)}
    if comparison.by_rate:
        parts = {f"Per {printable(singular(comparison.unit))}": _per_unit(comparison)} | parts
    if any(group.on_gpu or group.text("gpu_model") for group in comparison.groups):
        parts["GPUs"] = _GPUS
    if sum(bool(_by_kind(group)) for group in comparison.groups) > 1:
        parts["Where the time went"] = _kinds(comparison)
    measured = any(run.recordings for g in comparison.groups for run in g.runs + g.left_out)
    # Of imported runs so little is known that whole columns would say only that.
    empty = {_NONE} if measured else {_NONE, UNKNOWN}
    found = []
    for title, columns in parts.items():
        table = table_of(title, comparison.groups, columns, empty=empty)
        rows = [[g.key, *row] for g, row in zip(comparison.groups, table.rows, strict=False)]
        if rows:
            found.append(Table(title, [", ".join(comparison.keys), *table.headings], rows))
    return found


def run_tables(comparison: Comparison) -> list[Table]:
    """The runs that are left out of the medians, and those that count."""
    columns: Columns[tuple[Group, Job]] = {
        "Job": lambda pair: named("job", pair[1].label.partition(" ")[0], pair[1].label),
        comparison.by: lambda pair: pair[0].key,
        "State": lambda pair: _state(pair[1]),
        "Started": lambda pair: _started(pair[1]),
        "Time": lambda pair: show_duration(pair[1].elapsed_s),
        "CPU efficiency": lambda pair: show_percent(pair[1].core_efficiency),
        "Peak memory": lambda pair: show_bytes(pair[1].mem_peak_bytes),
        "Rate": (lambda pair: show_number(pair[1].rate)) if comparison.by_rate else None,
    }
    left_out = [(group, run) for group in comparison.groups for run in group.left_out]
    runs = [(group, run) for group in comparison.groups for run in group.runs]
    title = "Probes" if runs and runs[0][1].projection else "Completed runs"
    found = []
    for name, pairs in (("Left out of the medians", left_out), (title, runs)):
        remark = ""
        if len(pairs) > _MOST_RUNS:
            remark = f"{_MOST_RUNS} of {len(pairs):,} runs are listed."
        if pairs:
            found.append(table_of(name, pairs[-_MOST_RUNS:], columns, remark))
    return found


def _started(run: Job) -> str:
    return "imported" if run.imported_from else with_reason(show_time(run.start_time), FROM_SLURM)


def _state(run: Job) -> str:
    text = run.state
    if run.exit_code:
        text += f" (exit code {run.exit_code})"
    if run.cut_short and run.state != states.CUT_SHORT:
        text += ", cut short"
    return text


def _per_unit(comparison: Comparison) -> Columns[Group]:
    name = printable(comparison.unit or "units")
    unit = name if len(name) <= _LONGEST_UNIT else "units"
    span_s, time = rate_unit(max(group.median("rate") or 0 for group in comparison.groups))
    rate = sortable(lambda per_s: show_number(per_s * span_s))
    scale = cost_scale(comparison)
    cost_heading = scale._replace(per=scale.per.replace(name, unit)).heading
    return {
        "Runs": _runs,
        f"Rate ({unit}/{time})": lambda g: rate(g.median("rate")),
        "Each process": lambda g: _each_process(g, rate),
        "Spread": lambda g: _spread([1 / pace_s for pace_s in g.paces_s], rate),
        **_speedups(comparison),
        "Time per unit": lambda g: show_period(g.pace_s),
        cost_heading: lambda g: with_reason(scale.cell(g.cost_per_unit), FROM_SLURM),
        "Energy per unit": lambda g: with_reason(show_energy(g.energy_per_unit_j), NO_METER),
    }


def _per_run(comparison: Comparison) -> Columns[Group]:
    ranked = not comparison.by_rate
    scale = cost_scale(comparison, per_run=True)
    carbon = comparison.carbon
    has_carbon = carbon.grams_per_kwh is not None
    return {
        "Runs": _runs if ranked else None,
        "CPUs": lambda g: show_count(g.median("cpus")),
        "Median time": lambda g: show_duration(g.elapsed_s),
        "Spread": (lambda g: _spread(g.times_s, show_duration)) if ranked else None,
        "Queue wait": _queue_wait,
        **(_speedups(comparison) if ranked else {}),
        "CPU efficiency": lambda g: show_percent(g.median("core_efficiency")),
        "Peak memory": lambda g: show_bytes(g.median("mem_peak_bytes")),
        scale.heading: lambda g: with_reason(scale.cell(g.cost), FROM_SLURM),
        "Carbon": (lambda g: show_carbon(carbon.grams(g.median("energy_j"))))
        if has_carbon
        else None,
        "Energy of": (lambda g: g.text("energy_of") or _NONE) if has_carbon else None,
    }


def _by_kind(group: Group) -> dict[str, float]:
    return time_by_kind(group.typical, group.pace_s) if group.runs and group.pace_s else {}


def _kinds(comparison: Comparison) -> Columns[Group]:
    """A column for each kind of CPU time that is a notable part of any group's time."""
    times = {group.key: _by_kind(group) for group in comparison.groups}

    def column(kind: str) -> Callable[[Group], str]:
        return lambda group: show_period(times[group.key].get(kind))

    return {
        f"In {name}": column(kind)
        for kind, name in NAMES.items()
        if any(
            each and each[kind] >= _NOTABLE_SHARE * sum(each.values()) for each in times.values()
        )
    }


def _speedups(comparison: Comparison) -> Columns[Group]:
    def column(pace: str) -> Callable[[Group], str]:
        return lambda group: (
            "baseline"
            if group is comparison.baselines.get(group.size)
            else show_factor(comparison.speedup(group, pace))
        )

    paces = [(g.compute_pace_s, g.end_to_end_pace_s) for g in comparison.groups if g.compute_pace_s]
    if all(math.isclose(alone, overall or 0) for alone, overall in paces):
        return {"Speed-up": column("pace_s")}
    return {
        "Speed-up, compute alone": column("compute_pace_s"),
        "Speed-up, end to end": column("end_to_end_pace_s"),
    }


def _runs(group: Group) -> str:
    return f"{len(group.runs)}" + (f" (+{len(group.left_out)} left out)" if group.left_out else "")


def _spread(values: list[float], show: Callable[[float], str]) -> str:
    if len(values) > 1:
        return f"{show(min(values))} – {show(max(values))}"
    return "one run" if values else UNKNOWN


def _queue_wait(group: Group) -> str:
    local = not any(run.on_slurm or run.imported_from for run in group.runs + group.left_out)
    if local:
        return "no queue"
    return with_reason(show_duration(group.median("queue_wait_s")), FROM_SLURM)


def _each_process(group: Group, show: Callable[[float], str]) -> str:
    rates = group.process_rates
    if len(rates) > _MOST_RATES:
        return f"{len(rates)} of {_spread(list(rates), show)}"
    return " + ".join(map(show, rates)) or _NONE


def _if_it_has_gpus(cell: Callable[[Group], str]) -> Callable[[Group], str]:
    return lambda group: _NONE if group.median("gpus") == 0 else cell(group)


_GPUS: Columns[Group] = {
    "GPUs": lambda g: show_count(g.median("gpus")),
    "GPU model": _if_it_has_gpus(lambda g: g.text("gpu_model") or UNKNOWN),
    "Sharing": _if_it_has_gpus(lambda g: show_sharing(g.text("gpu_sharing"))),
    "GPU busy": _if_it_has_gpus(lambda g: show_percent(g.median("gpu_utilization"))),
    "GPU memory": _if_it_has_gpus(lambda g: show_bytes(g.median("gpu_mem_peak_bytes"))),
    "Energy": lambda g: show_energy(g.median("energy_j")),
}
