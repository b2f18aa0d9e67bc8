"""The charts of a job, over its time."""

import numpy as np

from slurm_profile.analysis.evidence.outliers import Outlier, cpu_outliers, memory_outliers
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job
from slurm_profile.model.metrics import BYTES, SHARE, SUM, Metric
from slurm_profile.model.usage import UNLABELLED
from slurm_profile.query.jobs.merge.combine import lacking
from slurm_profile.query.jobs.series import Series, Values, series_of
from slurm_profile.report.views.charts.gpus import gpu_charts
from slurm_profile.report.views.charts.parts import (
    MOST_LINES,
    Chart,
    Plot,
    heat_map,
    is_known,
    picks_note,
)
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
    part += picks_note(series)
    charts = [*gpu_charts(job), _cpu(job, series, part), _memory(job, series, part)]
    if len(series.nodes) > 1:
        charts += _by_node(job, series)
    drawn = {metric.chart: metric for metric in UNLABELLED.metrics.values() if metric.chart}
    for title, lines in grouped(drawn, lambda line: line[0]).items():
        charts.append(_declared(series, title, {line: drawn[line] for line in lines}, part))
    return [chart for chart in charts if chart]


def _cpu(job: Job, series: Series, caption: str) -> Chart | None:
    cores = series.total("cpu_cores")
    if not is_known(cores):
        return None
    plot = Plot(series.edges_s[-1], 1, "cores")
    plot.line(series.edges_s, cores, "Used", 0, fill=True)
    plot.line(series.edges_s, series.total("system_cores"), "Of that, in the kernel", 1)
    if job.cores and not job.unmeasured:
        threads = f" cores ({job.cpus:,} threads)" if job.threads_per_core > 1 else ""
        label = f"{'Requested' if job.on_slurm else 'Available'}: {job.cores:,}{threads}"
        plot.limit(job.cores, label)
    return plot.chart("cpu", "CPU", caption)


def _memory(job: Job, series: Series, caption: str) -> Chart | None:
    used = series.total("mem_bytes")
    if not is_known(used):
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
    return plot.chart("memory", "Memory", caption)


def _declared(
    series: Series, title: str, lines: dict[tuple[str, str], Metric], caption: str
) -> Chart | None:
    """A chart that the table of metrics asks for, unless there is nothing to see on it."""
    totals = {line[1]: series.total(line, metric.over_nodes) for line, metric in lines.items()}
    totals = {name: values for name, values in totals.items() if is_known(values)}
    top = max((np.nanmax(values) for values in totals.values()), default=0)
    metric = next(iter(lines.values()))
    per_s = "/s" if metric.over_time == SUM else ""
    if not top or (metric.unit is BYTES and per_s and top < _LEAST_BYTES_PER_S):
        return None
    size, name = byte_unit(top) if metric.unit is BYTES else (1, metric.unit.name)
    plot = Plot(series.edges_s[-1], 0.01 if metric.unit is SHARE else size, name + per_s)
    for index, (name, values) in enumerate(totals.items()):
        plot.line(series.edges_s, values, name, index)
    return plot.chart(metric.name, title, caption)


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
        qualifier = "up to " if _uneven(job) else ""
        memory_plot.limit(limit_bytes, f"Requested: {qualifier}{show_bytes(limit_bytes)}")
    is_wide = len(series.nodes) > MOST_LINES and is_known(shares)
    return [
        heat_map("node-map", "node", series.edges_s[-1], series.nodes, shares) if is_wide else None,
        cpu_plot.chart("node-cpu", "CPU by node") if is_known(shares) else None,
        memory_plot.chart("node-memory", "Memory by node") if is_known(memory) else None,
    ]


def _uneven(job: Job) -> bool:
    return len({node.mem_limit_bytes for node in job.node_uses}) > 1


def _node_plot(series: Series, rows: Values, unit: tuple[float, str], odd: list[Outlier]) -> Plot:
    plot = Plot(series.edges_s[-1], *unit)
    named = series.nodes
    first_place = 0
    if len(named) > MOST_LINES:
        plot.band(series.edges_s, rows, "node")
        named = [outlier.node for outlier in odd[:_MOST_OUTLIER_LINES]]
        first_place = 1  # The band has the first colour.
    for index, name in enumerate(named, first_place):
        plot.line(series.edges_s, rows[series.nodes.index(name)], printable(name), index)
    return plot
