"""Where a job went wrong: in which command, and which files hold its last output."""

from collections.abc import Sequence
from typing import NamedTuple

from slurm_profile.model.command_run import (
    SHORT,
    CommandRun,
    failed_commands,
    last_commands,
    output_files,
)
from slurm_profile.model.job import Job, Step
from slurm_profile.model.recording import Recording
from slurm_profile.slurm import states
from slurm_profile.system.program_names import SHELLS, SLEEPERS

# A shell's own exit codes, for a command that it could not start.
NOT_STARTED = {126: "could not be run", 127: "was not found"}
# Slurm ends a job that it could not start as if by the signal 53.
NOT_LAUNCHED = 128 + 53


class Failure(NamedTuple):
    """Where a job failed, and the `files` that hold its last output.

    `command` is the command that failed, which is a guess unless `is_sure`. If none can be named,
    `after` is the last command that ran before the failure.
    """

    command: str | None
    is_sure: bool
    after: str | None
    files: list[str]


def failure_of(job: Job) -> Failure | None:
    """Find the command in which a job failed.

    If the kernel has not said how a script's commands ended, the last command is blamed.
    """
    if job.state not in states.WENT_WRONG:
        return None
    failed = [step for step in job.steps if step.state == job.state and not step.nested]
    runs = _runs(failed[-1].recordings if failed else job.recordings)
    last = last_commands(runs)
    known = failed_commands(runs)
    name = (last[0].pipeline or last[0].command) if last else None
    if job.state != states.FAILED:
        return Failure(name, True, None, output_files(last, job.request))
    if job.exit_code == NOT_LAUNCHED and not runs:
        return Failure(None, False, None, [])
    # A command that failed with another exit code, long before the job's end, is not the cause.
    same = [run for run in known if run.exit_code == job.exit_code]
    if cause := same or [run for run in known if run in last]:
        return Failure(cause[0].command, True, None, output_files(cause, job.request))
    is_sure = bool(failed and last and _is_whole_step(runs, failed[-1]))
    is_outside = bool(job.steps) and not failed  # The script around a step that went well.
    is_later = any(run.command == SHORT and run.end_s > last[0].end_s + 1 for run in runs if last)
    went_well = all(run.exit_code == 0 or run.program in SLEEPERS for run in last[:1])
    if not is_sure and (is_outside or is_later or went_well or job.exit_code in NOT_STARTED):
        return Failure(None, False, name, output_files([], job.request))
    return Failure(name, is_sure, None, output_files(last, job.request))


def passed_over(job: Job) -> list[CommandRun]:
    """The commands that failed in a script which went on, and completed."""
    return failed_commands(_runs(job.recordings)) if job.state == states.COMPLETED else []


def _runs(recordings: Sequence[Recording]) -> list[CommandRun]:
    return [
        run._replace(end_s=recording.header.start_time + run.end_s)
        for recording in recordings
        for run in recording.command_runs
    ]


def _is_whole_step(runs: list[CommandRun], step: Step) -> bool:
    """Whether the step's wrapper ran a single command directly, with no shell between."""
    started = step.command.partition(" ")[0].rpartition("/")[2]
    named = [run for run in runs if run.command != SHORT]
    is_it = all(started in (run.program, run.command.partition(" ")[0]) for run in named)
    return is_it and started not in SHELLS and not step.recordings[0].by_agent
