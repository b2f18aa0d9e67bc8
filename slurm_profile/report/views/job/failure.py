"""Where a job went wrong, in words."""

import shlex

from slurm_profile.analysis.evidence.failure import NOT_LAUNCHED, NOT_STARTED, Failure, passed_over
from slurm_profile.model.job import Job
from slurm_profile.slurm import states
from slurm_profile.text.words import as_code, listed, printable

_MOST_PATH_CHARACTERS = 300


def failure_sentences(job: Job, failure: Failure) -> list[str]:
    said = []
    command = as_code(failure.command or failure.after or "")
    if failure.command and job.state != states.FAILED:
        said.append(f"It was in {command} when it was stopped.")
    elif failure.command and failure.is_sure:
        said.append(f"{command} failed.")
    elif failure.command:
        said.append(f"{command} most likely failed: it is the last command that was seen to run.")
    elif job.state == states.FAILED and job.exit_code in NOT_STARTED:
        which = f"a command{f' after {command}' if failure.after else ''}"
        said.append(f"Exit code {job.exit_code} means that {which} {NOT_STARTED[job.exit_code]}.")
    elif failure.after:
        said.append(f"It failed after {command}, in the script itself or in a very brief command.")
    elif job.exit_code == NOT_LAUNCHED:
        path = job.request.output and as_code(job.request.output, _MOST_PATH_CHARACTERS)
        said.append(
            "Slurm could not start it. Most often, the folder of its output file is missing"
            + (f": {path}" if path else ".")
        )
    if failure.files:
        names = [as_code(path, _MOST_PATH_CHARACTERS) for path in failure.files]
        said.append(f"Its output is in {listed(names)}.")
    return said


def passed_over_sentence(job: Job) -> str:
    named = [f"{as_code(run.command)} (exit code {run.exit_code})" for run in passed_over(job)]
    if not named:
        return ""
    return f"{listed([*dict.fromkeys(named)], 3)} failed, and the script went on."


def tail_command(failure: Failure) -> list[str]:
    paths = [shlex.quote(path) for path in failure.files if printable(path) == path]
    return [f"tail -n 20 {' '.join(paths)}"] if paths else []
