"""Name the lines at which a job waited, stood still or gained its memory."""

import itertools
from collections.abc import Iterable, Sequence

from slurm_profile.analysis.evidence.places import python_place
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job
from slurm_profile.model.job_wall import Stall
from slurm_profile.model.stacks import StackGroup
from slurm_profile.model.wall import (
    FROZEN,
    FROZEN_SHARE,
    TIME_LIMIT,
    WALL_KINDS,
    MemoryLine,
    WallUse,
)
from slurm_profile.slurm import states
from slurm_profile.text.units import show_bytes
from slurm_profile.text.words import as_code, counted, listed, sentence

_MOST_GROUPS = 3
_MOST_RANGES = 4
# A shorter stall is worth showing only if the job never got past it.
_NOTABLE_STALL_S = 10
# A line has a leak if it has this share of what all lines gained late in the run.
_LEAK_SHARE = 0.4


def by_line(uses: Iterable[WallUse]) -> list[WallUse]:
    """One row for each line and kind, the largest first, with the call that had most of it."""
    placed = sorted((use for use in uses if use.file), key=lambda use: -use.seconds)
    lines = grouped(placed, lambda use: (use.kind, use.function, use.file, use.line))
    found = [same[0]._replace(seconds=sum(use.seconds for use in same)) for same in lines.values()]
    return sorted(found, key=lambda use: -use.seconds)


def call_place(use: WallUse) -> str:
    """``in `sleep`, at `__getitem__` (train.py, line 27)``."""
    place = python_place(use)
    return f"in {as_code(use.call)}, at {place}" if use.call else f"at {place}"


def main_place(uses: Iterable[WallUse]) -> str:
    """Words that name the line with most of this time, to follow a clause. Empty if none has."""
    rows = list(uses)
    lines = by_line(rows)
    if not lines or lines[0].seconds < sum(use.seconds for use in rows) / 3:
        return ""
    is_most = lines[0].seconds > sum(use.seconds for use in rows) / 2
    return f", {'mostly' if is_most else 'above all'} {call_place(lines[0])}"


def number_ranges(numbers: Sequence[int], most: int = _MOST_RANGES) -> str:
    """`0-6, 8`. Past `most` ranges, the rest is left out."""
    runs = itertools.groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    spans = [[number for _, number in run] for _, run in runs]
    texts = [f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans]
    return ", ".join(texts[:most]) + (", …" if texts[most:] else "")


def who_is(group: StackGroup) -> str:
    """A group as the subject of a sentence."""
    if len(group.ranks) == 1:
        return f"rank {group.ranks[0]}"
    if group.ranks:
        ranges = number_ranges(group.ranks)
        return f"{len(group.ranks):,} ranks ({ranges})"
    if len(group.pids) > 1:
        return f"{counted(len(group.pids), 'process', 'es')} of {as_code(group.program)}"
    return as_code(group.program)


def where_is(group: StackGroup) -> str:
    if (place := group.place) is None:
        return WALL_KINDS[group.kind]
    return call_place(WallUse("", 0, group.kind, None, None, None, *place, group.call))


def stall_sentence(stall: Stall | None, is_now: bool = False) -> str:
    """Where the leading processes were, the odd one first, and the workers that they waited for.

    Empty without Python's stacks.
    """
    groups = [*stall.leaders, *stall.awaited_workers] if stall else []
    if not any(group.frames for group in groups):
        return ""
    said = []
    for group in groups[:_MOST_GROUPS]:
        verbs = ("are", "were") if len(group.pids) > 1 else ("is", "was")
        who = who_is(group) if group.leading else counted(len(group.pids), "worker")
        said.append(f"{who} {verbs[0] if is_now else verbs[1]} {where_is(group)}")
    if others := sum(len(group.pids) for group in groups[_MOST_GROUPS:]):
        said.append(f"{others:,} more {'are' if is_now else 'were'} elsewhere")
    return sentence("; ".join(said))


def stall_during(job: Job, span_s: tuple[float, float]) -> Stall | None:
    """The stall that covers most of a stretch of time. A frozen one may lie within an idle one."""
    length_s = span_s[1] - span_s[0]
    least_s = FROZEN_SHARE * length_s
    frozen = [s for s in job.stalls if s.reason == FROZEN and s.overlap_s(span_s) > least_s]
    stall = max(frozen or job.stalls, key=lambda each: each.overlap_s(span_s), default=None)
    return stall if stall and stall.overlap_s(span_s) > length_s / 3 else None


def last_stall(job: Job) -> Stall | None:
    """The stall that the job ended in, else the moment before its time limit, else its last."""
    stalls = [stall for stall in job.stalls if stall.reason != TIME_LIMIT]
    is_unfinished = job.state != states.COMPLETED
    at_end = [stall for stall in stalls if stall.to_s > 0.85 * (job.span_s or 0)]
    if at_end and is_unfinished:
        return max(at_end, key=lambda stall: stall.from_s)
    notable = [s for s in job.stalls if s.reason == TIME_LIMIT or s.length_s >= _NOTABLE_STALL_S]
    return notable[-1] if notable else None


def peak_sentence(job: Job) -> str:
    """The lines that had gained most of the peak. Empty if they are unknown."""
    lines = job.memory_lines
    shown = [line for line in lines[:2] if line.mem_bytes >= lines[0].mem_bytes / 3]
    parts = [f"about {show_bytes(line.mem_bytes)} at {python_place(line)}" for line in shown]
    return f"Of its peak, it had gained {listed(parts)}." if parts else ""


def leaking_line(job: Job) -> MemoryLine | None:
    """The line that still gained the most in the second half of the run, if one stands out."""
    line = max(job.memory_lines, key=lambda each: each.late_bytes, default=None)
    late_bytes = sum(each.late_bytes for each in job.memory_lines)
    return line if line and line.late_bytes > _LEAK_SHARE * late_bytes else None
