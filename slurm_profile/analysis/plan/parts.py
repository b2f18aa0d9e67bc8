"""Whether a run did only a part of the work, so that nothing may be cut on its evidence."""

from collections.abc import Iterable, Sequence

from slurm_profile.analysis.plan import endings
from slurm_profile.analysis.plan.identity import are_one_workload
from slurm_profile.model.command_run import CommandRun, failed_commands
from slurm_profile.model.job import TABLE, Job
from slurm_profile.slurm import states
from slurm_profile.system.program_names import is_general, is_housekeeping
from slurm_profile.text.units import parse_count

# Why nothing is cut, as words to follow "since".
RUNNING = "it has not ended"
STOPPED = "it did not run to its end"
REQUEUED = "this is one of several attempts"
RESUMED = "it seems to have resumed an earlier run"
RESIZED = "its size changed while it ran"
PEERS_UNKNOWN = "its request must fit other jobs too"
PEERS_UNENDED = "tasks that were left out or have not run to their end may need more"

# A run that completes in less than this share of an unfinished run's time did not start anew.
_RESUMED_SHARE = 0.9
# A small command that fails sooner than this, in a script that goes on, was only a question.
_TOLERATED_S = 1
_CUT_OFF_SHARE = 0.1
# Fewer tasks than this are a whole array only if they are numbered in a row, from 0 or 1.
_FEW_TASKS = 5


def why_only_a_part(job: Job) -> str | None:
    """Why this run can't speak for all the work that its request is for. None if it can."""
    reasons = {
        RUNNING: job.running,
        PEERS_UNENDED: job.peers is not None and not job.peers_have_ended,
        REQUEUED: job.attempt or len(job.attempts) > 1,
        RESIZED: job.held_share,
        STOPPED: not ran_to_its_end(job),
        RESUMED: resumed_runs(job),
        PEERS_UNKNOWN: job.shares_request and job.peers is None,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def ran_to_its_end(job: Job) -> bool:
    """Whether the job completed, and none of its steps or commands failed or was killed."""
    if not endings.completed_its_work(job) or job.killed_steps or job.usage.oom_kills:
        return False
    if any(step.state != states.COMPLETED for step in job.steps):
        return False
    failed = failed_commands(run for each in job.recordings for run in each.command_runs)
    return all(map(_was_a_question, failed))


def _was_a_question(failed: CommandRun) -> bool:
    """Whether a failed command was no part of the work: a small tool, or a line of inline code."""
    is_small = is_housekeeping(failed.command.split()) or is_general(failed.program)
    return is_small and failed.elapsed_s < _TOLERATED_S and (failed.exit_code or 0) < 128


def have_all_ended(task_states: list[str]) -> bool:
    """Whether enough tasks have run to their end to say that none needs more than they did."""
    if states.PENDING in task_states or not states.ACTIVE.isdisjoint(task_states):
        return False
    return task_states.count(states.CANCELLED) <= _CUT_OFF_SHARE * len(task_states)


def is_part_of_array(labels: Iterable[str], tasks: Iterable[Job]) -> bool:
    """Whether the jobs with these labels are a few of an array's tasks, run again or as a test.

    `tasks` are some of those jobs.
    """
    if any(task.request.is_array_part for task in tasks):
        return True
    indices = {parse_count(label.partition("_")[2]) or 0 for label in labels if "_" in label}
    if not 0 < len(indices) < _FEW_TASKS:
        return False
    is_in_a_row = min(indices) <= 1 and max(indices) - min(indices) == len(indices) - 1
    return len(indices) == 1 or not is_in_a_row


def resumed_runs(job: Job, runs: Sequence[Job] | None = None) -> list[Job]:
    """The unfinished runs, among `runs` or the job's other runs, whose work it went on with.

    The same command on no more resources can't complete sooner than it had failed to before,
    unless it has picked up from a checkpoint.
    """
    runs = job.other_runs if runs is None else runs
    if job.state != states.COMPLETED or all(map(endings.completed_its_work, runs)):
        return []
    if job.shares_request:
        return []
    earlier = [
        run
        for run in runs
        if run.start_time + run.allocated_s <= job.start_time + 1 and _is_same_work(job, run)
    ]
    chain: list[Job] = []
    for run in sorted(earlier, key=lambda run: -run.start_time):
        if endings.completed_its_work(run) or endings.may_have_hung(run):
            break
        if chain and not endings.ran_out_of_time(run):
            break
        chain.append(run)
    if not chain or job.allocated_s >= _RESUMED_SHARE * chain[0].allocated_s:
        return []
    had_more = (job.cpus or 0) > (chain[0].cpus or 0) or (job.gpus or 0) > (chain[0].gpus or 0)
    return [] if had_more or job.partition != chain[0].partition else chain


def earlier_parts_s(job: Job, runs: Sequence[Job] | None = None) -> float:
    """The time that the job's earlier attempts, and the runs that it resumed, took."""
    attempts_s = sum(each.elapsed_s or 0 for each in job.attempts if each.attempt < job.attempt)
    return attempts_s + sum(run.allocated_s for run in resumed_runs(job, runs))


def _is_same_work(job: Job, run: Job) -> bool:
    if run.source == TABLE or run.label == job.label or run.state == states.PROBED or run.running:
        return False
    is_alike = (run.command, run.parameters) == (job.command, job.parameters)
    return is_alike and are_one_workload(job, run)
