"""The first screen of a comparison's page."""

import re

from slurm_profile.analysis.compare.comparison import Comparison
from slurm_profile.analysis.compare.noise import WITHIN_NOISE
from slurm_profile.model.job import Job
from slurm_profile.report.views.comparison.summary import explanations, label
from slurm_profile.report.views.job.time_use import shown_kinds, split_of
from slurm_profile.report.views.parts import BAD, GOOD, MIXED, Answers, Verdict
from slurm_profile.text.units import show_percent
from slurm_profile.text.words import counted, either

_OUTCOMES = {GOOD: "Yes:", MIXED: "Partly:", BAD: "No:"}
_MOST_ANSWERS = 3
_MOST_GROUPS = 4

# A command of which a part was masked, cut or escaped, or that names a trial's own folder.
_NOT_AS_TYPED = re.compile(r"\*\*\*|…|\\x[0-9a-f]{2}|/\d+\.tree/")


def answers_of(comparison: Comparison, verdict: Verdict) -> Answers:
    groups = comparison.groups
    lead = comparison.fastest
    done = sum(len(group.runs) for group in groups)
    count = done + sum(len(group.left_out) for group in groups)
    if done == count:
        tone = GOOD
    elif done:
        tone = MIXED
    else:
        tone = BAD
    outcome = f"{_OUTCOMES[tone]} {done:,} of {counted(count, 'run')} gave a result."
    explained = explanations(comparison)
    time = [text for text in verdict.paragraphs if text in explained]
    well = [text for text in verdict.paragraphs if text not in time][:_MOST_ANSWERS]
    splits = [
        split._replace(sentence=f"The CPU time of {label(comparison, group)}:")
        for group in ((lead.best, lead.next_best) if lead else groups[:1])
        if group.runs and (split := split_of(group.typical, _kinds(comparison)))
    ]
    if not (time or splits):
        busy = [(g, g.median("core_efficiency")) for g in groups[:_MOST_GROUPS] if g.runs]
        time = [
            f"{label(comparison, group)} kept its cores busy {show_percent(share)} of the time."
            for group, share in busy
            if share is not None
        ] or ["That was not measured."]
    return Answers(tone, outcome, well, splits, time, *_change(comparison))


def _kinds(comparison: Comparison) -> list[str]:
    """The kinds of time to show for all groups, so that a kind has one colour in every bar."""
    profiles = [g.typical.profile for g in comparison.groups if g.runs and g.typical.profile]
    return shown_kinds(*profiles)


def _change(comparison: Comparison) -> tuple[str, list[str]]:
    leads = comparison.fastest, comparison.cheapest
    fastest, cheapest = (x.best if x and x.confidence != WITHIN_NOISE else None for x in leads)
    if comparison.crossover:
        return "Use a GPU only at the sizes at which it wins.", []
    if not (best := fastest or cheapest):
        if comparison.fastest is None:
            return "Run it with another setting, so that there is something to compare.", []
        unbeaten = [label(comparison, group) for group in comparison.unbeaten]
        if len(unbeaten) < len(comparison.rivals):
            return f"Use {either(unbeaten)}: nothing beats those.", []
        return "Nothing: no setting is clearly better. More runs may tell them apart.", []
    aim = "for the soonest result" if best is fastest else "to pay the least"
    text = f"Use {label(comparison, best)}"
    if fastest and cheapest and fastest is not cheapest:
        text += f" {aim}, or {label(comparison, cheapest)} to pay the least"
    elif not (fastest and cheapest):
        text += f" {aim}"
    return f"{text}.", _settings(comparison, best.typical)


def _settings(comparison: Comparison, run: Job) -> list[str]:
    """What sets that run apart, as lines of a job script: its request, or else its command."""
    keys = set(comparison.keys)
    request = run.request
    options: dict[str, object] = {"partition": run.partition} if "partition" in keys else {}
    if keys & {"nodes", "cpus", "gpus"} or options:
        options |= {"nodes": run.nodes, "ntasks": request.tasks}
        options |= {"cpus-per-task": request.cpus_per_task, "gpus": run.gpus}
    lines = []
    if run.on_slurm:
        lines += [f"#SBATCH --{name}={value}" for name, value in options.items() if value]
    commands = {group.typical.command for group in comparison.groups if group.runs}
    if len(commands) > 1 and run.command.isprintable() and not _NOT_AS_TYPED.search(run.command):
        lines.append(run.command)
    return lines
