"""Where a job went wrong: in which command, and in which files its last words are."""

from typing import NamedTuple

from slurm_profile.model.command_run import SHORT, CommandRun, last_commands, output_files
from slurm_profile.model.job import Job
from slurm_profile.slurm import states
from slurm_profile.system.program_names import SHELLS, SLEEPERS

# A shell's own exit codes, for a command that it could not start.
NOT_STARTED = {126: "could not be run", 127: "was not found"}


class Failure(NamedTuple):
    """`command` failed: surely, or most likely. Without one, the failure came `after` that."""

    command: str | None
    is_sure: bool
    after: str | None
    files: list[str]


def failure_of(job: Job) -> Failure | None:
    """The kernel tells only a shell how its commands end, so the last one stands for a script."""
    if job.state not in states.WENT_WRONG:
        return None
    failed = [step for step in job.steps if step.state == job.state and not step.nested]
    recordings = failed[-1].recordings if failed else job.recordings
    runs = [
        run._replace(end_s=recording.header.start_time + run.end_s)
        for recording in recordings
        for run in recording.command_runs
    ]
    last = last_commands(runs)
    name = (last[0].pipeline or last[0].command) if last else None
    # With no shell between, the command's end is the job's.
    started = failed[-1].command.partition(" ")[0].rpartition("/")[2] if failed else ""
    is_sure = (
        bool(last) and {run.command for run in runs} - {SHORT} == {name} and _is(last[0], started)
    )
    # A step that went well has left the failure to the script around it.
    is_outside = bool(job.steps) and not failed
    is_later = any(run.command == SHORT and run.end_s > last[0].end_s + 1 for run in runs if last)
    is_blameless = job.exit_code in NOT_STARTED or any(r.program in SLEEPERS for r in last[:1])
    if job.state == states.FAILED and not is_sure and (is_outside or is_later or is_blameless):
        return Failure(None, False, name, output_files([], job.request))
    return Failure(
        name, is_sure or job.state != states.FAILED, None, output_files(last, job.request)
    )


def _is(run: CommandRun, started: str) -> bool:
    return started not in SHELLS and started in (run.program, run.command.partition(" ")[0])
