"""The arithmetic of recordings that run side by side, or one after another."""

import bisect
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from slurm_profile.model.arithmetic import grouped, overlapping, union_s
from slurm_profile.model.metrics import JOB, MEAN, NODE, PEAK, SUM, Metric
from slurm_profile.model.recording import (
    SCOPE_STEP,
    SHARED_MEMORY,
    UNSHARED,
    CommandUse,
    Demand,
    Recording,
)
from slurm_profile.model.usage import UNLABELLED, LabelledUse, MetricTable, Usage
from slurm_profile.text.units import parse_count

# A number of cores is enough if the work beyond it would lengthen the run by no more than this.
TOLERATED_SLOWDOWN = 0.05
# Commands that used less than this may have come and gone between two samples.
_IDLE_CPU_S = 0.25
# A mean must be known for this share of the time.
_MOST_SHARE = 0.8


def outermost(recordings: list[Recording]) -> list[Recording]:
    """The recordings, without any whose processes another one holds too."""
    wrappers = {(r.header.node, r.header.pid) for r in recordings}
    steps = {(r.header.node, r.header.step) for r in recordings if r.header.scope == SCOPE_STEP}
    whole = {r.header.node for r in recordings if r.by_agent}
    return [
        r
        for r in recordings
        if (r.by_agent or r.header.node not in whole)
        and (r.header.node, r.header.within_pid) not in wrappers
        and (r.header.scope == SCOPE_STEP or (r.header.node, r.header.step) not in steps)
    ]


def covered_s(recordings: Iterable[Recording]) -> float:
    """The time during which at least one was recording, and the job was not suspended."""
    recordings = list(recordings)
    spans = ((r.header.start_time, r.status.elapsed_s + r.status.suspended_s) for r in recordings)
    return union_s(spans) - suspended_s(recordings)


def suspended_s(recordings: Iterable[Recording]) -> float:
    """How long the job was suspended. Recordings that overlap saw the same pauses."""
    paused = [r for r in recordings if r.status.suspended_s]
    batches = overlapping(paused, lambda r: (r.header.start_time, r.end_time))
    return sum(max(r.status.suspended_s for r in batch) for batch in batches)


def peak_together(
    recordings: list[Recording], level: Callable[[Recording], float | None]
) -> float | None:
    """The highest sum of `level` over recordings that ran at the same time."""
    known = [(r, value) for r in recordings if (value := level(r)) is not None]
    # A restarted agent's recording of a node begins where the last one ended.
    if all(r.by_agent for r in recordings) and len({r.header.node for r in recordings}) == 1:
        return max((value for _, value in known), default=None)
    events = [(r.header.start_time, 0, v) for r, v in known]
    events += [(r.end_time, 1, -v) for r, v in known]
    now = peak = 0.0
    for _, _, change in sorted(events):
        now += change
        peak = max(peak, now)
    return peak if known else None


def node_usage(recordings: list[Recording]) -> Usage:
    """The use of several recordings on one node."""
    if len(recordings) == 1:
        return recordings[0].totals
    # Recordings that overlap have each counted the node's own figures for that time.
    summed_s = sum(r.status.elapsed_s for r in recordings)
    once = covered_s(recordings) / summed_s if summed_s else 1
    values = {}
    for name, metric in UNLABELLED.metrics.items():
        counted = [r for r in recordings if _counts(r.totals, metric)]
        column = [getattr(r.totals, name) for r in counted]
        sizes = (getattr(r.totals, metric.weight) or 0 if metric.weight else 1 for r in counted)
        weights = [r.status.elapsed_s * size for r, size in zip(counted, sizes, strict=True)]
        value = combined(metric, metric.over_time, column, weights)
        if (metric.scope, metric.over_time, metric.over_nodes) == (JOB, MEAN, SUM):
            value = _mean_together(counted, name)
        elif value and (metric.scope, metric.over_time) == (JOB, PEAK):
            value = peak_together(counted, operator.attrgetter(f"totals.{name}"))
        elif value and (metric.scope, metric.over_time) == (NODE, SUM):
            value *= once
        values[name] = value
    if values["mem_bytes"] and any(r.named(SHARED_MEMORY) for r in recordings):
        batches = overlapping(recordings, lambda r: (r.header.start_time, r.end_time))
        values["mem_bytes"] = max(map(_peak_with_sharing, batches))
    return Usage._make(UNLABELLED.values(values))


def _peak_with_sharing(recordings: list[Recording]) -> float:
    """The most memory that overlapping recordings can have held, if each segment counts once."""
    segments: dict[str, int] = {}
    unshared: dict[str, float | None] = {}
    for recording in recordings:
        sizes = {
            key: parse_count(text) or 0 for key, text in recording.named(SHARED_MEMORY).items()
        }
        unshared[recording.path] = sizes.pop(UNSHARED, recording.totals.mem_bytes)
        for key, size_bytes in sizes.items():
            segments[key] = max(segments.get(key, 0), size_bytes)
    once_bytes = (peak_together(recordings, lambda r: unshared[r.path]) or 0) + sum(
        segments.values()
    )
    summed_bytes = peak_together(recordings, lambda r: r.totals.mem_bytes) or 0
    largest_bytes = max(r.totals.mem_bytes or 0 for r in recordings)
    return max(min(once_bytes, summed_bytes), largest_bytes)


def _mean_together(recordings: list[Recording], name: str) -> float | None:
    """The mean over time of a figure's sum over recordings, if it is known most of the time."""
    known = [r for r in recordings if getattr(r.totals, name) is not None]
    if not (time_s := covered_s(known)) or time_s < _MOST_SHARE * covered_s(recordings):
        return None
    return float(sum(getattr(r.totals, name) * r.status.elapsed_s for r in known) / time_s)


def total_usage(nodes: list[Usage]) -> Usage:
    """The use of several nodes. A figure that one of them lacks is unknown."""
    return nodes[0] if len(nodes) == 1 else Usage._make(_over_nodes(UNLABELLED, nodes))


def lacking(nodes: list[Usage], metric: Metric) -> list[int]:
    """The indices of the nodes that lack a figure which other nodes have."""
    found = [
        i for i, n in enumerate(nodes) if getattr(n, metric.name) is None and _counts(n, metric)
    ]
    return found if found and any(getattr(n, metric.name) is not None for n in nodes) else []


def combined(
    metric: Metric, how: str, values: list[float | None], weights: Sequence[float]
) -> float | None:
    """Several values of a metric as one: their `SUM`, `PEAK` or weighted `MEAN`.

    It is unknown if any of them is, unless the metric counts events and some were seen.
    """
    known = [value for value in values if value is not None]
    if not known or (len(known) < len(values) and not (metric.is_event and any(known))):
        return None
    if how == MEAN:
        return sum(map(operator.mul, known, weights)) / sum(weights) if any(weights) else known[0]
    return max(known) if how == PEAK else sum(known)


def labelled_use(table: MetricTable, seen: list[tuple[Recording, LabelledUse]]) -> LabelledUse:
    """The use of one card, rank or mount on one node, from all recordings that saw it."""
    uses = [use for _, use in seen]
    spans_s = [use.dt_s for use in uses]
    if len(uses) == 1 or not any(spans_s):
        return uses[0]
    time_s = union_s((r.header.start_time + use.t_s - use.dt_s, use.dt_s) for r, use in seen)
    values = {}
    for name, metric in table.metrics.items():
        value = combined(metric, metric.over_time, [getattr(use, name) for use in uses], spans_s)
        repeated = value and (metric.scope, metric.over_time) == (NODE, SUM)
        values[name] = (value or 0) * time_s / sum(spans_s) if repeated else value
    return uses[0]._make([*uses[0][:2], time_s, *table.values(values)])


def labelled_totals(table: MetricTable, label: str, recordings: list[Recording]) -> list[Any]:
    """A job's use, with a row for each value of the label."""
    seen = ((r, use) for r in recordings for use in r.labelled[label])
    on_nodes = grouped(seen, lambda pair: (pair[0].header.node, pair[1][0])).values()
    by_value = grouped((labelled_use(table, same) for same in on_nodes), lambda use: use[0])
    return [table.row(*same[0][:3], *_over_nodes(table, same)) for same in by_value.values()]


def _over_nodes(table: MetricTable, nodes: Sequence[Usage | LabelledUse]) -> list[Any]:
    values = {}
    for name, metric in table.metrics.items():
        counted = [node for node in nodes if _counts(node, metric)]
        weights = [getattr(node, metric.weight) or 0 if metric.weight else 1 for node in counted]
        column = [getattr(node, name) for node in counted]
        values[name] = combined(metric, metric.over_nodes, column, weights)
    return table.values(values)


def _counts(use: Usage | LabelledUse, metric: Metric) -> bool:
    """Whether a node or a recording counts towards a metric's total.

    One on which next to nothing ran had no process to measure, so its unknown value is no gap.
    """
    if metric.scope == NODE or metric.label or getattr(use, metric.name) is not None:
        return True
    return use.mem_bytes is not None or use.cpu_s is None or use.cpu_s > _IDLE_CPU_S


def cores_needed(demand: list[Demand]) -> int | None:
    """The fewest cores on which this demand would have been met in about the same time."""
    elapsed_s = sum(level.seconds for level in demand)
    if not elapsed_s:
        return None

    def is_enough(cores: int) -> bool:
        delay_s = sum(d.seconds * (d.cores / cores - 1) for d in demand if d.cores > cores)
        return delay_s <= TOLERATED_SLOWDOWN * elapsed_s

    most = min(math.ceil(max(level.cores for level in demand)), 1 << 16)
    return bisect.bisect_left(range(1, most), True, key=is_enough) + 1


def time_at(demand: Iterable[Demand], least: float, most: float = math.inf) -> float:
    """How long the demand was from `least` cores up to `most`."""
    return sum(level.seconds for level in demand if least <= level.cores <= most)


def busiest_commands(recordings: list[Recording]) -> list[CommandUse]:
    by_name = grouped((use for r in recordings for use in r.commands), lambda use: use.name)
    merged = [
        CommandUse(
            name,
            sum(use.cpu_s for use in uses),
            sum(use.processes for use in uses),
            max(use.threads for use in uses),
            max(use.mem_bytes or 0 for use in uses) or None,
        )
        for name, uses in by_name.items()
    ]
    return sorted(merged, key=lambda use: -use.cpu_s)
