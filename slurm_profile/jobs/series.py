"""A job's samples: as a table, and on a common time axis for charts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slurm_profile.jobs.combine import grouped
from slurm_profile.jobs.model import Job
from slurm_profile.store.format import GPU_FIGURES, GPU_LEVELS, SAMPLE_COLUMNS, Recording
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
_GPU_LINES = (
    "utilization",
    "own_utilization",
    "sm_activity",
    "mem_bytes",
    "own_mem_bytes",
    "power_w",
)
# A bin that a recording only grazes gives no true rate.
_LEAST_COVER = 0.25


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
        for uuid, (t_s, *rest) in _gpu_rows(recording, ("t_s", "dt_s", *GPU_FIGURES)):
            when = (header.start_time + (t_s or 0), offset_s + (t_s or 0))
            yield job.job, header.step, header.node, uuid, *when, *rest


def gpu_series_of(job: Job) -> Series:
    """As `series_of`, with a row for each GPU. Where recordings share one, their own parts add."""
    span_s = max(job.span_s, 1e-3)
    edges_s = np.linspace(0, span_s, MAX_BINS + 1)
    rows = {gpu.gpu.uuid: row for row, gpu in enumerate(job.gpu_uses)}
    lines = {name: np.full((len(rows), MAX_BINS), np.nan) for name in _GPU_LINES}
    for recording in job.recordings:
        samples = grouped(_gpu_rows(recording, ("t_s", "dt_s", *_GPU_LINES)), lambda row: row[0])
        own_edges_s = edges_s - (recording.header.start_time - job.start_time)
        for uuid in samples.keys() & rows.keys():
            t_s, dt_s, *columns = np.array([row for _, row in samples[uuid]], dtype=float).T
            for name, column in zip(_GPU_LINES, columns, strict=True):
                line, values = lines[name][rows[uuid]], _held(t_s, dt_s, column, own_edges_s, name)
                added = line + values if name.startswith("own_") else np.fmax(line, values)
                line[:] = np.where(np.isnan(added), np.fmax(line, values), added)
    lines["own_utilization"] = np.minimum(lines["own_utilization"], 1)
    return Series(edges_s, list(rows), lines)


def _gpu_rows(
    recording: Recording, columns: tuple[str, ...]
) -> Iterator[tuple[str, list[float | None]]]:
    uuids: dict[float | None, str] = {gpu.gpu: gpu.uuid for gpu in recording.gpus}
    rows = read_samples(recording, ("gpu", *columns), "gpu_samples") if uuids else []
    return ((uuids[number], rest) for number, *rest in rows if number in uuids)


def _held(t_s: Values, dt_s: Values, values: Values, edges_s: Values, name: str) -> Values:
    """Each bin's mean over time, or its peak, of a figure that holds for its sample's span."""
    overlap_s = np.minimum(t_s, edges_s[1:, None]) - np.maximum(t_s - dt_s, edges_s[:-1, None])
    weights = np.where(np.isnan(values) | ~(overlap_s > 0), 0, overlap_s)
    known_s = weights.sum(axis=1)
    if name in GPU_LEVELS:
        found = np.where(weights > 0, values, 0).max(axis=1)
    else:
        found = weights @ np.nan_to_num(values) / np.maximum(known_s, 1e-9)
    return np.where(known_s > (edges_s[1] - edges_s[0]) / 2, found, np.nan)


def series_of(job: Job) -> Series:
    """Holds one recording's samples at a time, so memory does not grow with their number."""
    span_s = max(job.span_s, 1e-3)
    bins = min(max(r.samples for r in job.recordings) * max(len(job.steps), 1), MAX_BINS)
    edges_s = np.linspace(0, span_s, max(bins, 1) + 1)
    nodes = {node.name: row for row, node in enumerate(job.node_uses)}
    shape = (len(nodes), len(edges_s) - 1)
    lines = {name: np.full(shape, np.nan) for name in (*_RATES, *_PEAKS)}
    covered_s = np.zeros(shape)
    recorded_until_s = np.full(len(nodes), -np.inf)
    for recording in job.recordings:
        row, offset_s = nodes[recording.header.node], recording.header.start_time - job.start_time
        begins_s = max(offset_s, recorded_until_s[row])
        ends_s = max(offset_s + recording.status.elapsed_s, begins_s)
        covered_s[row] += np.diff(np.clip(edges_s, begins_s, ends_s))
        # Peaks add up only while an earlier recording still runs, not when one follows another.
        together = (edges_s[:-1] < recorded_until_s[row]) & (offset_s < recorded_until_s[row])
        for name, values in _binned(recording, edges_s - offset_s):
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


def _binned(recording: Recording, edges_s: Values) -> Iterator[tuple[str, Values]]:
    """Amounts spread over the bins that their sample spans, and peaks held across them."""
    table = np.array(read_samples(recording, _COLUMNS), dtype=float).reshape(-1, len(_COLUMNS))
    table = table[np.isfinite(table[:, :2]).all(axis=1)]
    if not len(table):
        return
    column = dict(zip(_COLUMNS, table.T, strict=True))
    times_s = np.concatenate([[column["t_s"][0] - column["dt_s"][0]], column["t_s"]])
    outside = (edges_s[1:] <= times_s[0]) | (edges_s[:-1] >= times_s[-1])
    for name, parts in _RATES.items():
        amounts = np.sum([column[part] for part in parts], axis=0)
        if not np.isnan(amounts).all():
            running = np.concatenate([[0], np.nancumsum(amounts)])
            yield name, np.where(outside, np.nan, np.diff(np.interp(edges_s, times_s, running)))
    # Each bin takes the samples that end in it, and the one that is under way at its own end.
    first = np.searchsorted(column["t_s"], edges_s[:-1], side="right").clip(max=len(table) - 1)
    last = np.searchsorted(column["t_s"], edges_s[1:]).clip(max=len(table) - 1)
    for name in _PEAKS:
        peaks = np.fmax(np.fmax.reduceat(column[name], first), column[name][last])
        yield name, np.where(outside, np.nan, peaks)
