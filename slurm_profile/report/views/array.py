"""The one mail about all tasks of an array, and its page."""

from collections.abc import Callable
from dataclasses import replace

from slurm_profile.analysis.array import review, spread
from slurm_profile.analysis.cost import Cost, cost_of
from slurm_profile.model.arithmetic import sum_of_all
from slurm_profile.model.job import Job
from slurm_profile.query.activity import read_activity
from slurm_profile.report.render.charts.figure import COLOURS, Chart, new_axes, time_unit, to_png
from slurm_profile.report.render.job_mail import in_subject, job_title
from slurm_profile.report.render.mail import Email, Picture
from slurm_profile.report.render.templating import render
from slurm_profile.report.views import job as job_view
from slurm_profile.report.views.job import Table
from slurm_profile.report.views.overhead import overhead_of
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states
from slurm_profile.store.layout import safe_name
from slurm_profile.text.units import MIB, byte_unit, show_bytes, show_duration, show_percent
from slurm_profile.text.words import counted, listed, natural_order

_MOST_FAILURES, _MOST_PAGE_ROWS = 10, 1000
_FIGURES: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "Time": ("elapsed_s", show_duration),
    "CPU efficiency": ("cpu_efficiency", show_percent),
    "Peak memory": ("mem_peak_bytes", show_bytes),
    "GPU busy": ("gpu_utilization", show_percent),
}


def array_mail(
    label: str, name: str, tasks: list[Job], size: int | None, settings: Settings
) -> Email:
    """`size` is how many tasks the array has. Those that are not in `tasks` left no trace."""
    tasks = sorted(tasks, key=lambda task: natural_order(task.label))
    found = review(tasks, settings, read_activity)
    outcome = listed([f"{count:,} {state}" for state, count in found.states.items()])
    missing = max((size or 0) - len(tasks), 0)
    findings = [
        finding._replace(
            evidence=f"Seen in {counted(count, 'task')}, such as {task.label}. {finding.evidence}"
        )
        for finding, task, count in found.findings
    ]
    failed = [task for task in tasks if task.state != states.COMPLETED]
    headline = f"All {counted(len(tasks), 'task')} completed."
    if failed or missing:
        headline = (
            f"{len(tasks) - len(failed):,} of {counted(len(tasks) + missing, 'task')} completed."
        )
    verdict = f": {in_subject(findings[0].headline)}" if findings else ""
    charts = _charts(tasks)
    mail = Email(
        subject=f"{job_title(label, name, 'Array')} ended, {outcome}{verdict}",
        about=" · ".join([f"Array {label}", name, outcome]),
        headline=headline,
        notes=_notes(tasks, missing),
        findings=findings,
        request=found.request,
        tables=[
            _spreads(tasks),
            *([_listing("Tasks that did not complete", failed, _MOST_FAILURES)] if failed else []),
        ],
        closing=f"{_cost(tasks, settings)}For one task's curves: `profjob report {tasks[0].label}`",
    )
    every = _listing("Every task", tasks, _MOST_PAGE_ROWS)
    tables, overhead = [mail.tables[0], every], overhead_of(tasks)
    page = render("array.html", mail=mail, charts=charts, tables=tables, overhead=overhead)
    return replace(
        mail,
        pictures=[Picture(chart.title, to_png(chart)) for chart in charts],
        page=(f"profjob-{safe_name(label)}.html", page),
    )


def _notes(tasks: list[Job], missing: int) -> list[str]:
    notes = []
    if missing:
        notes.append(
            f"Nothing is known of {counted(missing, 'task')}, which may never have started."
        )
    if accounted := sum(not task.recordings for task in tasks):
        notes.append(
            f"profjob did not record {counted(accounted, 'task')}: Slurm's accounting stands in."
        )
    return notes


def _cost(tasks: list[Job], settings: Settings) -> str:
    costs = [cost_of(task, settings) for task in tasks]
    total = sum_of_all(cost.amount for cost in costs)
    alike = total is not None and len({cost.unit for cost in costs}) == 1
    return f"Together they cost {Cost(total, costs[0].unit)}. " if alike else ""


def _spreads(tasks: list[Job]) -> Table:
    rows = []
    for title, (figure, show) in _FIGURES.items():
        if found := spread([getattr(task, figure) for task in tasks]):
            rows.append([title, *map(show, found[1:]), f"{found.tasks:,}"])
        elif figure != "gpu_utilization" or tasks[0].gpus:
            rows.append([title, *[show(None)] * 3, "0"])
    return Table("The spread over its tasks", ["Figure", "Least", "Median", "Most", "Tasks"], rows)


def _listing(title: str, tasks: list[Job], most: int) -> Table:
    rows = [
        [
            task.label,
            task.state + (f" ({task.exit_code})" if task.exit_code else ""),
            show_duration(task.elapsed_s),
            show_percent(task.cpu_efficiency),
            job_view.show_peak(task),
        ]
        for task in tasks[:most]
    ]
    remark = f"The first {most:,} of {len(tasks):,}." if len(tasks) > most else ""
    return Table(title, ["Task", "State", "Time", "CPU", "Memory"], rows, remark)


def _charts(tasks: list[Job]) -> list[Chart]:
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
