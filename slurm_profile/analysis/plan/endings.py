"""How a run ended, as far as its totals tell: out of memory, out of time, or idle."""

import re
import signal

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job
from slurm_profile.model.wall import FROZEN
from slurm_profile.query.jobs.merge.combine import time_at
from slurm_profile.slurm import states
from slurm_profile.text.units import KIB

# A process that only polls, or writes a line of log now and then, stays under these.
IDLE_CORES = 0.01
# Each waiting process on a node adds its polling. Beyond this many, the sum could hide real work.
_MOST_POLLERS = 10
IDLE_BYTES_PER_S = 20 * KIB
_IDLE_GPU_SHARE = 0.01
_HUNG_SHARE = 0.3
# A session that keeps this share of its cores busy until its limit was cut off in its work.
_WORKING_SHARE = 0.8

# A job killed with its memory this full was killed for it, even if nothing says so.
# Without cgroups, Slurm cancels a job that it finds over its limit.
_FULL_MEMORY_SHARES = {
    states.FAILED: 0.9,
    states.CUT_SHORT: 0.9,
    states.COMPLETED: 0.9,
    states.CANCELLED: 1.0,
}

# `--signal` asks for a warning before the limit, and Slurm may send it a minute earlier still.
# Little else sends the first two of these. The others count only close to the limit.
SIGNAL_EARLY_S = 60
# The controller looks at limits this often, and sends a signal that is due before its next look.
_SIGNAL_ROUND_S = 30
_WARNING_CODES = {128 + signal.SIGUSR1, 128 + signal.SIGUSR2}
_STOPPING_CODES = {128 + each for each in (signal.SIGINT, signal.SIGTERM, signal.SIGXCPU)}
_WARNING_S = 660
_WARNING_SHARE = 0.25
_STOPPING_S = 180
_STOPPING_SHARE = 0.1

# The names that Open OnDemand, salloc and editors give to interactive sessions.
_SESSION_NAME = re.compile(
    r"(?i)^(ood |ondemand/|sys/dashboard)|^(interactive|tunnel|jupyter\W?(lab|notebook)?"
    r"|(vs)?code\W?(server)?|rstudio\W?(server)?|spawner-jupyterhub)$"
)
# These only submit other jobs and wait for them, so they are at work while they look idle.
_ENGINES = re.compile(r"(?i)snakemake|nextflow|nf-core|cromwell|toil|cylc")


def ran_out_of_memory(job: Job) -> bool:
    if job.state == states.OUT_OF_MEMORY or job.usage.oom_kills:
        return True
    peak = job.node_peak_bytes
    limit = job.node_limit_bytes
    full = _FULL_MEMORY_SHARES.get(job.state)
    if job.mem_is_slurms or not (full and peak and limit):
        return False
    return peak >= full * limit and _had_a_kill(job)


def _had_a_kill(job: Job) -> bool:
    codes = [job.exit_code, *(step.exit_code for step in job.steps)]
    codes += [run.exit_code for each in job.recordings for run in each.command_runs]
    return job.cut_short or states.KILLED_EXIT_CODE in codes


def completed_its_work(job: Job) -> bool:
    return job.state == states.COMPLETED and not was_ended_by_warning(job)


def ran_out_of_time(job: Job) -> bool:
    return job.state == states.TIMEOUT or was_ended_by_warning(job)


def was_ended_by_warning(job: Job) -> bool:
    """Whether the signal that `--signal` sends before the time limit ended the job."""
    limit_s = job.time_limit_s
    if job.state not in (states.FAILED, states.COMPLETED, states.CANCELLED) or not limit_s:
        return False
    left_s = limit_s - job.allocated_s
    warning_s = job.request.warning_s
    if job.state != states.FAILED:  # A program that catches the signal may save its work, and exit.
        return bool(warning_s and left_s <= warning_s + _SIGNAL_ROUND_S)
    if warning_s and job.exit_code in _WARNING_CODES | _STOPPING_CODES:
        return left_s <= warning_s + SIGNAL_EARLY_S
    if job.exit_code in _WARNING_CODES:
        return left_s <= max(_WARNING_S, _WARNING_SHARE * limit_s)
    is_near = left_s <= min(max(_STOPPING_S, _STOPPING_SHARE * limit_s), limit_s / 2)
    return is_near and job.exit_code in _STOPPING_CODES


def waits_for_other_jobs(job: Job) -> bool:
    """Whether it runs a workflow's engine."""
    if job.stage:
        return False
    names = [job.name, job.program or "", job.main_command or ""]
    return any(map(_ENGINES.search, [*names, *(each.name for each in job.commands)]))


def is_session(job: Job) -> bool:
    """Whether it is an interactive session, which lasts until its limit unless it is ended."""
    if (job.cpu_efficiency or 0) >= _WORKING_SHARE:
        return False
    return job.has_interactive_step or bool(_SESSION_NAME.search(job.request.job_name or job.name))


def idle_cores_of_node(job: Job) -> float:
    """The most cores that the job keeps busy on one node while all of its processes wait."""
    processes = max(job.request.tasks or 1, job.usage.processes or 1) / (job.nodes or 1)
    return IDLE_CORES * min(max(processes, 1), _MOST_POLLERS)


def was_idle_throughout(job: Job) -> bool:
    """Whether the job's totals show next to no work, over all of its time."""
    if job.cpu_s is None or waits_for_other_jobs(job):
        return False
    moved_bytes = (job.read_bytes or 0) + (job.written_bytes or 0)
    gpu_share = job.gpu_utilization or job.gpu_peak_utilization or 0
    return (
        job.cpu_s < idle_cores_of_node(job) * (job.nodes or 1) * job.recorded_s
        and moved_bytes < IDLE_BYTES_PER_S * job.recorded_s
        and gpu_share < _IDLE_GPU_SHARE
    )


def may_have_hung(run: Job) -> bool:
    """Whether a run that did not complete was idle for long, so that its time is no measure.

    It reads no samples, since it is asked of every earlier run.
    """
    if run.state == states.COMPLETED or waits_for_other_jobs(run):
        return False
    if is_session(run) or was_idle_throughout(run):
        return True
    least_s = _HUNG_SHARE * run.recorded_s
    spans = [(stall.from_s, stall.to_s) for stall in run.stalls if stall.reason == FROZEN]
    if run.profile and run.profile.polling:
        spans.append(run.profile.polling)
    lacks_batch = run.wall is not None and run.wall.overdue_s > least_s
    if lacks_batch or any(end_s - start_s >= least_s for start_s, end_s in spans):
        return True
    if not run.recordings or (run.gpu_utilization or 0) > 1 - _HUNG_SHARE:
        return False
    for on_node in grouped(run.recordings, lambda r: r.header.node).values():
        demand = (level for recording in on_node for level in recording.demand)
        if time_at(demand, 0, 2 * idle_cores_of_node(run)) < least_s:
            return False
    return True
