"""A job's phases, as a table and as bars along its time."""

from typing import NamedTuple

from slurm_profile.model.job import Job, Step
from slurm_profile.model.recording import Phase
from slurm_profile.report.views.parts import Bar, Table
from slurm_profile.text.units import show_bytes, show_number, show_percent, show_period
from slurm_profile.text.words import shortened

NO_PHASE = "(no phase)"
_MOST_STEPS = 8
# Time outside any phase is listed only if it is more than this share of its step.
_LEAST_UNMARKED = 0.005
_MOST_BARS = 300


class StepPhases(NamedTuple):
    step: Step
    table: Table


def phases_of(job: Job) -> list[StepPhases]:
    """A table of phases for each of the longest steps that have any."""
    return [_of_step(step, bool(job.gpu_uses)) for step in _marked(job)]


def phase_bars(job: Job) -> list[Bar]:
    """A bar for each of the longest phases. A step's bars end where its stored marks do."""
    bars = []
    places: dict[str, int] = {}
    for step in _marked(job):
        offset_s = step.start_time - job.start_time
        marks = step.marks
        ends_s = [mark.t_s for mark in marks[1:]]
        has_all_marks = sum(phase.times for phase in step.phases if phase.name) <= len(marks)
        if has_all_marks:
            ends_s.append(step.elapsed_s)
        for (start_s, name), end_s in zip(marks, ends_s, strict=False):
            if name is not None:
                text = f"{name}: {show_period(max(end_s - start_s, 0))}"
                place = places.setdefault(name, len(places))
                bars.append(Bar(offset_s + start_s, offset_s + end_s, place, text, name))
    return sorted(bars, key=lambda bar: bar.start_s - bar.end_s)[:_MOST_BARS]


def _marked(job: Job) -> list[Step]:
    marked = [step for step in job.steps if step.phases and step.elapsed_s and not step.nested]
    longest = sorted(marked, key=lambda step: -step.elapsed_s)[:_MOST_STEPS]
    return sorted(longest, key=marked.index)


def _of_step(step: Step, with_gpus: bool) -> StepPhases:
    phases = [phase for phase in step.phases if phase.name is not None]
    phases += [
        p for p in step.phases if p.name is None and p.elapsed_s > _LEAST_UNMARKED * step.elapsed_s
    ]
    headings = ["Phase", "Time", "Share", "Busy cores", "Peak memory", "Read", "Written"]
    if with_gpus:
        headings += ["GPU busy", "GPU memory"]
    rows = [_row(phase, step.elapsed_s)[: len(headings)] for phase in phases]
    return StepPhases(
        step, Table(f"Step {step.step}: {shortened(step.command, 100)}", headings, rows)
    )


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
