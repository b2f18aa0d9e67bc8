"""What the main threads did over time: as a chart of its own, and above an idle GPU."""

import numpy as np

from slurm_profile.model.job import Job
from slurm_profile.model.wall import GPU, WALL_KINDS
from slurm_profile.query.jobs.profiles import wall_spans_of
from slurm_profile.query.jobs.series import Values
from slurm_profile.report.views.charts.parts import Chart, Plot
from slurm_profile.report.views.job.wall import wall_kinds

_BINS = 60
_LEAST_IDLE_SHARE = 0.03


def wall_chart(job: Job) -> list[Chart]:
    if not (job.wall and job.span_s):
        return []
    edges_s = np.linspace(0, job.span_s, _BINS + 1)
    shares = _shares_over_time(job, edges_s)
    plot = Plot(job.span_s, 0.01, "%")
    bottom = np.zeros(_BINS)
    for place, kind in enumerate(wall_kinds(job.wall) if shares else []):
        top = bottom + shares[kind]
        plot.layer(edges_s, bottom, top, WALL_KINDS[kind], place)
        bottom = top
    return [plot.chart("wall", "Wall time")] if plot.has_values else []


def add_host_layers(plot: Plot, job: Job, edges_s: Values, rows: Values) -> str:
    """Fill the room above the GPUs' mean use with what the host did meanwhile.

    `rows` has each GPU's use. Returns a caption.
    """
    shares = _shares_over_time(job, edges_s)
    shares.pop(GPU, None)
    if not (shares and job.wall):
        return ""
    busy = rows.mean(axis=0)
    idle = np.clip(1 - busy, 0, 1)
    host = np.sum(list(shares.values()), axis=0)
    parts = {kind: idle * each / np.where(host > 0, host, np.nan) for kind, each in shares.items()}
    means = {k: np.nansum(part * np.diff(edges_s)) / edges_s[-1] for k, part in parts.items()}
    colours = wall_kinds(job.wall)
    kinds = [kind for kind in colours if means.get(kind, 0) >= _LEAST_IDLE_SHARE]
    bottom = busy
    for kind in kinds:
        top = bottom + parts[kind]
        plot.layer(edges_s, bottom, top, f"Idle, host {WALL_KINDS[kind]}", colours.index(kind))
        bottom = top
    return "Above its use: what the main threads did while the GPU was idle." if kinds else ""


def _shares_over_time(job: Job, edges_s: Values) -> dict[str, Values]:
    """Each kind's share of each bin, and NaN where nothing was sampled."""
    spans = wall_spans_of(job)
    if not spans:
        return {}
    ends, lengths, times = np.array([(s.t_s, max(s.dt_s, 1e-6), s.seconds) for s in spans]).T
    names = np.array([span.kind for span in spans])
    seconds = {}
    for kind in WALL_KINDS:
        ours = names == kind
        done = np.clip(1 - (ends[ours, None] - edges_s) / lengths[ours, None], 0, 1)
        seconds[kind] = np.diff(times[ours] @ done)
    total = np.sum(list(seconds.values()), axis=0)
    return {kind: each / np.where(total > 1e-9, total, np.nan) for kind, each in seconds.items()}
