"""The charts of the cluster report: cores and GPUs over time."""

import numpy as np

from slurm_profile.model.totals import Point
from slurm_profile.report.views.charts.parts import Chart, Plot
from slurm_profile.text.units import HOUR_S


def cluster_charts(trend: list[Point], capacity: tuple[int, int]) -> list[Chart]:
    """Chart held and busy cores and GPUs. `capacity` counts the cluster's, or is 0 if unknown."""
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
        plot = Plot(edges_s[-1], 1, "")
        if measured.any():
            busy = np.where((measured > 0) | (held == 0), measured - wasted, np.nan)
            plot.line(edges_s, busy / hours, "At work", 0, fill=True)
        plot.line(edges_s, held / hours, "Held by jobs", 1)
        if 0 < measured.sum() < 0.99 * held.sum():
            plot.line(edges_s, measured / hours, "Held, and measured", 2)
        if most:
            plot.limit(most, "Capacity")
        charts.append(plot.chart(noun.lower(), noun, first_time=first))
    return charts
