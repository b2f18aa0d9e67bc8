"""Where a job went wrong, in words."""

import shlex

from slurm_profile.analysis.failure import NOT_STARTED, Failure
from slurm_profile.model.job import Job
from slurm_profile.slurm import states
from slurm_profile.text.words import as_code, listed, printable

_MOST_PATH_CHARACTERS = 300


def failure_sentences(job: Job, failure: Failure) -> list[str]:
    said, command = [], as_code(failure.command or failure.after or "")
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
        said.append(f"It failed after {command}, in a command that was not seen.")
    if failure.files:
        names = [as_code(path, _MOST_PATH_CHARACTERS) for path in failure.files]
        said.append(f"Its output is in {listed(names)}.")
    return said


def tail_command(failure: Failure) -> list[str]:
    paths = [shlex.quote(path) for path in failure.files if printable(path) == path]
    return [f"tail -n 20 {' '.join(paths)}"] if paths else []
