"""Submit jobs, ask when they would start, and follow and cancel them."""

import os
import re
import subprocess
import time
from typing import NamedTuple

from slurm_profile.slurm.calls import client
from slurm_profile.system.launcher import users_environment
from slurm_profile.system.programs import run_bounded

_TIMEOUT_S = 60
# Errors that may pass. After one, the job may be in the queue all the same, or be taken later.
_PASSING = ("MaxSubmit", "timed out", "Unable to contact", "temporarily", "Zero Bytes")
# The variables that say how to reach the cluster. Slurm's others describe a job that we may be
# inside.
_KEPT = (
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_JWT",
    "SLURM_MPI_TYPE",
    "SLURM_ACCOUNT",
    "SLURM_QOS",
)


class Forecast(NamedTuple):
    """What Slurm says of a job that it has not been given. None is unknown."""

    refusal: str | None = None
    wait_s: float | None = None
    cpus: int | None = None


class Queued(NamedTuple):
    job_id: str
    state: str
    reason: str
    script: str


def outside_any_job() -> dict[str, str]:
    """Our environment, as it would be in a login shell."""
    inside = "SLURM_JOB_ID" in os.environ
    return {
        name: value
        for name, value in users_environment().items()
        if not (inside and name.startswith("SLURM") and name not in _KEPT)
    }


def foresee(options: list[str]) -> Forecast:
    """Ask Slurm whether and when it would start a job, without submitting it.

    The wait assumes that every job ahead runs to its limit.
    """
    command = ["sbatch", "--test-only", *options, "--wrap=true"]
    done = run_bounded(command, _TIMEOUT_S, outside_any_job() | {"SLURM_TIME_FORMAT": "%s"})
    if done is None or (done.status and is_passing(done.errors)):
        return Forecast()
    if done.status:
        return Forecast(client.last_error(done.errors) or "sbatch failed")
    found = re.search(r"to start at (\d+) .*?using (\d+) processors", done.errors + done.output)
    if not found:
        return Forecast()
    wait_s = int(found[1]) - time.time()
    # Slurm counts in whole seconds by another clock, so a very short wait is none.
    return Forecast(None, wait_s if wait_s > 2 else 0.0, int(found[2]))


def submit(options: list[str], script: str, id_file: str, keep_open: int | None) -> str | None:
    """Submit a script, and return what went wrong, or None.

    sbatch itself writes the job's id to `id_file`, even if this process dies meanwhile. It holds
    the descriptor `keep_open`, and so any lock on it, until it is done.
    """
    with open(id_file, "wb") as file:
        try:
            done = subprocess.run(
                ["sbatch", "--parsable", *options, script],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.PIPE,
                env={k: v for k, v in outside_any_job().items() if k != "SBATCH_WAIT"},
                start_new_session=True,
                pass_fds=[] if keep_open is None else [keep_open],
                timeout=_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            return "sbatch timed out"
    errors = done.stderr.decode("utf-8", "replace")
    return (client.last_error(errors) or "sbatch failed") if done.returncode else None


def is_passing(problem: str) -> bool:
    return any(text in problem for text in _PASSING)


def own_queue() -> list[Queued] | None:
    """The user's jobs that the controller still knows. None if it does not answer."""
    output = client.run(
        ["squeue", "--me", "-h", "-a", "-t", "all", "-o", "%A|%T|%r|%o"], _TIMEOUT_S
    )
    rows = (line.split("|", 3) for line in (output or "").splitlines())
    return None if output is None else [Queued(*row) for row in rows if len(row) == 4]


def cancel(job_ids: list[str]) -> bool:
    env = {name: value for name, value in os.environ.items() if not name.startswith("SCANCEL_")}
    done = run_bounded(["scancel", "--quiet", *job_ids], _TIMEOUT_S, env)
    return done is not None and done.status == 0
