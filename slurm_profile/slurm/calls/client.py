"""Ask Slurm about jobs: the controller while it remembers them, then accounting.

`pyslurm` answers where it is installed, and the commands where it is not or can't.
"""

import importlib.util
import sys
import time
from collections.abc import Callable

from slurm_profile.slurm.accounting.cells import COLUMNS
from slurm_profile.slurm.accounting.jobs import AccountedJob, accounted_jobs
from slurm_profile.slurm.accounting.sacct_text import NotSacct, text_rows
from slurm_profile.slurm.calls import queries
from slurm_profile.slurm.environment import SlurmJob
from slurm_profile.system.programs import Done, run_bounded
from slurm_profile.text.words import printable, shortened

# A busy controller must not hang a command that can do without it.
TIMEOUT_S = 5
PERIOD_TIMEOUT_S = 60
IDS_PER_CALL = 2000
_NOTHING_KNOWN = ("Invalid job id", "storage is disabled")
_MOST_CHARACTERS = 300
# Hears, in a sentence, why sacct gave no answer.
Refused = Callable[[str], object]


def ask_controller(job_ids: list[str]) -> list[SlurmJob] | None:
    """The jobs that the controller still knows, or None if it could not be asked."""
    return _ask("controller", job_ids)


def ask_accounting(job_ids: list[str]) -> list[SlurmJob] | None:
    """Every attempt that accounting has under these ids, or None if it could not be asked."""
    return _ask("accounting", job_ids)


def ask_usage(
    label: str, timeout_s: float = TIMEOUT_S, refused: Refused | None = None
) -> list[AccountedJob] | None:
    """The accounted use of a job, or of all tasks of an array.

    It always asks sacct: pyslurm rounds each step's CPU time down, and lacks a step's total memory.
    """
    return _accounted(["-j", label], timeout_s, refused)


def ask_period(
    user: str | None,
    since: float,
    until: float,
    timeout_s: float = PERIOD_TIMEOUT_S,
    steps: bool = True,
    refused: Refused | None = None,
) -> list[AccountedJob] | None:
    """What accounting has between two times, of one user's jobs or of everyone's."""
    start = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(since))
    end = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(until))
    choice = [f"--user={user}" if user else "-a", "-S", start, "-E", end]
    return _accounted(choice if steps else [*choice, "--allocations"], timeout_s, refused)


def _accounted(
    choice: list[str], timeout_s: float, refused: Refused | None
) -> list[AccountedJob] | None:
    command = ["sacct", "-PD", "--delimiter=\x1f", "--noconvert", *choice, "-o", COLUMNS]
    done = _run(command, timeout_s)
    if (output := _output(done)) is None:
        if refused:
            refused(_refusal(done))
        return None
    try:
        return accounted_jobs(text_rows(output, lambda line, why: None))
    except NotSacct:  # There is no accounting.
        return None


def run(command: list[str], timeout_s: float = TIMEOUT_S) -> str | None:
    """A Slurm command's output. None if it is missing, fails or hangs."""
    return _output(_run(command, timeout_s))


def _refusal(done: Done | None) -> str:
    if done is None:
        return "`sacct` is missing here, or did not answer in time."
    why = last_error(done.errors) or f"exit code {done.status}"
    return f"`sacct` refused: {printable(shortened(why, _MOST_CHARACTERS)).rstrip('.')}."


def _output(done: Done | None) -> str | None:
    if done is None or (done.status and not any(t in done.errors for t in _NOTHING_KNOWN)):
        return None
    return done.output


def last_error(errors: str) -> str:
    """What a command complained of, without its own name. A site's reason comes before Slurm's."""
    lines = (line.rpartition("error: ")[2].strip() for line in errors.split("\n"))
    return "; ".join(list(dict.fromkeys(filter(None, lines)))[-3:])


def _ask(source: str, job_ids: list[str]) -> list[SlurmJob] | None:
    jobs = []
    for start in range(0, len(job_ids), IDS_PER_CALL):
        if (output := _answer(source, job_ids[start : start + IDS_PER_CALL])) is None:
            return None
        jobs += queries.parse_jobs(output)
    return jobs


def _answer(source: str, job_ids: list[str]) -> str | None:
    rough = None
    if importlib.util.find_spec("pyslurm") and all(map(str.isdecimal, job_ids)):
        from slurm_profile.slurm.calls.library import INEXACT

        # pyslurm runs in a process of its own: libslurm can't be interrupted, and exits on a bad
        # slurm.conf.
        done = _run([sys.executable, "-P", "-m", f"{__package__}.library", source, *job_ids])
        if done is None or done.status == 0:
            return done.output if done else None
        rough = done.output if done.status == INEXACT else None
    command = queries.squeue_command if source == "controller" else queries.sacct_command
    output = run(command(job_ids))
    return rough if output is None else output


def _run(command: list[str], timeout_s: float = TIMEOUT_S) -> Done | None:
    return run_bounded(command, timeout_s, queries.command_environment())
