"""The arithmetic of recordings that run side by side, or one after another."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from slurm_profile.model.recording import LEVELS, SCOPE_STEP, CommandUse, Demand, Recording, Usage

_T = TypeVar("_T")
_K = TypeVar("_K", bound=Hashable)

# A number of cores is enough if the work beyond it would lengthen the run by no more than this.
TOLERATED_SLOWDOWN = 0.05


def grouped(items: Iterable[_T], key: Callable[[_T], _K]) -> dict[_K, list[_T]]:
    groups: dict[_K, list[_T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def outermost(recordings: list[Recording]) -> list[Recording]:
    """Without those whose processes another recording holds too."""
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
    """Recordings that overlap have seen the same pauses."""
    paused = [r for r in recordings if r.status.suspended_s]
    batches = overlapping(paused, lambda r: (r.header.start_time, r.end_time))
    return sum(max(r.status.suspended_s for r in batch) for batch in batches)


def overlapping(items: Iterable[_T], span: Callable[[_T], tuple[float, float]]) -> list[list[_T]]:
    """The sets of items that overlap in time, in order. `span` gives an item's start and end."""
    batches: list[list[_T]] = []
    reached = -math.inf
    for item in sorted(items, key=lambda item: span(item)[0]):
        start, end = span(item)
        if start >= reached:
            batches.append([])
        batches[-1].append(item)
        reached = max(reached, end)
    return batches


def union_s(spans: Iterable[tuple[float, float]]) -> float:
    """The time that spans cover, each given by its start and length."""
    total_s, reached = 0.0, -math.inf
    for start, length_s in sorted(spans):
        total_s += max(length_s - max(reached - start, 0), 0)
        reached = max(reached, start + length_s)
    return total_s


def peak_together(
    recordings: list[Recording], level: Callable[[Recording], float | None]
) -> float | None:
    """The highest sum of `level` over recordings that ran at the same time."""
    known = [(r, value) for r in recordings if (value := level(r)) is not None]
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
    values: list[float | None] = []
    for index, name in enumerate(Usage._fields):
        column = [r.totals[index] for r in recordings]
        if name == "node_load":
            value = max((v for v in column if v is not None), default=None)
        elif name in LEVELS:
            value = peak_together(recordings, lambda r: r.totals[index])  # noqa: B023
        else:
            value = _sum_known(column)
            value = value and value * (once if name.startswith("node_") else 1)
        values.append(round(value) if value and any(type(v) is int for v in column) else value)
    return Usage._make(values)


def total_usage(nodes: list[Usage]) -> Usage:
    """The use of several nodes. Peaks add up too: each node has to hold its own."""
    return Usage._make(map(_sum_known, zip(*nodes, strict=True)))


def cores_needed(demand: list[Demand]) -> int | None:
    """The fewest cores on which this demand would have been met in about the same time."""
    elapsed_s = sum(level.seconds for level in demand)
    if not elapsed_s:
        return None
    cores = 1
    while cores < 1 << 16:
        delay_s = sum(d.seconds * (d.cores / cores - 1) for d in demand if d.cores > cores)
        if delay_s <= TOLERATED_SLOWDOWN * elapsed_s:
            break
        cores += 1
    return cores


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


def sum_of_all(values: Iterable[float | None]) -> float | None:
    """Unknown if there are none, or if any is."""
    found = list(values)
    return sum(filter(None, found), 0.0) if found and None not in found else None


def _sum_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
