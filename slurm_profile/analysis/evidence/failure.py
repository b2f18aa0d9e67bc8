"""Where a job went wrong: in which command, and which files hold its last output."""

from collections.abc import Sequence
from typing import NamedTuple

from slurm_profile.analysis.plan import endings
from slurm_profile.model.blame import Blame, blame
from slurm_profile.model.command_run import (
    SHORT,
    CommandRun,
    failed_commands,
    last_commands,
    output_files,
)
from slurm_profile.model.job import Job, Step
from slurm_profile.model.recording import ERRORS, OUTPUT, STREAM, Recording
from slurm_profile.slurm import states
from slurm_profile.system.program_names import SHELLS

# Slurm ends a job that it could not start as if by the signal 53.
NOT_LAUNCHED = 128 + 53
# The exit code of `timeout`, once it has ended its command.
TIMED_OUT = 124


class Failure(NamedTuple):
    """Where a job failed, and the `files` that hold its last output.

    `command` is the command that failed, which is a guess unless `is_sure`. `after` is the last
    command that ran before the job's end, if that is not the one. `earlier` are other commands that
    failed. The reason was printed no sooner than `since_time`.
    """

    command: str | None
    is_sure: bool
    after: str | None
    files: list[str]
    earlier: Sequence[CommandRun] = ()
    since_time: float = 0
    # How many steps then failed at once, for lack of its results.
    later_failures: int = 0
    # The command did not fail by itself, but was stopped or killed.
    was_stopped: bool = False


def failure_of(job: Job) -> Failure | None:
    """Find the command in which a job failed, or was stopped."""
    if job.state not in states.WENT_WRONG:
        return None
    failed = [step for step in job.steps if step.state == job.state and not step.nested]
    chain = job.last_failed_steps if job.state == states.FAILED else []
    failed = chain[:1] or failed
    recordings = failed[-1].recordings if failed else job.recordings
    runs = _runs(recordings)
    was_stopped = job.cut_short or endings.was_ended_by_warning(job)
    if job.state != states.FAILED or (was_stopped and not failed):
        last = last_commands(runs)[:1]
        files = _files(job, last, recordings)
        return Failure(_name(last[0]) if last else None, True, None, files, was_stopped=True)
    if job.exit_code == NOT_LAUNCHED and not runs:
        return Failure(None, False, None, [])
    if failed:
        found = _blame_in_step(job, failed[-1])
    else:  # The script failed around steps that went well.
        found = Blame(after=next(iter(last_commands(runs)), None), earlier=failed_commands(runs))
    is_in_step = bool(failed) and (found.run is not None or _later_steps(job, failed[-1]) == [])
    name = found.run and (found.run.command if found.run.exit_code else _name(found.run))
    return Failure(
        name,
        found.is_sure,
        found.after and _name(found.after),
        _files(job, [found.run] if found.run else [], recordings if is_in_step else []),
        found.earlier,
        max(found.said_after_s, job.request.start_time or job.start_time),
        later_failures=len(chain[1:]),
    )


def passed_over(job: Job) -> list[CommandRun]:
    """The commands that failed in a script which went on, and completed."""
    return failed_commands(_runs(job.recordings)) if job.state == states.COMPLETED else []


def _blame_in_step(job: Job, step: Step) -> Blame:
    """Find the command to blame, in the last step that failed and in the steps after it."""
    runs = _runs(step.recordings)
    is_whole = _is_whole_step(runs, step)
    if later := _later_steps(job, step):
        if is_whole:
            runs = [run._replace(exit_code=step.exit_code) for run in runs]
        rest = _runs([recording for each in later for recording in each.recordings])
        runs += [run._replace(exit_code=run.exit_code or 0) for run in rest]
        return blame(runs, job.exit_code)
    found = blame(runs, step.exit_code)
    if is_whole and not found.is_sure and (last := last_commands(runs)):
        return Blame(last[0], is_sure=True)
    return found


def _later_steps(job: Job, step: Step) -> list[Step]:
    """The steps that began after this one had ended, and completed."""
    done = (each for each in job.steps if each.state == states.COMPLETED and not each.nested)
    return [each for each in done if each.start_time > step.end_time]


def _name(run: CommandRun) -> str:
    return run.pipeline or run.command


def _files(job: Job, blamed: list[CommandRun], recordings: Sequence[Recording]) -> list[str]:
    """The files of the command, and then those of its step. Slurm's stand in for unknown ones."""
    streams = {key: path for each in recordings for key, path in each.named(STREAM).items()}
    request = job.request
    if OUTPUT in streams and ERRORS in streams:
        request = request._replace(output=None, errors=None)
    own = output_files(blamed, request._replace(output=None, errors=None))
    paths = [*own, streams.get(ERRORS), streams.get(OUTPUT), request.errors, request.output]
    return list(dict.fromkeys(filter(None, paths)))


def _runs(recordings: Sequence[Recording]) -> list[CommandRun]:
    """The recordings' commands, with Unix times."""
    return [
        run._replace(
            start_s=recording.header.start_time + run.start_s,
            end_s=recording.header.start_time + run.end_s,
        )
        for recording in recordings
        for run in recording.command_runs
    ]


def _is_whole_step(runs: list[CommandRun], step: Step) -> bool:
    """Whether the step's wrapper ran a single command directly, with no shell between."""
    started = step.command.partition(" ")[0].rpartition("/")[2]
    named = [run for run in runs if run.command != SHORT]
    is_it = all(started in (run.program, run.command.partition(" ")[0]) for run in named)
    return is_it and started not in SHELLS and not step.recordings[0].by_agent
