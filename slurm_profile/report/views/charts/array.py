"""The charts of an array: a point for each task."""

import math

from slurm_profile.model.job import Job
from slurm_profile.report.views.charts.axes import linear_axis, time_unit
from slurm_profile.report.views.charts.parts import CROSSES, POINTS, Chart, Line
from slurm_profile.slurm import states
from slurm_profile.text.units import MIB, byte_unit, show_bytes, show_count, show_duration

_MOST_POINTS = 1000
_KINDS = ((True, "Completed", POINTS), (False, "Did not complete", CROSSES))


def array_charts(tasks: list[Job]) -> list[Chart]:
    charts = []
    for title, figure, show in (
        ("Time of each task", "elapsed_s", show_duration),
        ("Peak memory of each task", "mem_peak_bytes", show_bytes),
    ):
        known = [(task, value) for task in tasks if (value := getattr(task, figure)) is not None]
        if len(known) < 2:
            continue
        top = max(value for _, value in known)
        lines = []
        unit, name = time_unit(max(top, 2)) if figure == "elapsed_s" else byte_unit(max(top, MIB))
        size = math.ceil(len(known) / _MOST_POINTS)
        for place, (completed, label, kind) in enumerate(_KINDS):
            same = [pair for pair in known if (pair[0].state == states.COMPLETED) == completed]
            runs = (same[first : first + size] for first in range(0, len(same), size))
            if shown := [max(run, key=lambda pair: pair[1]) for run in runs]:
                x = [_index(task) for task, _ in shown]
                y = [value / unit for _, value in shown]
                notes = [f"{task.label}: {show(value)}" for task, value in shown]
                lines.append(Line(label, kind, x, y, place, notes=notes))
        last = max(_index(task) for task, _ in known)
        axes = linear_axis("Task", last, show_count, 1), linear_axis(name, top / unit)
        caption = f"The highest of every {size}." if size > 1 else ""
        charts.append(Chart(figure, title, *axes, lines, caption))
    return charts


def _index(task: Job) -> int:
    return int(task.label.partition("_")[2] or 0)
