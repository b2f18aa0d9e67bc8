"""What ran when, behind a job's charts, and where on them each finding shows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slurm_profile.analysis.evidence.commands import Commands
from slurm_profile.analysis.findings import Finding
from slurm_profile.model.command_run import IDLE, SHORT
from slurm_profile.model.job import Job
from slurm_profile.report.views.charts.parts import FILLED, Chart
from slurm_profile.report.views.job.commands import KINDS, command_bars
from slurm_profile.report.views.job.phases import phase_bars
from slurm_profile.report.views.parts import Bar

_MOST_ROWS = 6
_MOST_BEHIND = 30
# The charts that show a finding best, by a part of its id. The CPU's shows the others.
_CHARTS = {
    "gpu_imbalance": ("gpu-map", "gpu"),
    "gpu_throttled": ("gpu-power", "gpu"),
    "gpu": ("gpu",),
    "data_loader_bound": ("gpu", "wall"),
    "slow_start": ("wall",),
    "slow_checkpoints": ("wall",),
    "gil_bound": ("cpu",),
    "remote_memory": ("numa_remote_share",),
    "memory": ("node-memory", "memory"),
    "swapping": ("memory",),
    "io_bound": ("read_bytes", "cpu"),
    "small_files": ("read_bytes", "cpu"),
    "home_io": ("read_bytes", "cpu"),
    "small_io": ("read_bytes", "cpu"),
    "idle_nodes": ("node-map", "node-cpu"),
    "imbalance": ("node-map", "node-cpu", "kinds", "cpu"),
    **dict.fromkeys(("_bound", "thread_wait", "library", "unvectorized"), ("kinds", "cpu")),
}
_AT_THE_PEAK = ("out_of_memory", "near_memory_limit")
_NOT_DRAWN = ("unused_time", "regression", "gpu_far", "redone_work")


class Strip(NamedTuple):
    """Bars in rows, with no overlap within a row. The bars `behind` are drawn in every chart."""

    title: str
    rows: list[list[Bar]]
    behind: list[Bar]


class Evidence(NamedTuple):
    """The chart that shows a finding, and the span of it that does, or None for the whole run."""

    chart: Chart
    span_s: tuple[float, float] | None


def strips_of(job: Job, commands: Commands) -> list[Strip]:
    slack_s = (job.span_s or 0) / 200
    strips = []
    for title, bars, idle_colour in (
        ("Commands", command_bars(commands), KINDS[IDLE][1]),
        ("Phases", phase_bars(job), None),
    ):
        rows: list[list[Bar]] = []
        for bar in sorted(bars):
            if row := next((row for row in rows if row[-1].end_s <= bar.start_s + slack_s), None):
                row.append(bar)
            else:
                rows.append([bar])
        if bars:
            strips.append(Strip(title, rows[:_MOST_ROWS], _behind(bars, slack_s, idle_colour)))
    return strips


def evidence_of(findings: Sequence[Finding], charts: Sequence[Chart]) -> dict[str, Evidence]:
    """Where on the charts each finding shows, by the finding's id."""
    by_id = {chart.id: chart for chart in charts}
    found = {}
    for finding in (each for each in findings if each.id not in _NOT_DRAWN):
        wanted = next((ids for part, ids in _CHARTS.items() if part in finding.id), ("cpu",))
        if chart := next((by_id[each] for each in wanted if each in by_id), None):
            at_peak = finding.id in _AT_THE_PEAK and "memory" in by_id
            span_s = _around_peak(by_id["memory"]) if at_peak else finding.span_s
            found[finding.id] = Evidence(chart, span_s)
    return found


def _around_peak(chart: Chart) -> tuple[float, float]:
    used = next(line for line in chart.lines if line.kind == FILLED)
    span_s = chart.x.high
    near = np.flatnonzero(np.asarray(used.y) >= 0.95 * np.nanmax(used.y))
    return max(used.x[near[0]] - span_s / 20, 0), min(used.x[near[-1] + 1] + span_s / 20, span_s)


def _behind(bars: list[Bar], slack_s: float, idle_colour: int | None) -> list[Bar]:
    """The bars to draw behind charts, cut so that none overlap.

    Where several ran at once, the time goes to the longest that was not idle.
    """
    named = [bar for bar in bars if bar.name != SHORT]
    kept: list[Bar] = []
    for bar in sorted(named, key=lambda bar: (bar.place == idle_colour, -_length_s(bar))):
        pieces = [bar]
        for other in kept:
            pieces = [part for piece in pieces for part in _outside(piece, other)]
        kept += [piece for piece in pieces if piece == bar or _length_s(piece) > slack_s]
    return sorted(sorted(kept, key=_length_s)[-_MOST_BEHIND:])


def _outside(bar: Bar, other: Bar) -> list[Bar]:
    """The parts of a bar before and after another."""
    if bar.end_s <= other.start_s or bar.start_s >= other.end_s:
        return [bar]
    parts = bar._replace(end_s=other.start_s), bar._replace(start_s=other.end_s)
    return [part for part in parts if _length_s(part) > 0]


def _length_s(bar: Bar) -> float:
    return bar.end_s - bar.start_s
