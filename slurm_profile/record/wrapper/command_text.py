"""The text of a command and of its scripts, for a guess at what it will run."""

import functools
import os

from slurm_profile.system.program_names import INTERPRETERS

_MOST_ARGUMENTS = 3
_MOST_BYTES = 1 << 18


def command_text(command: list[str]) -> list[bytes]:
    """The command line, and the beginning of each script that the command is or is given."""
    paths = [command[0] if "/" in command[0] else on_path(command[0]) or command[0]]
    if os.path.basename(command[0]).rstrip("0123456789.") in INTERPRETERS:
        paths += command[1 : 1 + _MOST_ARGUMENTS]
    scripts = [text for text in map(_start_of, paths) if text and b"\0" not in text]
    return [os.fsencode(" ".join(command)), *scripts]


@functools.cache
def why_command_leaves_no_room(*command: str) -> str | None:
    """Why samples must leave all locked memory to this command, if its text says so."""
    from slurm_profile.collectors.profile.locked_memory import why_scripts_leave_no_room

    return why_scripts_leave_no_room(command_text(list(command)))


def on_path(name: str) -> str | None:
    paths = (os.path.join(folder, name) for folder in os.get_exec_path())
    return next((path for path in paths if os.path.isfile(path)), None)


def _start_of(path: str) -> bytes:
    try:
        if not os.path.isfile(path):
            return b""
        with open(path, "rb") as file:
            first = file.read(128)
            return first if b"\0" in first else first + file.read(_MOST_BYTES)
    except OSError:
        return b""
