"""The charts of the job page and of the comparison page."""

import warnings

import numpy as np
from matplotlib.ticker import PercentFormatter

from slurm_profile.analysis.comparison import Comparison
from slurm_profile.analysis.groups import Group
from slurm_profile.analysis.outliers import Outlier, cpu_outliers, memory_outliers
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job
from slurm_profile.model.metrics import BYTES, SHARE, SUM, Metric
from slurm_profile.model.usage import UNLABELLED
from slurm_profile.query.merge.combine import lacking
from slurm_profile.query.series import Series, Values, gpu_series_of, series_of
from slurm_profile.report.render.charts.figure import (
    COLOURS,
    INK,
    MOST_LINES,
    Chart,
    Plot,
    new_axes,
    time_unit,
)
from slurm_profile.report.render.charts.gpus import gpu_charts
from slurm_profile.report.views.comparison import label
from slurm_profile.text.units import KIB, MIB, byte_unit, show_bytes
from slurm_profile.text.words import printable

_MOST_OUTLIER_LINES = 3
# Less traffic than this is start-up and housekeeping, and not worth a chart.
_LEAST_BYTES_PER_S = 64 * KIB


def job_charts(job: Job) -> list[Chart]:
    series = series_of(job)
    uses = [node.usage for node in job.node_uses]
    partial = job.unmeasured or any(lacking(uses, m) for m in series.metrics)
    part = " Only what was recorded is drawn." if partial else ""
    with warnings.catch_warnings():
        # Of bins with no measurement.
        warnings.simplefilter("ignore")
        charts = [*gpu_charts(job), _cpu(job, series, part), _memory(job, series, part)]
        if len(series.nodes) > 1:
            charts += _by_node(job, series)
        drawn = {metric.chart: metric for metric in UNLABELLED.metrics.values() if metric.chart}
        for title, lines in grouped(drawn, lambda line: line[0]).items():
            charts.append(_declared(series, title, {line: drawn[line] for line in lines}, part))
    return [chart for chart in charts if chart]


def comparison_charts(comparison: Comparison) -> list[Chart]:
    groups = [group for group in comparison.groups if group.runs and group.typical.recordings]
    fastest = sorted(groups, key=lambda group: group.pace_s or 0)[: len(COLOURS)]
    drawn = [group for group in groups if any(group is each for each in fastest)]
    measured = [(g, series_of(g.typical)) for g in drawn if not g.typical.unmeasured]
    caption = "The middle run of each" + ("." if len(drawn) == len(groups) else " of the fastest.")
    if not measured:
        return []
    span_s = max(series.edges_s[-1] for _, series in measured)
    top_bytes = max(group.typical.mem_peak_bytes or 0 for group, _ in measured)
    charts = []
    for title, line, unit in (
        ("CPU over time", "cpu_cores", (1, "Busy cores")),
        ("Memory over time", "mem_bytes", byte_unit(max(top_bytes, MIB))),
    ):
        plot = Plot(span_s, *unit)
        for index, (group, series) in enumerate(measured):
            plot.line(series.edges_s, series.total(line), _run_label(comparison, group), index)
        charts.append(plot.chart(title, caption))
    plot = Plot(span_s, 0.01, "% busy")
    for index, (group, _) in enumerate(measured):
        if group.typical.gpu_uses:
            series = gpu_series_of(group.typical)
            busy = series.total("utilization") / len(series.nodes)
            plot.line(series.edges_s, busy, _run_label(comparison, group), index)
    return (
        [plot.chart("GPU over time", f"{caption} Neighbours count too."), *charts]
        if plot.has_values
        else charts
    )


def _run_label(comparison: Comparison, group: Group) -> str:
    return f"{label(comparison, group)} (job {group.typical.label})"


def _known(values: Values) -> bool:
    return not np.isnan(values).all()


def _cpu(job: Job, series: Series, caption: str) -> Chart | None:
    cores = series.total("cpu_cores")
    if not _known(cores):
        return None
    plot = Plot(series.edges_s[-1], 1, "Busy cores")
    plot.line(series.edges_s, cores, "Used", 0, fill=True)
    plot.line(series.edges_s, series.total("system_cores"), "Of that, in the kernel", 1)
    if job.cores and not job.unmeasured:
        threads = f" cores ({job.cpus:,} threads)" * (job.threads_per_core > 1)
        label = f"{'Requested' if job.on_slurm else 'Available'}: {job.cores:,}{threads}"
        plot.limit(job.cores, label)
    return plot.chart("CPU", caption)


def _memory(job: Job, series: Series, caption: str) -> Chart | None:
    used = series.total("mem_bytes")
    if not _known(used):
        return None
    requested = None if job.unmeasured else job.mem_requested_bytes
    peak = job.usage.mem_bytes or float(np.nanmax(used))
    plot = Plot(series.edges_s[-1], *byte_unit(max(peak, requested or 0, MIB)))
    plot.line(series.edges_s, used, "Used", 0, fill=True)
    if len(job.recordings) == 1 and peak > 1.1 * np.nanmax(used):
        label = f"Peak between two samples: {show_bytes(peak)}"
        plot.line(series.edges_s, np.full_like(used, peak), label, 2)
    if job.usage.swap_bytes:
        plot.line(series.edges_s, series.total("swap_bytes"), "Swapped out", 1)
    if requested:
        plot.limit(requested, f"Requested: {show_bytes(requested)}")
    return plot.chart("Memory", caption)


def _declared(
    series: Series, title: str, lines: dict[tuple[str, str], Metric], caption: str
) -> Chart | None:
    """A chart that the table of metrics asks for, unless there is nothing to see on it."""
    totals = {line[1]: series.total(line, metric.over_nodes) for line, metric in lines.items()}
    totals = {name: values for name, values in totals.items() if _known(values)}
    top = max((np.nanmax(values) for values in totals.values()), default=0)
    metric = next(iter(lines.values()))
    per_s = "/s" if metric.over_time == SUM else ""
    if not top or (metric.unit is BYTES and per_s and top < _LEAST_BYTES_PER_S):
        return None
    size, name = byte_unit(top) if metric.unit is BYTES else (1, metric.unit.name)
    plot = Plot(series.edges_s[-1], 0.01 if metric.unit is SHARE else size, name + per_s)
    for index, (name, values) in enumerate(totals.items()):
        plot.line(series.edges_s, values, name, index)
    return plot.chart(title, caption)


def _by_node(job: Job, series: Series) -> list[Chart | None]:
    cpus = np.array([node.cpus or np.nan for node in job.node_uses]) / job.threads_per_core
    shares = series.lines["cpu_cores"] / cpus[:, None]
    memory = series.lines["mem_bytes"]
    limit_bytes = max(node.mem_limit_bytes or 0 for node in job.node_uses)
    cpu_plot = _node_plot(series, shares, (0.01, "% of its cores"), cpu_outliers(job))
    cpu_plot.limit(1, "Requested")
    unit = byte_unit(max(np.nanmax(memory, initial=MIB), limit_bytes))
    memory_plot = _node_plot(series, memory, unit, memory_outliers(job))
    if limit_bytes:
        memory_plot.limit(
            limit_bytes, f"Requested: {'up to ' * _uneven(job)}{show_bytes(limit_bytes)}"
        )
    return [
        cpu_plot.chart("CPU by node") if _known(shares) else None,
        memory_plot.chart("Memory by node") if _known(memory) else None,
        _heat_map(series, shares) if len(series.nodes) > MOST_LINES and _known(shares) else None,
    ]


def _uneven(job: Job) -> bool:
    return len({node.mem_limit_bytes for node in job.node_uses}) > 1


def _node_plot(series: Series, rows: Values, unit: tuple[float, str], odd: list[Outlier]) -> Plot:
    plot = Plot(series.edges_s[-1], *unit)
    named = series.nodes
    if len(named) > MOST_LINES:
        plot.band(series.edges_s, rows, "node")
        named = [outlier.node for outlier in odd[:_MOST_OUTLIER_LINES]]
    for index, name in enumerate(named, int(named is not series.nodes)):
        plot.line(series.edges_s, rows[series.nodes.index(name)], printable(name), index)
    return plot


def _heat_map(series: Series, shares: Values) -> Chart:
    count = len(series.nodes)
    unit, unit_name = time_unit(series.edges_s[-1])
    axes = new_axes(3.2)
    axes.grid(visible=False)
    extent = (0, series.edges_s[-1] / unit, count - 0.5, -0.5)
    image = axes.imshow(
        shares, "viridis", aspect="auto", interpolation="none", vmin=0, vmax=1, extent=extent
    )
    rows = sorted({round(row) for row in np.linspace(0, count - 1, 10)})
    axes.set_yticks(rows, [printable(series.nodes[row])[-16:] for row in rows], parse_math=False)
    axes.set_xlabel(f"Time ({unit_name})")
    scale = axes.figure.colorbar(image, format=PercentFormatter(1))
    scale.ax.spines[:].set_visible(False)
    scale.ax.tick_params(colors=INK, length=0)
    title = "CPU of every node"
    return Chart(title, axes, caption="A row for each node. Brighter is busier.")
