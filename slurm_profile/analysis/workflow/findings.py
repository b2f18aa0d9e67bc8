"""What would shorten a workflow, or make it cheaper."""

import math
import statistics
from collections.abc import Callable, Iterator

from slurm_profile.analysis.evidence.commands import commands_of
from slurm_profile.analysis.findings import CRITICAL, INFO, WORKFLOW_IDS, Finding
from slurm_profile.analysis.plan.sizing import SERIAL_CORES
from slurm_profile.analysis.workflow.links import POLL_S
from slurm_profile.analysis.workflow.path import BETWEEN, Leg
from slurm_profile.analysis.workflow.review import Workflow
from slurm_profile.analysis.workflow.stages import Stage, busy_cores
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.command_run import COMPUTE, COPY, SHORT
from slurm_profile.model.row import JobRow
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states
from slurm_profile.slurm.script.engines import NEXTFLOW, SNAKEMAKE
from slurm_profile.text.durations import parse_slurm_time
from slurm_profile.text.units import (
    HOUR_S,
    parse_slurm_memory,
    show_bytes,
    show_duration,
    show_percent,
)
from slurm_profile.text.words import as_code, counted, listed

# Slurm takes some seconds to start and to end a job, and an engine more to see that it has. So a
# job that is shorter than this is tiny.
_TINY_S = 120
# A stage with this many tiny jobs should merge them, into jobs that take about `_MERGED_S`.
_MANY_JOBS = 10
_MERGED_S = 1200
# A part of the whole time is worth a finding if it is both this share of it and this long.
_LARGE_SHARE = 0.2
_LEAST_S = 5
_WIDE_CORES = 4


def workflow_findings(workflow: Workflow, settings: Settings) -> list[Finding]:
    """Run every check on a workflow. A finding's id is the name of its check."""
    return [
        finding._replace(id=name)
        for name in WORKFLOW_IDS
        if name not in settings.findings.off
        for finding in globals()[name](workflow)
    ]


def _ending(row: JobRow) -> str | None:
    return "a step ran out of memory" if row.state == states.COMPLETED else row.state


def failed_jobs(workflow: Workflow) -> Iterator[Finding]:
    if failed := [(stage, node.row) for stage in workflow.stages for node in stage.failed]:
        names = listed([f"{row.label} ({stage.name}, {_ending(row)})" for stage, row in failed], 3)
        yield Finding(
            f"{len(failed):,} of its {counted(len(workflow.nodes), 'job')} did not complete",
            f"{'Those are' if failed[1:] else 'That is'} {names}.",
            f"`profjob show {failed[0][1].label}` shows how it ended.",
            severity=CRITICAL,
        )


def tiny_jobs(workflow: Workflow) -> Iterator[Finding]:
    tiny = [s for s in workflow.stages if len(s.nodes) >= _MANY_JOBS and s.typical_s < _TINY_S]
    if stage := max(tiny, key=lambda each: len(each.nodes), default=None):
        count = min(math.ceil(_MERGED_S / max(stage.typical_s, 1)), len(stage.nodes) // 2, 500)
        wait_s = statistics.median(node.begun - node.ready for node in stage.nodes)
        fixes = {
            SNAKEMAKE: f"with `--groups {stage.name}=batch --group-components batch={count}`",
            NEXTFLOW: f"by giving the process its inputs through `.collate({count})`",
        }
        evidence = (
            f"The usual one ran for {show_duration(stage.typical_s)}, after "
            f"{show_duration(wait_s)} in the queue. Each has to be queued and started on its own."
        )
        if others := [as_code(each.name) for each in tiny if each is not stage]:
            evidence += f" The same goes for {listed(others)}."
        yield Finding(
            f"{as_code(stage.name)} is split into {len(stage.nodes):,} tiny jobs",
            evidence,
            f"Merge them, about {count:,} to a job, "
            f"{fixes.get(workflow.engine or '', 'with a loop in the script')}.",
        )
        return
    brief = [leg for leg in workflow.legs[1:] if leg.running_s < min(_TINY_S, _waited_s(leg))]
    if _is_large(waited_s := sum(map(_waited_s, brief)), workflow):
        names = listed([as_code(stage.name) for stage in _stages_of(brief, workflow)])
        fixes = {
            SNAKEMAKE: "Give such rules `localrule: True`, or the `group:` of the rule before.",
            NEXTFLOW: "Give such processes `executor 'local'`, or merge them with the one before.",
        }
        yield Finding(
            f"{counted(len(brief), 'tiny job')} on its critical path waited longer than "
            f"{'they' if brief[1:] else 'it'} ran",
            f"{names} ran for {show_duration(sum(leg.running_s for leg in brief))}, after "
            f"{show_duration(waited_s)} of waiting.",
            fixes.get(workflow.engine or "", "Merge each into the job before it.")
            + f" That saves up to {show_duration(waited_s)}.",
        )


def serial_stage(workflow: Workflow) -> Iterator[Finding]:
    wide = [s for s in workflow.stages if "cpus-per-task" in s.wishes.changes and s.cores > 1]
    wide = [s for s in wide if int(s.wishes.changes["cpus-per-task"]) < s.cores]
    wide += [
        stage
        for stage in workflow.stages
        if stage not in wide and stage.cores >= _WIDE_CORES
        if (stage.busy_cores or math.inf) <= SERIAL_CORES[1] and not stage.nodes[0].row.gpus
    ]
    if stage := max(wide, key=_idle_hours, default=None):
        busy = stage.busy_cores or 0
        asks = ["--ntasks=1 --cpus-per-task=1"]
        if "cpus-per-task" in stage.wishes.changes:
            asks = [option for option in stage.options if "task" in option or "nodes" in option]
        evidence = f"Its busiest job kept {counted(round(busy, 1), 'core')} busy on average."
        evidence += _queue_remark([stage], workflow)
        if others := [as_code(each.name) for each in wide if each is not stage]:
            evidence += f" Cores sat idle in {listed(others)} too."
        yield Finding(
            f"{as_code(stage.name)} used {max(round(busy), 1):,} of its {stage.cores:,} cores",
            evidence,
            f"Move it to a smaller allocation, which starts sooner: `{' '.join(asks)}`.",
            core_hours=sum(map(_idle_hours, wide)),
        )
        return
    parts = [
        ((job.cores - 1) * run.elapsed_s, run, job)
        for job in workflow.jobs.values()
        if job.cores and job.cores > 1 and not job.gpus
        for run in commands_of(job).runs
        if run.kind == COMPUTE and run.command != SHORT and not run.pipeline
        if SERIAL_CORES[0] <= run.cores <= SERIAL_CORES[1]
        if max(_LARGE_SHARE * job.recorded_s, _LEAST_S) <= run.elapsed_s < 0.9 * job.recorded_s
    ]
    if parts:
        idle_s, run, job = max(parts, key=lambda part: part[0])
        yield Finding(
            f"{as_code(run.command)} used 1 of {job.cores:,} cores for "
            f"{show_duration(run.elapsed_s)}",
            f"That was {show_percent(run.elapsed_s / job.recorded_s)} of job {job.label}.",
            "Move it to a job of its own with `--cpus-per-task=1`, and let the rest depend on "
            "that. If its result is the same each time, run it only once.",
            core_hours=idle_s / HOUR_S,
        )


def straggler(workflow: Workflow) -> Iterator[Finding]:
    legs = {leg.node.row.label: leg for leg in workflow.legs}
    late = []
    for stage in workflow.stages:
        if len(stage.nodes) <= 2:
            continue
        typical_s = stage.typical_s
        rest_ended = max(node.ended for node in stage.nodes if node.held_s <= 2 * typical_s)
        for node in stage.nodes:
            leg = legs.get(node.row.label)
            if leg and leg.running_s > 2 * typical_s:
                late.append((min(leg.running_s - typical_s, node.ended - rest_ended), stage, leg))
    if not late:
        return
    more_s, stage, leg = max(late, key=lambda each: each[0])
    if _is_large(more_s, workflow):
        yield Finding(
            f"one slow job of {as_code(stage.name)} held the rest up",
            f"Job {leg.node.row.label} took {show_duration(leg.running_s)}, against "
            f"{show_duration(stage.typical_s)} for the usual one.",
            "If its input is larger, split that, or start it first. "
            f"That saves up to {show_duration(more_s)}.",
        )


def slow_polling(workflow: Workflow) -> Iterator[Finding]:
    between_s = workflow.split_s[BETWEEN]
    fixes = {
        SNAKEMAKE: "Snakemake asks Slurm only now and then, at first after 40 s. Lower "
        "`--slurm-init-seconds-before-status-checks`, or raise `--jobs` if it held jobs back.",
        NEXTFLOW: "See if Nextflow ran local tasks then. If not, lower `executor.pollInterval`, "
        "or raise `executor.queueSize`.",
    }
    if 2 * sum(leg.between_s for leg in workflow.legs if leg.between_s > POLL_S) > between_s:
        other = "Those pauses are too long for its polling of Slurm. See in its log whether {} "
        other += "ran local steps then, or was stopped. If it held jobs back, raise `{}`."
        fixes = {
            SNAKEMAKE: other.format("Snakemake", "--jobs"),
            NEXTFLOW: other.format("Nextflow", "executor.queueSize"),
        }
    if _is_large(between_s, workflow) and len(workflow.legs) > 1:
        yield Finding(
            f"{show_percent(between_s / workflow.elapsed_s)} of its time passed between jobs",
            f"For {show_duration(between_s)}, the next job was not yet submitted, or was held.",
            fixes.get(workflow.engine or "", "Submit all jobs at once, with `--dependency`."),
        )


def copying(workflow: Workflow) -> Iterator[Finding]:
    if _is_large(copy_s := workflow.split_s[COPY], workflow):
        jobs = (workflow.jobs.get(leg.node.row.label) for leg in workflow.legs)
        runs = [(r, job) for job in jobs if job for r in commands_of(job).runs if r.kind == COPY]
        run, job = max(runs, key=lambda pair: pair[0].elapsed_s)
        yield Finding(
            f"{show_percent(copy_s / workflow.elapsed_s)} of its time went on copying files",
            f"The longest was {as_code(run.command)} in job {job.label}, with "
            f"{show_duration(run.elapsed_s)}.",
            "Copy once, to a place that all jobs can read, or in a job of one core beside them.",
        )


def long_limits(workflow: Workflow) -> Iterator[Finding]:
    cuts = _cuts(workflow, "time", parse_slurm_time, "time_limit_s")
    if cuts:
        stage, old_s, _ = cuts[0]
        longest_s = max(node.held_s for node in stage.nodes)
        yield Finding(
            f"{counted(len(cuts), 'stage')} asked for far more time than needed",
            f"{as_code(stage.name)} took at most {show_duration(longest_s)}, of "
            f"{show_duration(old_s)}.{_queue_remark([cut[0] for cut in cuts], workflow)}",
            f"Shorten its limit to `--time={stage.wishes.changes['time']}`: Slurm fits short jobs "
            f"into gaps, so they start sooner.{_all_requests(workflow, cuts)}",
            severity=INFO,
        )


def unused_memory(workflow: Workflow) -> Iterator[Finding]:
    cuts = _cuts(workflow, "mem", parse_slurm_memory, "node_limit_bytes")
    if cuts:
        stage, old_bytes, _ = cuts[0]
        peak_bytes = max(job.node_peak_bytes or 0 for job in stage.judged)
        option = next(each for each in stage.options if each.startswith("--mem"))
        yield Finding(
            f"{counted(len(cuts), 'stage')} asked for far more memory than needed",
            f"{as_code(stage.name)} used at most {show_bytes(peak_bytes)}, of "
            f"{show_bytes(old_bytes)}.",
            f"Request `{option}`, so that more fit at once.{_all_requests(workflow, cuts)}",
            severity=INFO,
        )


def _cuts(
    workflow: Workflow, option: str, parse: Callable[[str], float | None], figure: str
) -> list[tuple[Stage, float, float]]:
    """The stages whose next request lowers `option`, with the old and the new amount."""
    cuts = []
    for stage in workflow.stages:
        if new := parse(stage.wishes.changes.get(option, "")):
            old = max(getattr(job, figure) or 0 for job in stage.judged)
            if new < old:
                cuts.append((stage, old, new))
    return sorted(cuts, key=lambda cut: -(cut[1] - cut[2]) * len(cut[0].nodes))


def _all_requests(workflow: Workflow, cuts: list[tuple[Stage, float, float]]) -> str:
    if workflow.engine:
        label = workflow.nodes[-1].row.label
        return f" `profjob workflow {label} --config {workflow.engine}` prints each request."
    return " The table has each stage's request." if len(cuts) > 1 else ""


def _queue_remark(stages: list[Stage], workflow: Workflow) -> str:
    labels = {node.row.label for stage in stages for node in stage.nodes}
    queued_s = sum(leg.queued_s for leg in workflow.legs if leg.node.row.label in labels)
    if queued_s < _LEAST_S:
        return ""
    who = "they" if len(stages) > 1 else "it"
    return f" On the critical path, {who} waited {show_duration(queued_s)} in the queue."


def _stages_of(legs: list[Leg], workflow: Workflow) -> list[Stage]:
    labels = grouped(legs, lambda leg: leg.node.row.label)
    return [s for s in workflow.stages if any(node.row.label in labels for node in s.nodes)]


def _idle_hours(stage: Stage) -> float:
    idle = (((n.row.charged_cores or 0) - max(busy_cores(n.row) or 0, 1), n) for n in stage.nodes)
    return sum(max(cores, 0) * node.held_s for cores, node in idle) / HOUR_S


def _waited_s(leg: Leg) -> float:
    return leg.queued_s + leg.between_s


def _is_large(time_s: float, workflow: Workflow) -> bool:
    return time_s >= max(_LARGE_SHARE * workflow.elapsed_s, _LEAST_S)
