"""The request for the next run."""

import math
from typing import NamedTuple

from slurm_profile.analysis.findings import Finding
from slurm_profile.analysis.plan import form, sizing
from slurm_profile.analysis.plan.workload import memory_need, shape_need, time_need
from slurm_profile.model.job import Job
from slurm_profile.slurm import states
from slurm_profile.text.units import slurm_memory, slurm_time

# A run that came this close to a limit gets more next time.
TIGHT_SHARE = 0.9


class Wishes(NamedTuple):
    """The next request, in the findings' own terms: what to change, and what to keep."""

    changes: dict[str, str]
    kept: dict[str, str]


class NextRequest(NamedTuple):
    """sbatch options to set, those to remove, and those to remove if the script has them."""

    options: list[str]
    removed: list[str]
    rivals: list[str]


def wishes_of(job: Job, findings: list[Finding]) -> Wishes:
    if job.state == states.PROBED:  # Its limits were those of a few minutes.
        return Wishes({}, {})
    wishes = _present(job) if job.on_slurm else Wishes(_measured(job), {})
    for finding in findings:
        wishes.changes.update(finding.options)
    return wishes


def in_its_form(job: Job, wishes: Wishes) -> NextRequest:
    """Turn wishes into sbatch options, in the form in which the job made its request."""
    if not job.on_slurm:
        names = [name for name in form.ORDER if name in wishes.changes]
        return NextRequest([f"--{name}={wishes.changes[name]}" for name in names], [], [])
    asked = form.recorded_form(job)
    lines = form.translated(job, *wishes, asked)
    unsure = [line.name for line in lines if line.value]
    if job.request.form is not None:
        unsure = [name for name in unsure if name == "mem" and name not in asked]
    return NextRequest(
        [f"--{line.name}={line.value}" for line in lines if line.value],
        [f"--{line.name}" for line in lines if line.value is None],
        [f"--{name}" for name in form.rivals(unsure) if job.gpus != 0 or "gpu" not in name],
    )


def script_lines(job: Job, wishes: Wishes, written: form.Options) -> list[form.Line]:
    """The lines to change in a script that has the options `written`.

    Where the script's form differs from the recorded one, the script's is used.
    """
    asked = form.recorded_form(job) if job.on_slurm else {}
    gives_gpus = {name for name in written if name != "gres" or "gpu" in written[name]}
    for group in (form.MEMORY, form.CPUS, form.GPUS, form.TASKS):
        if gives_gpus & set(group) or (
            group is form.TASKS and (job.request.tasks or 1) <= (job.nodes or 1)
        ):
            asked = {name: value for name, value in asked.items() if name not in group}
    lines = form.translated(job, wishes.changes, {}, asked | dict(written))
    if not job.on_slurm and "gpus" in wishes.changes and not gives_gpus & set(form.GPUS):
        lines.append(form.Line("gpus", wishes.changes["gpus"]))
    return lines


def _present(job: Job) -> Wishes:
    """The job's present request, raised where a run came close to a limit."""
    changes = {}
    kept = {}
    per_task = job.request.cpus_per_task
    # Slurm says 1 for a job that took whole nodes, and repeating that would confine its tasks.
    if per_task and form.asked_cpus(job) >= (job.cpus or math.inf):
        kept["cpus-per-task"] = str(per_task)
    if limit_bytes := job.node_limit_bytes:
        peak_bytes, neediest = memory_need(job)[:2]
        kept["mem"] = slurm_memory(limit_bytes)
        if peak_bytes > TIGHT_SHARE * limit_bytes and not neediest.mem_is_slurms:
            changes["mem"] = slurm_memory(sizing.with_memory_headroom(peak_bytes, job))
    if limit_s := job.time_limit_s:
        kept["time"] = slurm_time(limit_s)
        if (need_s := time_need(job).amount) > TIGHT_SHARE * limit_s:
            changes["time"] = slurm_time(sizing.with_time_headroom(need_s))
    return Wishes(changes, kept)


def _measured(job: Job) -> dict[str, str]:
    """The request that a run outside Slurm would need on a cluster, from what it used."""
    if job.state != states.COMPLETED or job.unmeasured or not job.recordings:
        return {}
    options = {"time": slurm_time(sizing.with_time_headroom(time_need(job).amount))}
    if job.gpus:
        options["gpus"] = str(job.gpus)
    if shape := shape_need(job):
        options["cpus-per-task"] = str(min(shape.cpus_per_task, job.cpus or shape.cpus_per_task))
    if (peak_bytes := memory_need(job).amount) and not job.mem_doubt:
        options["mem"] = slurm_memory(sizing.with_memory_headroom(peak_bytes, job))
    return options
