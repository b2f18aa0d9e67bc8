"""A job's phases, as a table and as a strip along its time."""

import itertools
from typing import NamedTuple

from slurm_profile.model.job import Job, Step
from slurm_profile.model.recording import Phase
from slurm_profile.text.units import show_bytes, show_number, show_percent, show_period

NO_PHASE = "(no phase)"
_MOST_STEPS = 8
# Time outside any phase is listed only if it is more than this share of its step.
_LEAST_UNMARKED = 0.005
# Narrower than this, a piece of the strip could not be seen.
_LEAST_WIDTH = 0.002


class Piece(NamedTuple):
    """A phase on the strip, in shares of the step's time. `place` is its row in the table."""

    left: float
    width: float
    place: int
    name: str


class StepPhases(NamedTuple):
    step: Step
    headings: list[str]
    rows: list[list[str]]
    strip: list[Piece]


def phases_of(job: Job) -> list[StepPhases]:
    """Of the longest steps that have any."""
    marked = [step for step in job.steps if step.phases and step.elapsed_s and not step.nested]
    longest = sorted(marked, key=lambda step: -step.elapsed_s)[:_MOST_STEPS]
    return [_of_step(step, bool(job.gpu_uses)) for step in sorted(longest, key=marked.index)]


def _of_step(step: Step, with_gpus: bool) -> StepPhases:
    phases = [phase for phase in step.phases if phase.name is not None]
    phases += [
        p for p in step.phases if p.name is None and p.elapsed_s > _LEAST_UNMARKED * step.elapsed_s
    ]
    headings = ["Phase", "Time", "Share", "Busy cores", "Peak memory", "Read", "Written"]
    headings += ["GPU busy", "GPU memory"] * with_gpus
    rows = [_row(phase, step.elapsed_s)[: len(headings)] for phase in phases]
    return StepPhases(step, headings, rows, _strip(step, phases))


def _row(phase: Phase, elapsed_s: float) -> list[str]:
    cores = phase.cpu_s / phase.elapsed_s if phase.cpu_s is not None and phase.elapsed_s else None
    return [
        (phase.name or NO_PHASE) + (f" (×{phase.times:,})" if phase.times > 1 else ""),
        show_period(phase.elapsed_s),
        show_percent(phase.elapsed_s / elapsed_s),
        show_number(cores and round(cores, 2)),
        *map(show_bytes, (phase.mem_bytes, phase.read_bytes, phase.written_bytes)),
        show_percent(phase.gpu_utilization),
        show_bytes(phase.gpu_mem_bytes),
    ]


def _strip(step: Step, phases: list[Phase]) -> list[Piece]:
    """In order of time. If only the first marks were kept, each phase's total instead."""
    places = {phase.name: index for index, phase in enumerate(phases) if phase.name is not None}
    ends = [mark.t_s for mark in step.marks[1:]] + [step.elapsed_s]
    spans = [(m.t_s, end - m.t_s, m.phase) for m, end in zip(step.marks, ends, strict=False)]
    if sum(phase.times for phase in phases) > min(len(step.marks), 100):
        starts = itertools.accumulate((phase.elapsed_s for phase in phases), initial=0.0)
        spans = [(at, p.elapsed_s, p.name) for at, p in zip(starts, phases, strict=False)]
    return [
        Piece(start_s / step.elapsed_s, length_s / step.elapsed_s, places[name], name or "")
        for start_s, length_s, name in spans
        if name in places and length_s > _LEAST_WIDTH * step.elapsed_s
    ]
