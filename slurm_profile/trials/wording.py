"""A plan, its trials and a tuning's outcome, in words and as JSON."""

import shlex
import statistics
from collections import Counter
from typing import Any

from slurm_profile.analysis.compare.comparison import Comparison, shortest_run_s
from slurm_profile.analysis.compare.noise import CLEAR, confidence
from slurm_profile.analysis.cost import Cost
from slurm_profile.model.job import Job
from slurm_profile.report.views.parts import Columns, Table, table_of
from slurm_profile.slurm import states
from slurm_profile.system.secrets import Masked
from slurm_profile.text.amounts import scale_for
from slurm_profile.text.units import UNKNOWN, show_duration, show_percent, show_rate
from slurm_profile.text.words import counted, listed, printable
from slurm_profile.trials import isolation, launch
from slurm_profile.trials.job_script import has_directives
from slurm_profile.trials.journal import GOOD, PLANNED, Journal, Trial
from slurm_profile.trials.orders import delay_s, outputs_of, outputs_root, refusals_of
from slurm_profile.trials.plan import Plan, resources_of
from slurm_profile.trials.spec import RESOURCES, Spec, Values
from slurm_profile.trials.tune import Outcome

_MOST_ROWS = 30
_MOST_PAGE_ROWS = 500
_MOST_REFUSALS = 10
_MOST_VALUES = 10
_NOTABLE_DELAY_S = 0.2
_NOTABLE_DELAY_SHARE = 0.02


def setting(spec: Spec, values: Values) -> str:
    """The values that tell this trial from the others, in words."""
    names = spec.varied or [name for name in ("partition", "cpus") if name in values]
    shown = launch.without_secrets(spec, values)
    return printable(" ".join(f"{name}={shown[name]}" for name in names)) or "as given"


def _shown_command(spec: Spec, values: Values, command: list[str]) -> str:
    parameters = {name: value for name, value in values.items() if name not in RESOURCES}
    return Masked(command, parameters).command


def _has_secrets(spec: Spec, first: Values, name: str) -> bool:
    """Whether any of the values that the plan would list for this name is a secret."""
    choices = spec.axes[name][:_MOST_VALUES]
    return any(launch.without_secrets(spec, first | {name: v})[name] != v for v in choices)


def greatest_cost(plan: Plan) -> str:
    return listed([str(Cost(cost, unit)) for unit, cost in plan.costs.items() if cost is not None])


def plan_headline(plan: Plan) -> str:
    spec = plan.spec
    cost = greatest_cost(plan)
    jobs = ("up to " if spec.tune else "") + counted(spec.most_jobs, "run" if spec.local else "job")
    where = " on this computer, one at a time" if spec.local else ""
    most = (
        f"At most {cost}, if each runs to its time limit." if cost else "They have no time limit."
    )
    return printable(f"{spec.name}: {jobs}{where}. {most}")


def plan_lines(plan: Plan, store: str) -> list[str]:
    spec = plan.spec
    first = spec.first_values
    lines = [f"Command: {_shown_command(spec, first, spec.command)}"] if spec.recorded else []
    for name, values in spec.axes.items():
        if name not in RESOURCES and _has_secrets(spec, first, name):
            lines.append(f"{name}: {counted(len(values), 'secret value')}")
        elif name not in RESOURCES:
            line = f"{name}: {listed(values, _MOST_VALUES)}"
            if name == spec.weak:
                line += ", times the size"
            lines.append(line)
    if launch.runs_job_script(spec):
        lines.append("It runs once in each job, as under sbatch, and starts its own tasks.")
        if has_directives(launch.first_command(spec), spec.workdir):
            lines.append("Its #SBATCH lines are not used. The sweep's options make the request.")
    if spec.probe_s:
        lines.append(f"Each is a probe of {show_duration(spec.probe_s)}. Progress: {spec.signal}.")
    if spec.tune:
        lines.append(
            f"It tries {spec.trials:,} of {counted(spec.combinations, 'setting')} for the least "
            f"{spec.tune}, "
            f"then runs the winner and the starting point {spec.repeats} times each."
        )
    elif spec.repeats > 1:
        lines.append(f"Each setting runs {spec.repeats} times.")
    lines += isolation.folder_lines(spec, store)
    return [printable(line) for line in lines]


def plan_notes(plan: Plan) -> list[str]:
    refused = [line for line in plan.lines if line.refusal]
    notes = [
        f"Left out, {' '.join(f'{k}={v}' for k, v in line.values.items())}: {line.refusal}."
        for line in refused[:_MOST_ROWS]
    ]
    if len(refused) > len(notes):
        notes.append(f"And {len(refused) - len(notes):,} more.")
    return notes + isolation.risks(plan.spec)


def plan_table(plan: Plan) -> Table:
    spec = plan.spec
    unit = next(iter(plan.costs))
    lines = [line for line in plan.lines if not line.refusal]
    jobs = Counter(tuple(resources_of(point).items()) for point in spec.points)
    scale = scale_for(max((line.costs[unit] or 0 for line in lines), default=0), unit)
    rows = []
    for line in lines[:_MOST_ROWS]:
        row = list(line.values.values())
        if not spec.tune:
            row.append(f"{jobs[tuple(line.values.items())]:,}")
        limit_s = spec.time_s.get(line.values.get("partition", ""))
        row += [show_duration(limit_s) if limit_s else "none", scale.cell(line.costs[unit])]
        rows.append(row)
    titles = {"cpus": "CPUs a task", "gpus": "GPUs a node", "tasks": "Tasks a node"}
    headings = [titles.get(name, name.title()) for name in lines[0].values]
    if not spec.tune:
        headings.append("Jobs")
    headings += ["Time limit", f"Most a job ({scale.unit})"]
    more = f"And {len(lines) - len(rows):,} more." if len(lines) > len(rows) else ""
    return Table("Plan", headings, rows, more)


def plan_summary(plan: Plan) -> dict[str, Any]:
    spec = plan.spec
    unit = next(iter(plan.costs))
    return {
        "name": spec.name,
        "jobs": spec.most_jobs,
        "max_cost": plan.costs[unit],
        "cost_unit": unit,
        "workdir": spec.workdir,
        "risks": isolation.risks(spec),
        "trials": [_planned(spec, values, number) for number, values in enumerate(spec.points, 1)],
        "left_out": [{"values": n.values, "reason": n.refusal} for n in plan.lines if n.refusal],
    }


def _planned(spec: Spec, values: Values, number: int) -> dict[str, Any]:
    command = launch.workload(spec, launch.filled(spec, values, number))
    return {
        "values": launch.without_secrets(spec, values),
        "command": shlex.split(_shown_command(spec, values, command)),
        "sbatch": None if spec.local else Masked(launch.sbatch_options(spec, values)).command,
    }


def progress(journal: Journal) -> str:
    trials = journal.trials
    ended = sum(trial.ended for trial in trials)
    waiting = [trial for trial in trials if trial.state in (states.PENDING, PLANNED)]
    parts = [f"{ended:,} of {journal.spec.most_jobs:,} ended"]
    if running := len(trials) - ended - len(waiting):
        parts.append(f"{running:,} running")
    if waiting:
        reason = next((trial.reason for trial in waiting if trial.reason), None)
        parts.append(f"{len(waiting):,} waiting" + (f" ({printable(reason)})" if reason else ""))
    return ", ".join(parts)


def trial_line(journal: Journal, trial: Trial, event: str = "") -> str:
    """A line about one trial, with its state or the `event` in place of that."""
    line = f"[{trial.number}/{journal.spec.most_jobs}] {setting(journal.spec, trial.values)}: "
    if event:
        return f"{line}job {trial.job} {event}"
    line += f"job {trial.job} {trial.state}" if trial.job else trial.state
    if trial.reason:
        line += f" ({trial.reason})"
    if trial.job and trial.state not in (*GOOD, states.ENDED):
        line += f". Its output: {journal.path(trial, 'log')}"
    return printable(line)


def outputs_line(journal: Journal) -> str | None:
    """Where the trials' files are."""
    places = [place for trial in journal.trials if (place := outputs_of(journal, trial))]
    if not places or journal.spec.in_place:
        return None
    if len(places) == 1:
        return printable(f"The files that the trial wrote are in {places[0]}")
    return printable(f"The files that trial N wrote are in {outputs_root(journal)}/N.files")


def refusals(journal: Journal) -> list[str]:
    """What the trials were kept from doing, each thing once."""
    trials: dict[str, list[str]] = {}
    for trial in journal.trials:
        for message in refusals_of(journal, trial):
            trials.setdefault(message, []).append(str(trial.number))
    return [
        printable(f"In {'trial' if len(numbers) == 1 else 'trials'} {listed(numbers)}, {message}.")
        for message, numbers in list(trials.items())[:_MOST_REFUSALS]
    ]


def trials_table(journal: Journal, runs: dict[int, Job]) -> Table:
    times = {number: show_duration(run.elapsed_s) for number, run in runs.items()}
    rates = {number: show_rate(run.rate, run.unit) for number, run in runs.items() if run.rate}
    columns: Columns[Trial] = {
        "Trial": lambda trial: str(trial.number),
        "Setting": lambda trial: setting(journal.spec, trial.values),
        "Job": lambda trial: trial.job or "–",
        "State": lambda trial: trial.state,
        "Time": lambda trial: times.get(trial.number, UNKNOWN),
        "Rate": (lambda trial: rates.get(trial.number, UNKNOWN)) if rates else None,
    }
    return table_of(f"The trials of sweep {journal.id}", journal.trials[:_MOST_PAGE_ROWS], columns)


def failures(journal: Journal, runs: dict[int, Job]) -> list[str]:
    whys = {
        t.number: "not recorded" if t.state in GOOD else t.state
        for t in journal.trials
        if t.state not in GOOD or t.number not in runs
    }
    whys |= {
        n: "no progress" for n, r in runs.items() if r.state == states.PROBED and not r.projection
    }
    bad = [trial for trial in journal.trials if trial.number in whys]
    named = [f"{setting(journal.spec, t.values)} ({whys[t.number]})" for t in bad]
    found = [f"{counted(len(bad), 'trial')} gave no result: {listed(named)}."] if bad else []
    return found + refusals(journal) + delays(journal, runs)


def delays(journal: Journal, runs: dict[int, Job]) -> list[str]:
    """A note if confinement has changed a trial's time by enough to matter."""
    shares = {}
    for number, run in runs.items():
        seconds = delay_s(journal, journal.trials[number - 1])
        if run.recorded_s and seconds > max(
            _NOTABLE_DELAY_S, _NOTABLE_DELAY_SHARE * run.recorded_s
        ):
            shares[number] = min(seconds / run.recorded_s, 1)
    if not shares:
        return []
    worst = max(shares, key=lambda number: shares[number])
    return [
        f"Confinement slowed {counted(len(shares), 'trial')}, most of all trial {worst}, where it "
        f"took at least {show_percent(shares[worst])} of the time. It checks each file that is "
        "opened for writing, and copies a large input that is changed. "
        "--unconfined leaves that out."
    ]


def no_progress(journal: Journal) -> str:
    return (
        "A probe must get past start-up, and show three steps. Make it longer, or have the program "
        f"print more often.\nThe probes' output is in {journal.folder}"
    )


def trials_summary(journal: Journal) -> list[dict[str, Any]]:
    keys = ("number", "values", "job", "state", "reason")
    return [
        {key: getattr(trial, key) for key in keys}
        | {
            "values": launch.without_secrets(journal.spec, trial.values),
            "log": journal.path(trial, "log"),
            "folder": outputs_of(journal, trial),
            "refusals": refusals_of(journal, trial),
        }
        for trial in journal.trials
    ]


def tuning_verdict(spec: Spec, outcome: Outcome, comparison: Comparison) -> list[str]:
    """A tuning's verdict: a headline, and then its evidence."""
    start = setting(spec, outcome.start)
    if outcome.winner is None:
        return [f"No trial's {spec.tune} could be measured."]
    winner = setting(spec, outcome.winner)
    if outcome.winner == outcome.start:
        return [f"No setting that was tried beats the starting point, {start}."]
    if not (outcome.start_scores and outcome.winner_scores):
        which = "the starting point" if outcome.winner_scores else "it"
        return [
            f"{winner} was the best found, but no gain is claimed: no rerun of {which} completed."
        ]
    ratio = statistics.median(outcome.winner_scores) / statistics.median(outcome.start_scores)
    change = f"{show_percent(abs(1 - ratio))} {'less' if ratio < 1 else 'more'} {spec.tune}"
    per = " for the same work" if comparison.by_rate else ""
    reruns = (
        f"Both ran again in turns, {len(outcome.winner_scores)} and {len(outcome.start_scores)} "
        "times."
    )
    run_s = shortest_run_s(comparison.groups)
    if outcome.gain and confidence(outcome.start_scores, outcome.winner_scores, run_s) == CLEAR:
        return [
            f"{winner} takes {change}{per} than the starting point.",
            f"That was {start}. {reruns}",
        ]
    doubt = ", which is within the noise" if ratio < 1 else ""
    return [
        "No gain over the starting point was proved.",
        f"The best found was {winner}, against {start}. {reruns} It took {change}{per}{doubt}.",
    ]
