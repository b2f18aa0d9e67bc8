"""A job's samples on a common time axis, for charts."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job
from slurm_profile.model.metrics import JOB, MEAN, NODE, PEAK, SUM, Metric
from slurm_profile.model.recording import SHARED_MEMORY, Recording
from slurm_profile.model.usage import GPUS, UNLABELLED, MetricTable
from slurm_profile.store.reader import Picks, read_samples
from slurm_profile.system.parallel import in_parallel

Values = NDArray[np.float64]

_BINS = 480
# The curves of a job on more nodes than this take long to work out, so they have fewer bins.
_WIDE = 64
_BINS_IF_WIDE = 160

# Each line that can be drawn, and the metrics whose sum it is. Amounts are drawn as rates.
_METRICS = UNLABELLED.metrics
_LINES: dict[Hashable, list[Metric]] = {
    "cpu_cores": [_METRICS["cpu_user_s"], _METRICS["cpu_system_s"]],
    "system_cores": [_METRICS["cpu_system_s"]],
    "mem_bytes": [_METRICS["mem_bytes"]],
    "swap_bytes": [_METRICS["swap_bytes"]],
    **grouped((m for m in _METRICS.values() if m.chart), lambda metric: metric.chart),
}
_LINES_OF_SEVERAL_GPUS = ("utilization", "own_utilization", "own_mem_bytes", "power_w")
_GPU_LINES = (*_LINES_OF_SEVERAL_GPUS, "sm_activity", "tensor_activity", "mem_bytes")
# A bin that a recording only grazes gives no true rate.
_LEAST_COVER = 0.25
# If a job has more samples than this, SQLite merges those of each bin.
_MOST_UNMERGED = 100_000
# Past this many, only about `_MOST_PICKED` are read, and `_LEAST_PICKS` of each recording.
_MOST_READ = 600_000
_MOST_PICKED = 80_000
_LEAST_PICKS = 80


class _Pace(NamedTuple):
    width_s: float = 0
    picks: int = 0


@dataclass(frozen=True)
class Series:
    """Curves over time. Each has a row per node and a column per bin, and NaN is unknown.

    With `picks`, they are drawn from only so many of each recording's samples.
    """

    edges_s: Values
    nodes: list[str]
    lines: dict[Hashable, Values]
    metrics: tuple[Metric, ...] = ()
    picks: int = 0

    def total(self, line: Hashable, over_nodes: str = SUM) -> Values:
        rows = self.lines[line]
        known = (~np.isnan(rows)).sum(axis=0)
        found = np.fmax.reduce(rows) if over_nodes == PEAK else np.nansum(rows, axis=0)
        return np.where(known, found / (np.maximum(known, 1) if over_nodes == MEAN else 1), np.nan)


def gpu_series_of(job: Job) -> Series:
    """The curves of each GPU. Where recordings share one, their own parts are added up."""
    span_s = job.span_s or 1e-3
    edges_s = np.linspace(0, span_s, (bins := _most_bins(job)) + 1)
    rows = {gpu.gpu.uuid: row for row, gpu in enumerate(job.gpu_uses)}
    lines: dict[Hashable, Values]
    lines = {name: np.full((len(rows), bins), np.nan) for name in _GPU_LINES}
    names = _GPU_LINES if len(rows) == 1 else _LINES_OF_SEVERAL_GPUS
    columns = ("gpu", "t_s", "dt_s", *names)
    with_gpus = [recording for recording in job.recordings if recording.gpus]
    begun: set[str] = set()
    pace = _pace(with_gpus, edges_s[1])

    def binned(place: int) -> dict[str, list[Values]]:
        recording = with_gpus[place]
        found = {}
        table = _read(recording, place, GPUS, columns, pace, len(recording.gpus))
        own_edges_s = edges_s - (recording.header.start_time - job.start_time)
        for gpu in recording.gpus:
            _, t_s, dt_s, *figures = table[table[:, 0] == gpu.gpu].T
            if gpu.uuid in rows and len(t_s):
                t_s, dt_s = _stretched(t_s, recording) if pace.picks else (t_s, dt_s)
                found[gpu.uuid] = [
                    _held(t_s, dt_s, column, own_edges_s, GPUS.metrics[name])
                    for name, column in zip(names, figures, strict=True)
                ]
        return found

    for found in in_parallel(binned, range(len(with_gpus))):
        for uuid, every in found.items():
            for name, values in zip(names, every, strict=True):
                line = lines[name][rows[uuid]]
                if uuid in begun:
                    is_own = GPUS.metrics[name].scope == JOB
                    added = line + values if is_own else np.fmax(line, values)
                    values = np.where(np.isnan(added), np.fmax(line, values), added)
                line[:] = values
            begun.add(uuid)
    lines["own_utilization"] = np.minimum(lines["own_utilization"], 1)
    return Series(edges_s, list(rows), lines, picks=pace.picks)


def _held(t_s: Values, dt_s: Values, values: Values, edges_s: Values, metric: Metric) -> Values:
    """Each bin's mean over time, or its peak, of a figure that holds for its sample's span."""
    known = np.where(np.isnan(values), 0, dt_s)
    known_s = _spread(t_s, dt_s, known, edges_s)
    if metric.over_time == PEAK:
        found = _peaks(t_s, values, edges_s)
    else:
        found = _spread(t_s, dt_s, values * known, edges_s) / np.maximum(known_s, 1e-9)
    return np.where(known_s > (edges_s[1] - edges_s[0]) / 2, found, np.nan)


def series_of(job: Job) -> Series:
    """The curves of each node. Only a few recordings' samples are in memory at a time."""
    span_s = job.span_s or 1e-3
    bins = min(max(r.samples for r in job.recordings) * max(len(job.steps), 1), _most_bins(job))
    edges_s = np.linspace(0, span_s, max(bins, 1) + 1)
    nodes = {node.name: row for row, node in enumerate(job.node_uses)}
    shape = (len(nodes), len(edges_s) - 1)
    lines = {name: np.full(shape, np.nan) for name in _LINES}
    # A job's samples may be very many, so columns that hold nothing to draw are not read.
    drawn = {
        name: parts
        for name, parts in _LINES.items()
        if isinstance(name, str)
        or any(getattr(n.usage, m.name) for n in job.node_uses for m in parts)
    }
    columns = ("t_s", "dt_s", *{m.name: None for parts in drawn.values() for m in parts})
    covered_s = np.zeros(shape)
    recorded_until_s = np.full(len(nodes), -np.inf)
    pace = _pace(job.recordings, edges_s[1] / 2)
    fullest = max(job.recordings, key=lambda r: r.totals.mem_bytes or 0)

    def binned(place: int) -> dict[Hashable, Values]:
        recording = job.recordings[place]
        own = _Pace() if recording is fullest else pace  # So that the highest peak is drawn.
        if not len(table := _read(recording, place, UNLABELLED, columns, own)):
            return {}
        column = dict(zip(columns, table.T, strict=True))
        if own.picks:
            column["t_s"], dt_s = _stretched(column["t_s"], recording)
            for name in (name for name in columns[2:] if _METRICS[name].over_time == SUM):
                column[name] = column[name] * dt_s / np.maximum(column["dt_s"], 1e-9)
            column["dt_s"] = dt_s
        own_edges_s = edges_s - (recording.header.start_time - job.start_time)
        return {name: _binned(column, parts, own_edges_s) for name, parts in drawn.items()}

    every = in_parallel(binned, range(len(job.recordings)))
    for found, recording in zip(every, job.recordings, strict=True):
        row = nodes[recording.header.node]
        offset_s = recording.header.start_time - job.start_time
        begins_s = max(offset_s, recorded_until_s[row])
        ends_s = max(offset_s + recording.status.elapsed_s, begins_s)
        covered_s[row] += np.diff(np.clip(edges_s, begins_s, ends_s))
        # Peaks add up only while an earlier recording still runs, not when one follows another.
        together = (edges_s[:-1] < recorded_until_s[row]) & (offset_s < recorded_until_s[row])
        for name, values in found.items():
            scope = drawn[name][0].scope
            over_time = drawn[name][0].over_time
            if recording.totals.cpu_s is None and scope == JOB:
                continue
            line = lines[name][row]
            larger = np.fmax(line, values)
            summed = np.where(np.isnan(line + values), larger, line + values)
            adds = {(JOB, SUM): True, (JOB, PEAK): together, (NODE, SUM): ~together}
            line[:] = np.where(adds.get((scope, over_time), False), summed, larger)
        recorded_until_s[row] = ends_s
    _cap_shared_memory(job, lines["mem_bytes"])
    covered_s[covered_s < _LEAST_COVER * edges_s[1]] = np.nan
    for name, parts in drawn.items():
        if parts[0].over_time == SUM:
            lines[name] /= covered_s
    metrics = tuple(_METRICS[name] for name in columns[2:])
    return Series(edges_s, list(nodes), lines, metrics, pace.picks)


def _cap_shared_memory(job: Job, rows: Values) -> None:
    """Keep each node's curve under its peak, since each task's samples have the pages it shares."""
    sharing = {r.header.node for r in job.recordings if r.named(SHARED_MEMORY)}
    for row, node in zip(rows, job.node_uses, strict=True):
        if node.name in sharing and node.usage.mem_bytes:
            np.minimum(row, node.usage.mem_bytes, out=row)


def _most_bins(job: Job) -> int:
    return _BINS_IF_WIDE if len(job.node_uses) > _WIDE else _BINS


def _pace(recordings: Sequence[Recording], width_s: float) -> _Pace:
    count = sum(recording.samples for recording in recordings)
    if count > _MOST_READ:
        return _Pace(picks=max(_MOST_PICKED // len(recordings), _LEAST_PICKS))
    return _Pace(width_s if count > _MOST_UNMERGED else 0)


def _read(
    recording: Recording,
    place: int,
    table: MetricTable,
    columns: tuple[str, ...],
    pace: _Pace,
    together: int = 1,
) -> Values:
    """A recording's samples, with a column for each of `columns`.

    If only some are picked, each recording's lie at other moments, so that their sum misses
    nothing.
    """
    picks = Picks(pace.picks, together, place * 0.618034 % 1) if pace.picks else None
    rows = read_samples(recording, columns, table, pace.width_s, picks)
    found = np.array(rows, dtype=float).reshape(-1, len(columns))
    times = [columns.index("t_s"), columns.index("dt_s")]
    known: Values = found[np.isfinite(found[:, times]).all(axis=1)]
    return known


def _stretched(t_s: Values, recording: Recording) -> tuple[Values, Values]:
    """The ends and lengths of picked samples, each of which stands for the time around it."""
    ends_s = np.append((t_s[:-1] + t_s[1:]) / 2, max(recording.status.elapsed_s, t_s[-1]))
    return ends_s, np.diff(ends_s, prepend=0)


def _binned(column: dict[str, Values], parts: list[Metric], edges_s: Values) -> Values:
    t_s = column["t_s"]
    dt_s = column["dt_s"]
    values = np.sum([column[part.name] for part in parts], axis=0)
    outside = (edges_s[1:] <= t_s[0] - dt_s[0]) | (edges_s[:-1] >= t_s[-1])
    if parts[0].over_time == MEAN:
        return _held(t_s, dt_s, values, edges_s, parts[0])
    if parts[0].over_time == PEAK:
        return np.where(outside, np.nan, _peaks(t_s, values, edges_s))
    return np.where(outside | np.isnan(values).all(), np.nan, _spread(t_s, dt_s, values, edges_s))


def _spread(t_s: Values, dt_s: Values, amounts: Values, edges_s: Values) -> Values:
    """Each bin's part of amounts that are spread over their samples' spans."""
    times_s = np.empty(len(t_s) + 1)
    sums = np.zeros(len(t_s) + 1)
    times_s[0] = t_s[0] - dt_s[0]
    times_s[1:] = t_s
    np.add.accumulate(np.where(np.isnan(amounts), 0, amounts), out=sums[1:])
    running: Values = np.interp(edges_s, times_s, sums)
    return running[1:] - running[:-1]


def _peaks(t_s: Values, levels: Values, edges_s: Values) -> Values:
    """Each bin's peak: of the samples that end in it, and the one that is under way at its end."""
    first = np.searchsorted(t_s, edges_s[:-1], side="right").clip(max=len(t_s) - 1)
    last = np.searchsorted(t_s, edges_s[1:]).clip(max=len(t_s) - 1)
    peaks: Values = np.fmax(np.fmax.reduceat(levels, first), levels[last])
    return peaks
