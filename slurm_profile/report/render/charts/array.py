"""The charts of an array: a point for each task."""

from slurm_profile.model.job import Job
from slurm_profile.report.render.charts.figure import COLOURS, Chart, new_axes, time_unit
from slurm_profile.slurm import states
from slurm_profile.text.units import MIB, byte_unit


def array_charts(tasks: list[Job]) -> list[Chart]:
    charts = []
    for title, figure in (
        ("Time of each task", "elapsed_s"),
        ("Peak memory of each task", "mem_peak_bytes"),
    ):
        known = [(task, value) for task in tasks if (value := getattr(task, figure)) is not None]
        if len(known) < 2:
            continue
        top = max(value for _, value in known)
        unit, unit_name = time_unit(top) if figure == "elapsed_s" else byte_unit(max(top, MIB))
        axes = new_axes()
        for completed, marker, colour in ((True, "o", COLOURS[0]), (False, "x", COLOURS[1])):
            points = [
                (int(task.label.partition("_")[2] or 0), value / unit)
                for task, value in known
                if (task.state == states.COMPLETED) == completed
            ]
            if points:
                size = 5 if len(known) < 200 else 2
                axes.plot(*zip(*points, strict=True), marker, color=colour, markersize=size)
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        axes.set(ylim=(0, 1.15 * top / unit or 1), ylabel=unit_name)
        failures = any(task.state != states.COMPLETED for task, _ in known)
        axes.set_xlabel("Task" + " (× did not complete)" * failures)
        charts.append(Chart(title, axes))
    return charts
