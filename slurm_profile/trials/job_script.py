"""Tell a job script, which runs once and starts its own tasks, from a program for each task."""

import functools
import os
import re
import shutil
from typing import NamedTuple

from slurm_profile.record.wrapper.command_text import command_text
from slurm_profile.system.program_names import LAUNCHERS, SHELLS, is_shell_code, script_path

_DIRECTIVE = re.compile(r"^#SBATCH\s", re.MULTILINE)
_SHELL_LINE = re.compile(rf"#!.*\b(?:{'|'.join(SHELLS)})\b")
# Comments, and what is only printed, as in a message on how to use the script.
_NOT_RUN = re.compile(
    r"""(?<!\S)#.*|\b(?:echo|printf) (?:"(?:\\.|[^"\\`$]|\$(?!\())*"|'[^']*'|[^\n;|&`("'])*"""
)
# Debian also has `mpirun.openmpi` and `mpirun.mpich`.
_LAUNCHER = re.compile(
    rf"""(?:^|[\s;|&(`"'=/]|:-)(?:{"|".join(LAUNCHERS)})(?:\.openmpi|\.mpich)?(?=[\s"'}}]|$)"""
)


class _Signs(NamedTuple):
    """What marks a command as a job script."""

    has_directives: bool
    calls_launcher: bool


def is_job_script(command: list[str], workdir: str) -> bool:
    """Whether a command runs a script with `#SBATCH` lines, or shell code that starts tasks."""
    return any(_signs_in(tuple(command), workdir))


def has_directives(command: list[str], workdir: str) -> bool:
    return _signs_in(tuple(command), workdir).has_directives


@functools.cache
def _signs_in(command: tuple[str, ...], workdir: str) -> _Signs:
    """Read a command's scripts. This is cached, so that all trials are started in the same way."""
    path = command[0] if "/" in command[0] else shutil.which(command[0])
    program = _text(workdir, path) if path else ""
    if os.path.basename(command[0]) in SHELLS:
        shell_code = _given_to_shell(list(command), workdir)
    elif program.startswith("#!") and not _SHELL_LINE.match(program):
        shell_code = []
    else:
        shell_code = [program]
    return _Signs(
        has_directives=any(map(_DIRECTIVE.search, [program, *shell_code])),
        calls_launcher=any(_LAUNCHER.search(_NOT_RUN.sub("", code)) for code in shell_code),
    )


def _given_to_shell(command: list[str], workdir: str) -> list[str]:
    """The text of the script that a shell is given, or else the code after its `-c`."""
    path, _ = script_path("sh", command[1:], may_guess=True)
    if path:
        return [_text(workdir, path)]
    return [word for index, word in enumerate(command) if is_shell_code(command, index, SHELLS)]


def _text(workdir: str, path: str) -> str:
    """The start of a script. It is empty for a compiled program, or a file that can't be read."""
    _, *scripts = command_text([os.path.join(workdir, path)])
    return b"".join(scripts).decode("latin-1")
