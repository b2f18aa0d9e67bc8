"""Read why a recorded job failed. This runs as the job's user, and only after a failure."""

from collections.abc import Sequence

from slurm_profile.model.blame import blame
from slurm_profile.model.command_run import CommandRun
from slurm_profile.model.recording import Header
from slurm_profile.settings.failures import Rules
from slurm_profile.store.causes import cause_bytes
from slurm_profile.store.log_causes import Logs, read_logs


def logs_of(
    header: Header, runs: Sequence[CommandRun], exit_code: int | None, paths: Sequence[str | None]
) -> Logs:
    """The files of the command that failed, and then `paths`. It touches none of them."""
    found = blame(runs, exit_code)
    own = [found.run.errors, found.run.output] if found.run else []
    distinct = list(dict.fromkeys(filter(None, [*own, *paths])))
    command = found.run.command if found.run else None
    return Logs(header.job, command, distinct, header.start_time + found.said_after_s)


def read_cause(logs: Logs, rules: Rules) -> bytes:
    """The file to keep beside the recording."""
    return cause_bytes(read_logs(logs, rules).end)
