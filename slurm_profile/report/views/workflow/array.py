"""All tasks of an array, in words and tables."""

from collections.abc import Callable
from typing import NamedTuple

from slurm_profile.analysis import array
from slurm_profile.analysis.array import review, spread
from slurm_profile.analysis.cost import Cost, cost_of
from slurm_profile.analysis.evidence.failure import Failure, failure_of
from slurm_profile.analysis.findings import CRITICAL, Finding
from slurm_profile.analysis.plan.parts import PEERS_UNENDED
from slurm_profile.model.arithmetic import grouped, sum_of_all
from slurm_profile.model.job import Job
from slurm_profile.query.jobs.activity import read_activity
from slurm_profile.query.jobs.unstarted import unstarted_tasks
from slurm_profile.report.views.job.cause import words_for
from slurm_profile.report.views.job.ending import show_peak
from slurm_profile.report.views.job.failure import cause_clause, failure_sentences, tail_command
from slurm_profile.report.views.parts import (
    BAD,
    GOOD,
    OPEN,
    Answers,
    Columns,
    Table,
    Verdict,
    job_title,
    named,
    request_remark,
    table_of,
)
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states
from slurm_profile.text.units import show_bytes, show_duration, show_percent
from slurm_profile.text.words import counted, listed

_MOST_FAILURES = 10
_MOST_CAUSES = 3
_MOST_PAGE_ROWS = 1000
_ENOUGH = "Enough for the task that needed the most."
_UNCUT = f"Nothing is cut, since {PEERS_UNENDED}."
_FIGURES: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "Time": ("elapsed_s", show_duration),
    "CPU efficiency": ("core_efficiency", show_percent),
    "Peak memory": ("mem_peak_bytes", show_bytes),
    "GPU busy": ("gpu_utilization", show_percent),
}


class ArrayView(NamedTuple):
    """An array as a whole. Its mail lists the `failed` tasks, and its page `every` one."""

    subject: str
    verdict: Verdict
    spreads: Table
    failed: Table
    every: Table
    cost: str
    answers: Answers

    @property
    def main_tables(self) -> list[Table]:
        """The spreads, and the failed tasks if there are any."""
        return [self.spreads, self.failed] if self.failed.rows else [self.spreads]


def array_view(
    label: str, name: str, tasks: list[Job], size: int | None, settings: Settings
) -> ArrayView:
    """Put an array into words and tables.

    `size` is how many tasks it has. If that is None, Slurm is asked for those that have not
    started.
    """
    unstarted = {} if size else unstarted_tasks(tasks)
    missing = max((size or 0) - len(tasks), len(unstarted))
    may_cut = array.have_all_ended(tasks, unstarted, missing - len(unstarted))
    found = review(tasks, settings, read_activity, may_cut)
    counts = array.count_states(tasks, unstarted)
    outcome = listed([f"{count:,} {state}" for state, count in counts.items()])
    findings = [
        finding._replace(
            evidence=f"Seen in {counted(count, 'task')}, such as {task.label}. {finding.evidence}"
        )
        for finding, task, count in found.findings
    ]
    failed = array.failed(tasks)
    done = counts.get(states.COMPLETED, 0) - sum(t.state == states.COMPLETED for t in failed)
    headline = f"All {counted(len(tasks), 'task')} completed."
    if done < len(tasks) + missing:
        state, _ = array.state_of(tasks, unstarted)
        so_far = " so far" if state == states.RUNNING else ""
        headline = f"{done:,} of {counted(len(tasks) + missing, 'task')} completed{so_far}."
    remark = request_remark(found.request.removed, found.request.rivals)
    verdict = Verdict(
        headline,
        " · ".join([f"Array {label}", name, outcome]),
        _paragraphs(tasks, array.to_run_again(tasks, unstarted), findings, settings),
        notes=_notes(tasks, missing - len(unstarted)),
        findings=findings,
        request=found.request.options,
        request_remark=f"{_ENOUGH if may_cut else _UNCUT} {remark}".rstrip(),
    )
    clause = findings[0].summary if findings else None
    if (failure := _first_failure(tasks)) and not _is_explained(verdict):
        clause = cause_clause(failure[0], settings.failures) or clause
    first = f": {clause.replace('`', '')}" if clause else ""
    cost = _cost(tasks, settings)
    return ArrayView(
        f"{job_title(label, name, 'Array')} ended, {outcome}{first}",
        verdict,
        _spreads(tasks),
        _listing("Tasks that did not complete", failed, _MOST_FAILURES),
        _listing("Every task", tasks, _MOST_PAGE_ROWS),
        cost,
        _answers(tasks, verdict, len(tasks) + missing - done, cost, settings),
    )


def _answers(
    tasks: list[Job], verdict: Verdict, unfinished: int, cost: str, settings: Settings
) -> Answers:
    tone = GOOD
    outcome = "Yes. Every task completed."
    if array.failed(tasks):
        tone = BAD
        outcome = f"No: {counted(len(array.failed(tasks)), 'task')} did not complete."
    elif unfinished:
        tone = OPEN
        outcome = f"{counted(unfinished, 'task')} did not complete so far."
    time = [cost.rstrip()] if cost else []
    if took := spread([task.elapsed_s for task in tasks]):
        least, usual, most = map(show_duration, took[1:])
        time.insert(0, f"The usual task took {usual}, the quickest {least} and the slowest {most}.")
    change = verdict.findings[0].fix if verdict.findings else "Nothing was found."
    lines = verdict.request_lines
    remark = verdict.request_remark if verdict.request else ""
    if (first := _first_failure(tasks)) and not _is_explained(verdict):
        change = (
            f"Mend the failure first. The end of the output of {first[0].label} should say why."
        )
        if cause := first[0].failure_cause:
            change = words_for(cause, settings.failures).fix
        lines = tail_command(first[1])
        remark = ""
    return Answers(tone, outcome, verdict.paragraphs, [], time, change, lines, remark)


def _is_explained(verdict: Verdict) -> bool:
    return any(finding.severity == CRITICAL for finding in verdict.findings)


def _first_failure(tasks: list[Job]) -> tuple[Job, Failure] | None:
    """The first task that failed for the commonest cause, or else the first that failed."""
    failed = [task for task in tasks if task.state == states.FAILED]
    for task in [*(same[0] for same in _by_cause(failed)), *failed]:
        if failure := failure_of(task):
            return task, failure
    return None


def _by_cause(tasks: list[Job]) -> list[list[Job]]:
    """The tasks that failed for each known cause, the commonest first."""
    known = grouped((task for task in tasks if task.failure_cause), lambda task: task.failure_cause)
    return sorted(known.values(), key=len, reverse=True)


def _paragraphs(
    tasks: list[Job], indices: str, findings: list[Finding], settings: Settings
) -> list[str]:
    said = []
    first = _first_failure(tasks)
    if first and (sentences := failure_sentences(*first, findings, settings.failures)):
        said.append(" ".join([f"Task {first[0].label}:", *sentences]))
    causes = _by_cause(tasks)
    if sum(map(len, causes)) > 1:
        for same in causes[:_MOST_CAUSES]:
            labels = listed([task.label for task in same], _MOST_CAUSES)
            clause = cause_clause(same[0], settings.failures)
            said.append(f"In {counted(len(same), 'task')} ({labels}), {clause}.")
    if indices:
        said.append(f"To run those that did not complete again: `sbatch --array={indices} SCRIPT`")
    if slow := array.stragglers(tasks):
        names = listed([f"{task.label} ({show_duration(task.elapsed_s)})" for task in slow])
        usual = spread([task.elapsed_s for task in tasks if task.state == states.COMPLETED])
        text = f"{'Stragglers' if slow[1:] else 'A straggler'}: {names}, against "
        said.append(f"{text}{show_duration(usual and usual.median)} for the usual task.")
    return said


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
    columns: Columns[Job] = {
        "Task": lambda task: named("job", task.label),
        "State": lambda task: task.state + (f" ({task.exit_code})" if task.exit_code else ""),
        "Time": lambda task: show_duration(task.elapsed_s),
        "CPU": lambda task: show_percent(task.core_efficiency),
        "Memory": show_peak,
    }
    remark = f"The first {most:,} of {len(tasks):,}." if len(tasks) > most else ""
    return table_of(title, tasks[:most], columns, remark)
