"""The charts of the cluster report: cores and GPUs over time."""

import time

import numpy as np
from matplotlib.ticker import FuncFormatter, MaxNLocator

from slurm_profile.model.totals import Point
from slurm_profile.report.render.charts.figure import Chart, Plot, time_unit
from slurm_profile.text.units import DAY_S, HOUR_S


def cluster_charts(trend: list[Point], capacity: tuple[int, int]) -> list[Chart]:
    """`capacity` is in cores and GPUs, or 0 if it is unknown."""
    if not trend:
        return []
    columns = np.nan_to_num(np.array(trend, dtype=float).T)
    first = trend[0].start_time
    edges_s = np.append(columns[0], trend[-1].end_time) - first
    charts = []
    kinds = zip(("Cores", "GPUs"), capacity, (columns[2:5], columns[5:8]), strict=True)
    for noun, most, (held, measured, wasted) in kinds:
        if not held.any():
            continue
        hours = np.diff(edges_s) / HOUR_S
        plot = Plot(edges_s[-1], 1, noun)
        if measured.any():
            busy = np.where((measured > 0) | (held == 0), measured - wasted, np.nan)
            plot.line(edges_s, busy / hours, "At work", 0, fill=True)
        plot.line(edges_s, held / hours, "Held by jobs", 1)
        if 0 < measured.sum() < 0.99 * held.sum():
            plot.line(edges_s, measured / hours, "Held, and measured", 2)
        if most:
            plot.limit(most, "Capacity")
        _date_axis(plot, first, edges_s[-1])
        charts.append(plot.chart(f"{noun} over time"))
    return charts


def _date_axis(plot: Plot, first: float, span_s: float) -> None:
    unit_s = time_unit(span_s)[0]
    forms = ((300 * DAY_S, "%Y-%m"), (4 * DAY_S, "%b %d"), (DAY_S / 2, "%a %H:%M"), (600, "%H:%M"))
    form = next((form for least_s, form in forms if span_s >= least_s), "%H:%M:%S")
    plot.axes.xaxis.set_major_locator(MaxNLocator(4))
    plot.axes.xaxis.set_major_formatter(
        FuncFormatter(lambda value, _: time.strftime(form, time.localtime(first + value * unit_s)))
    )
    plot.axes.set_xlabel("")
