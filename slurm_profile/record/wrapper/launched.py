"""Name the wrapper's own command even if it ended before its command line could be read."""

import os

from slurm_profile.collectors.processes import labels
from slurm_profile.model.command_run import CommandRun
from slurm_profile.model.recording import CommandUse
from slurm_profile.model.usage import Usage

# The kernel cuts a process's name to this length.
_NAME_CHARACTERS = 15


def with_launched_command(
    runs: list[CommandRun], command: list[str], names: list[CommandUse]
) -> list[CommandRun]:
    """Give a command that was seen only while it was ending the label of the wrapper's command."""
    name = _name_of(command, names)
    if name and len(runs) == 1 and runs[0].command == name:
        return [runs[0]._replace(command=labels.label_of(name, command))]
    return runs


def unseen_command(
    command: list[str], names: list[CommandUse], elapsed_s: float, totals: Usage
) -> list[CommandRun]:
    """The row of a command that had ended by the first sample. All of the job's use is its own."""
    name = _name_of(command, names)
    if name is None or totals.cpu_s is None:
        return []
    run = CommandRun(
        command=labels.label_of(name, command),
        name=name,
        start_s=0.0,
        end_s=elapsed_s,
        elapsed_s=elapsed_s,
        cpu_s=totals.cpu_s,
        read_bytes=totals.read_bytes,
        written_bytes=totals.written_bytes,
        cpu_is_lower_bound=0,
        io_is_lower_bound=0,
    )
    return [run]


def _name_of(command: list[str], names: list[CommandUse]) -> str | None:
    """The name of the command's process, unless it became another program or only started some."""
    name = os.path.basename(command[0])[:_NAME_CHARACTERS]
    if labels.only_starts_commands(name, command) or all(use.name != name for use in names):
        return None
    return name
