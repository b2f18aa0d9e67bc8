"""The request for the next run."""

from slurm_profile.analysis import sizing
from slurm_profile.analysis.findings import Finding
from slurm_profile.analysis.workload import memory_need, shape_need, time_need
from slurm_profile.model.job import Job
from slurm_profile.slurm import states
from slurm_profile.text.units import slurm_memory, slurm_time

# A run that came this close to a limit gets more next time.
TIGHT_SHARE = 0.9

_ORDER = ("ntasks", "cpus-per-task", "gpus", "mem", "time")


def next_request(job: Job, findings: list[Finding]) -> list[str]:
    """sbatch options: the present request, changed only where there is a reason."""
    options = _present(job) if job.on_slurm else _measured(job)
    for finding in findings:
        options |= finding.options
    return [f"--{name}={options[name]}" for name in _ORDER if name in options]


def _present(job: Job) -> dict[str, str]:
    options = {}
    per_task = job.request.cpus_per_task
    # Slurm says 1 for a job that took whole nodes, and repeating that would confine its tasks.
    if per_task and per_task * (job.request.tasks or job.nodes or 1) == job.cpus:
        options["cpus-per-task"] = str(per_task)
    # Always per node: with `--mem-per-cpu`, giving up cores would give up memory too.
    if limit_bytes := job.node_limit_bytes:
        peak_bytes, neediest = memory_need(job)[:2]
        tight = peak_bytes > TIGHT_SHARE * limit_bytes and not neediest.mem_is_slurms
        options["mem"] = slurm_memory(
            sizing.with_memory_headroom(peak_bytes, job) if tight else limit_bytes
        )
    if limit_s := job.time_limit_s:
        need_s = time_need(job).amount
        tight = need_s > TIGHT_SHARE * limit_s
        options["time"] = slurm_time(sizing.with_time_headroom(need_s) if tight else limit_s)
    return options


def _measured(job: Job) -> dict[str, str]:
    """Off a cluster nothing was requested, so say what to ask for on one."""
    if job.state != states.COMPLETED or job.unmeasured or not job.recordings:
        return {}
    options = {"time": slurm_time(sizing.with_time_headroom(time_need(job).amount))}
    if job.gpus:
        options["gpus"] = str(job.gpus)
    if shape := shape_need(job):
        options["cpus-per-task"] = str(min(shape.cpus_per_task, job.cpus or shape.cpus_per_task))
    if peak_bytes := memory_need(job).amount:
        options["mem"] = slurm_memory(sizing.with_memory_headroom(peak_bytes, job))
    return options
