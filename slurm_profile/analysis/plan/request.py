"""The planner's wishes as sbatch options, in the form in which the job made its request."""

from typing import NamedTuple

from slurm_profile.analysis.plan import form
from slurm_profile.analysis.plan.planner import Wishes
from slurm_profile.model.job import Job
from slurm_profile.text.units import parse_count


class NextRequest(NamedTuple):
    """sbatch options to set, those to remove, and those to remove if the script has them."""

    options: list[str]
    removed: list[str]
    rivals: list[str]


def in_its_form(job: Job, wishes: Wishes) -> NextRequest:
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


def _with_written_layout(job: Job, written: form.Options) -> Job:
    per_node = parse_count(written.get("ntasks-per-node")) or 1
    tasks = parse_count(written.get("ntasks")) or per_node * (job.nodes or 1)
    return job._replace(request=job.request._replace(tasks=tasks))


def script_lines(job: Job, wishes: Wishes, written: form.Options) -> list[form.Line]:
    """The lines to change in a script that has the options `written`.

    Where the script's form differs from the recorded one, the script's is used.
    """
    asked = form.recorded_form(job) if job.on_slurm else {}
    if not form.has_known_layout(job):
        job = _with_written_layout(job, written)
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
