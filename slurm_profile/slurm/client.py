"""Ask Slurm about jobs: the controller while it remembers them, then accounting."""

import subprocess

from slurm_profile.slurm import queries
from slurm_profile.slurm.queries import SlurmJob

# A busy controller must not hang a command that can do without it.
TIMEOUT_S = 5
IDS_PER_CALL = 2000


def ask_controller(job_ids: list[str]) -> list[SlurmJob] | None:
    """The jobs that the controller still knows, or None if it could not be asked."""
    return _ask([queries.squeue_command(batch) for batch in _batches(job_ids)])


def ask_accounting(job_ids: list[str]) -> list[SlurmJob] | None:
    """Every attempt that accounting has under these ids, or None if it could not be asked."""
    return _ask([queries.sacct_command(batch) for batch in _batches(job_ids)])


def _batches(job_ids: list[str]) -> list[list[str]]:
    return [job_ids[i : i + IDS_PER_CALL] for i in range(0, len(job_ids), IDS_PER_CALL)]


def _ask(commands: list[list[str]]) -> list[SlurmJob] | None:
    jobs = []
    for command in commands:
        try:
            done = subprocess.run(
                command,
                env=queries.command_environment(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=TIMEOUT_S,
            )
        except (OSError, subprocess.TimeoutExpired):
            return None
        nothing_known = "Invalid job id" in done.stderr or "storage is disabled" in done.stderr
        if done.returncode and not nothing_known:
            return None
        jobs += queries.parse_jobs(done.stdout)
    return jobs
