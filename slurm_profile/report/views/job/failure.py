"""Where a job went wrong, in words."""

import shlex
from collections.abc import Sequence

from slurm_profile.analysis.evidence.failure import NOT_LAUNCHED, TIMED_OUT, Failure, passed_over
from slurm_profile.analysis.findings import Finding
from slurm_profile.model.blame import NOT_STARTED
from slurm_profile.model.command_run import CommandRun
from slurm_profile.model.job import Job
from slurm_profile.report.views.job.cause import words_for
from slurm_profile.settings.failures import OwnFailures
from slurm_profile.slurm import states
from slurm_profile.text.words import as_code, listed, printable, sentence

_MOST_PATH_CHARACTERS = 300


def failure_sentences(
    job: Job, failure: Failure, findings: Sequence[Finding], own: OwnFailures
) -> list[str]:
    """Which command failed, why, and where its output is. `own` is the settings' `failures`."""
    said = [_where(job, failure)]
    if failure.earlier:
        said.append(f"Earlier, {_went_on(failure.earlier)}")
    said.append(cause_sentences(job, findings, own))
    if failure.files:
        names = [as_code(path, _MOST_PATH_CHARACTERS) for path in failure.files]
        said.append(f"Its output is in {listed(names)}.")
    return list(filter(None, said))


def cause_clause(job: Job, own: OwnFailures) -> str | None:
    """Why the job failed, for a mail's subject."""
    return job.failure_cause and words_for(job.failure_cause, own).clause


def cause_sentences(job: Job, findings: Sequence[Finding], own: OwnFailures) -> str:
    """Why the job failed, and the fix. Empty if that is unknown, or if a finding says it."""
    if job.failure_cause is None or any(each.id == job.failure_cause.kind for each in findings):
        return ""
    words = words_for(job.failure_cause, own)
    return f"{sentence(words.clause)} {words.fix}"


def _where(job: Job, failure: Failure) -> str:
    command = as_code(failure.command or "")
    after = as_code(failure.after or "")
    if failure.command and failure.was_stopped:
        return f"It was in {command} when it was stopped."
    if job.exit_code == TIMED_OUT and job.command.startswith("timeout "):
        return "`timeout` ended it."
    if failure.command and failure.is_sure:
        return f"{command} failed."
    if failure.command and failure.after:
        return f"{command} failed, which is most likely why the script gave up after {after}."
    if failure.command:
        return f"{command} most likely failed: it is the last command that was seen to run."
    return _outside_commands(job, failure)


def _outside_commands(job: Job, failure: Failure) -> str:
    after = as_code(failure.after or "")
    if job.state == states.FAILED and job.exit_code in NOT_STARTED:
        which = f"a command after {after}" if failure.after else "a command"
        return f"Exit code {job.exit_code} means that {which} {NOT_STARTED[job.exit_code]}."
    if failure.after:
        return f"It failed after {after}, in the script itself or in a brief or unrecorded command."
    if job.exit_code != NOT_LAUNCHED:
        return ""
    path = job.request.output and as_code(job.request.output, _MOST_PATH_CHARACTERS)
    end = f": {path}" if path else "."
    return f"Slurm could not start it. Most often, the folder of its output file is missing{end}"


def passed_over_sentence(job: Job) -> str:
    runs = passed_over(job)
    return _went_on(runs) if runs else ""


def _went_on(runs: Sequence[CommandRun]) -> str:
    named = [f"{as_code(run.command)} (exit code {run.exit_code})" for run in runs]
    return f"{listed([*dict.fromkeys(named)], 3)} failed, and the script went on."


def tail_command(failure: Failure) -> list[str]:
    paths = [shlex.quote(path) for path in failure.files if printable(path) == path]
    return [f"tail -n 20 {' '.join(paths)}"] if paths else []
