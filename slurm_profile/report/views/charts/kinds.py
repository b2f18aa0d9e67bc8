"""The chart of where the CPU time went, over time."""

import numpy as np

from slurm_profile.model.job_profile import TimeSpan
from slurm_profile.model.profile import KINDS
from slurm_profile.report.views.charts.parts import Chart, Plot

_BINS = 60


def kinds_chart(spans: list[TimeSpan], kinds: list[str], span_s: float) -> list[Chart]:
    """The busy cores of each kind over time. Each span's CPU time is spread evenly over it."""
    if not spans or (end_s := min(max(span.t_s for span in spans), span_s)) <= 0:
        return []
    edges_s = np.linspace(0, end_s, _BINS + 1)
    ends, lengths, times = np.array([(s.t_s, max(s.dt_s, 1e-6), s.cpu_s) for s in spans]).T
    names = np.array([span.kind for span in spans])
    plot = Plot(span_s, 1, "cores")
    for index, kind in enumerate(kinds):
        ours = names == kind
        done = np.clip(1 - (ends[ours, None] - edges_s) / lengths[ours, None], 0, 1)
        cores = np.diff(times[ours] @ done) / np.diff(edges_s)
        plot.line(edges_s, cores, KINDS[kind].removeprefix("the "), index)
    return [plot.chart("kinds", "Kinds of code")]
