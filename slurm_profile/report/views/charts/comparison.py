"""The charts of a comparison: time against cost, and its runs over time."""

from slurm_profile.analysis.compare.comparison import Comparison
from slurm_profile.analysis.compare.groups import Group
from slurm_profile.query.jobs.series import gpu_series_of, series_of
from slurm_profile.report.views.charts.axes import Axis, linear_axis, log_axis, time_unit
from slurm_profile.report.views.charts.parts import PLACES, POINTS, RINGS, Chart, Line, Plot
from slurm_profile.report.views.comparison.summary import cost_scale, label
from slurm_profile.text.units import MIB, byte_unit, show_period

# From this ratio of the largest to the smallest, an axis is logarithmic.
_WIDE_RANGE = 30


def time_against_cost(comparison: Comparison) -> list[Chart]:
    groups = comparison.rivals
    if len(groups) < 2:
        return []
    scale = cost_scale(comparison)
    unbeaten = comparison.unbeaten
    lines = []
    unit_s, unit = time_unit(max(group.pace_s or 0 for group in groups))
    beaten = [group for group in groups if not any(group is each for each in unbeaten)]
    kinds = ("Nothing beats it", POINTS, 0, unbeaten), ("Another beats it", RINGS, 1, beaten)
    for name, kind, place, same in kinds:
        if not same:
            continue
        x = [(group.pace_s or 0) / unit_s for group in same]
        y = [(group.charge or 0) * scale.factor for group in same]
        names = [label(comparison, group) for group in same]
        notes = [
            f"{text}: {show_period(group.pace_s)}, {scale.show(group.charge)}"
            for text, group in zip(names, same, strict=True)
        ]
        lines.append(Line(name, kind, x, y, place, notes=notes, names=names))
    x_axis = _axis(f"Time{comparison.per_unit} ({unit})", [x for line in lines for x in line.x])
    y_axis = _axis(scale.unit + scale.per, [y for line in lines for y in line.y])
    caption = "Lower and further left is better."
    return [Chart("time-cost", "Cost against time", x_axis, y_axis, lines, caption)]


def comparison_charts(comparison: Comparison) -> list[Chart]:
    groups = [group for group in comparison.groups if group.runs and group.typical.recordings]
    fastest = sorted(groups, key=lambda group: group.pace_s or 0)[:PLACES]
    drawn = [group for group in groups if any(group is each for each in fastest)]
    measured = [(g, series_of(g.typical)) for g in drawn if not g.typical.unmeasured]
    caption = "The middle run of each" + ("." if len(drawn) == len(groups) else " of the fastest.")
    if not measured:
        return []
    span_s = max(series.edges_s[-1] for _, series in measured)
    top_bytes = max(group.typical.mem_peak_bytes or 0 for group, _ in measured)
    gpu = Plot(span_s, 0.01, "% busy")
    cpu = Plot(span_s, 1, "cores")
    memory = Plot(span_s, *byte_unit(max(top_bytes, MIB)))
    for place, (group, series) in enumerate(measured):
        name = _run_label(comparison, group)
        cpu.line(series.edges_s, series.total("cpu_cores"), name, place)
        memory.line(series.edges_s, series.total("mem_bytes"), name, place)
        if group.typical.gpu_uses:
            cards = gpu_series_of(group.typical)
            gpu.line(cards.edges_s, cards.total("utilization") / len(cards.nodes), name, place)
    plots = (gpu, "GPU", " Neighbours count too."), (cpu, "CPU", ""), (memory, "Memory", "")
    return [
        p.chart(title.lower(), title, caption + more) for p, title, more in plots if p.has_values
    ]


def _axis(title: str, values: list[float]) -> Axis:
    low = min(values)
    high = max(values)
    return log_axis(title, low, high) if high > _WIDE_RANGE * low > 0 else linear_axis(title, high)


def _run_label(comparison: Comparison, group: Group) -> str:
    return f"{label(comparison, group)} (job {group.typical.label})"
