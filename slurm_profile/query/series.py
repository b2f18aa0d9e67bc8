"""A job's samples: as a table, and on a common time axis for charts."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slurm_profile.model.job import Job
from slurm_profile.model.recording import GPU_FIGURES, GPU_LEVELS, SAMPLE_COLUMNS, GpuUse, Recording
from slurm_profile.store.reader import read_samples

Values = NDArray[np.float64]

TABLE_COLUMNS = ("job", "step", "node", "time", *SAMPLE_COLUMNS, "cpu_cores")
GPU_TABLE_COLUMNS = ("job", "step", "node", "gpu", "time", "t_s", "dt_s", *GPU_FIGURES)
MAX_BINS = 160

# Each line of a chart, and the columns whose sum it is.
_RATES = {
    "cpu_cores": ("cpu_user_s", "cpu_system_s"),
    "system_cores": ("cpu_system_s",),
    "read_bytes_per_s": ("read_bytes",),
    "written_bytes_per_s": ("written_bytes",),
    "net_bytes_per_s": ("node_net_received_bytes", "node_net_sent_bytes"),
    "ib_bytes_per_s": ("node_ib_received_bytes", "node_ib_sent_bytes"),
}
_PEAKS = ("mem_bytes", "swap_bytes")
_NODE_WIDE = ("net_bytes_per_s", "ib_bytes_per_s")
_COLUMNS = ("t_s", "dt_s", *dict.fromkeys(c for cs in _RATES.values() for c in cs), *_PEAKS)
_LINES_OF_SEVERAL_GPUS = ("utilization", "own_utilization", "own_mem_bytes", "power_w")
_GPU_LINES = (*_LINES_OF_SEVERAL_GPUS, "sm_activity", "mem_bytes")
# A bin that a recording only grazes gives no true rate.
_LEAST_COVER = 0.25
_MOST_UNMERGED, _MOST_THREADS, _READ_AHEAD = 100_000, 4, 64


@dataclass(frozen=True)
class Series:
    """Each line has a row per node and a column per bin, with NaN where nothing was measured."""

    edges_s: Values
    nodes: list[str]
    lines: dict[str, Values]

    def total(self, line: str) -> Values:
        rows = self.lines[line]
        return np.where(np.isnan(rows).all(axis=0), np.nan, np.nansum(rows, axis=0))


def sample_rows(job: Job) -> Iterator[tuple[str | float | None, ...]]:
    """Rows of `TABLE_COLUMNS`. `t_s` counts from the job's first recording."""
    for recording in job.recordings:
        header = recording.header
        for t_s, dt_s, user_s, system_s, *rest in read_samples(recording, SAMPLE_COLUMNS):
            t_s = t_s or 0.0
            cores = None
            if dt_s and user_s is not None and system_s is not None:
                cores = (user_s + system_s) / dt_s
            when = (header.start_time + t_s, header.start_time - job.start_time + t_s)
            yield job.job, header.step, header.node, *when, dt_s, user_s, system_s, *rest, cores


def gpu_sample_rows(job: Job) -> Iterator[tuple[str | float | None, ...]]:
    """Rows of `GPU_TABLE_COLUMNS`."""
    for recording in job.recordings:
        header, offset_s = recording.header, recording.header.start_time - job.start_time
        uuids: dict[float | None, str] = {gpu.gpu: gpu.uuid for gpu in recording.gpus}
        rows = read_samples(recording, GpuUse._fields, "gpu_samples") if uuids else []
        for gpu, t_s, *rest in (row for row in rows if row[0] in uuids):
            when = (header.start_time + (t_s or 0), offset_s + (t_s or 0))
            yield job.job, header.step, header.node, uuids[gpu], *when, *rest


def gpu_series_of(job: Job) -> Series:
    """As `series_of`, with a row for each GPU. Where recordings share one, their own parts add."""
    span_s = max(job.span_s, 1e-3)
    edges_s = np.linspace(0, span_s, MAX_BINS + 1)
    rows = {gpu.gpu.uuid: row for row, gpu in enumerate(job.gpu_uses)}
    lines = {name: np.full((len(rows), MAX_BINS), np.nan) for name in _GPU_LINES}
    names = _GPU_LINES if len(rows) == 1 else _LINES_OF_SEVERAL_GPUS
    columns = ("gpu", "t_s", "dt_s", *names)
    with_gpus = [recording for recording in job.recordings if recording.gpus]
    begun: set[str] = set()
    for recording, table in _tables(with_gpus, "gpu_samples", columns, edges_s[1]):
        own_edges_s = edges_s - (recording.header.start_time - job.start_time)
        for gpu in recording.gpus:
            _, t_s, dt_s, *figures = table[table[:, 0] == gpu.gpu].T
            if gpu.uuid not in rows or not len(t_s):
                continue
            for name, column in zip(names, figures, strict=True):
                line, values = (
                    lines[name][rows[gpu.uuid]],
                    _held(t_s, dt_s, column, own_edges_s, name),
                )
                if gpu.uuid in begun:
                    added = line + values if name.startswith("own_") else np.fmax(line, values)
                    values = np.where(np.isnan(added), np.fmax(line, values), added)
                line[:] = values
            begun.add(gpu.uuid)
    lines["own_utilization"] = np.minimum(lines["own_utilization"], 1)
    return Series(edges_s, list(rows), lines)


def _held(t_s: Values, dt_s: Values, values: Values, edges_s: Values, name: str) -> Values:
    """Each bin's mean over time, or its peak, of a figure that holds for its sample's span."""
    known = np.where(np.isnan(values), 0, dt_s)
    known_s = _spread(t_s, dt_s, known, edges_s)
    if name in GPU_LEVELS:
        found = _peaks(t_s, values, edges_s)
    else:
        found = _spread(t_s, dt_s, values * known, edges_s) / np.maximum(known_s, 1e-9)
    return np.where(known_s > (edges_s[1] - edges_s[0]) / 2, found, np.nan)


def series_of(job: Job) -> Series:
    """Holds few recordings' samples at a time, so memory does not grow with their number."""
    span_s = max(job.span_s, 1e-3)
    bins = min(max(r.samples for r in job.recordings) * max(len(job.steps), 1), MAX_BINS)
    edges_s = np.linspace(0, span_s, max(bins, 1) + 1)
    nodes = {node.name: row for row, node in enumerate(job.node_uses)}
    shape = (len(nodes), len(edges_s) - 1)
    lines = {name: np.full(shape, np.nan) for name in (*_RATES, *_PEAKS)}
    covered_s = np.zeros(shape)
    recorded_until_s = np.full(len(nodes), -np.inf)
    for recording, table in _tables(job.recordings, "samples", _COLUMNS, edges_s[1] / 2):
        row, offset_s = nodes[recording.header.node], recording.header.start_time - job.start_time
        begins_s = max(offset_s, recorded_until_s[row])
        ends_s = max(offset_s + recording.status.elapsed_s, begins_s)
        covered_s[row] += np.diff(np.clip(edges_s, begins_s, ends_s))
        # Peaks add up only while an earlier recording still runs, not when one follows another.
        together = (edges_s[:-1] < recorded_until_s[row]) & (offset_s < recorded_until_s[row])
        for name, values in _binned(table, edges_s - offset_s):
            if recording.totals.cpu_s is None and name not in _NODE_WIDE:
                continue
            line = lines[name][row]
            larger = np.fmax(line, values)
            summed = np.where(np.isnan(line + values), larger, line + values)
            if name in _PEAKS or name in _NODE_WIDE:
                line[:] = np.where(together == (name in _PEAKS), summed, larger)
            else:
                line[:] = summed
        recorded_until_s[row] = ends_s
    covered_s[covered_s < _LEAST_COVER * edges_s[1]] = np.nan
    for name in _RATES:
        lines[name] /= covered_s
    return Series(edges_s, list(nodes), lines)


def _tables(
    recordings: list[Recording], table: str, columns: tuple[str, ...], width_s: float
) -> Iterator[tuple[Recording, Values]]:
    """Each one's samples. Of very many, SQLite merges those of each width, on several cores."""
    width_s = width_s if sum(r.samples for r in recordings) > _MOST_UNMERGED else 0
    times = [columns.index("t_s"), columns.index("dt_s")]

    def read(recording: Recording) -> tuple[Recording, Values]:
        rows = read_samples(recording, columns, table, width_s)
        found = np.array(rows, dtype=float).reshape(-1, len(columns))
        return recording, found[np.isfinite(found[:, times]).all(axis=1)]

    if not width_s:
        yield from map(read, recordings)
        return
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS)) as pool:
        for first in range(0, len(recordings), _READ_AHEAD):
            yield from pool.map(read, recordings[first : first + _READ_AHEAD])


def _binned(table: Values, edges_s: Values) -> Iterator[tuple[str, Values]]:
    if not len(table):
        return
    column = dict(zip(_COLUMNS, table.T, strict=True))
    t_s, dt_s = column["t_s"], column["dt_s"]
    outside = (edges_s[1:] <= t_s[0] - dt_s[0]) | (edges_s[:-1] >= t_s[-1])
    for name, parts in _RATES.items():
        amounts = np.sum([column[part] for part in parts], axis=0)
        if not np.isnan(amounts).all():
            yield name, np.where(outside, np.nan, _spread(t_s, dt_s, amounts, edges_s))
    for name in _PEAKS:
        yield name, np.where(outside, np.nan, _peaks(t_s, column[name], edges_s))


def _spread(t_s: Values, dt_s: Values, amounts: Values, edges_s: Values) -> Values:
    """Each bin's part of amounts that are spread over their samples' spans."""
    times_s = np.concatenate([[t_s[0] - dt_s[0]], t_s])
    running: Values = np.interp(edges_s, times_s, np.concatenate([[0], np.nancumsum(amounts)]))
    return running[1:] - running[:-1]


def _peaks(t_s: Values, levels: Values, edges_s: Values) -> Values:
    """Each bin takes the samples that end in it, and the one that is under way at its own end."""
    first = np.searchsorted(t_s, edges_s[:-1], side="right").clip(max=len(t_s) - 1)
    last = np.searchsorted(t_s, edges_s[1:]).clip(max=len(t_s) - 1)
    peaks: Values = np.fmax(np.fmax.reduceat(levels, first), levels[last])
    return peaks
