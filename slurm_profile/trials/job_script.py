"""Tell a job script, which runs once and starts its own tasks, from a program for each task."""

import contextlib
import itertools
import os
import re
import shutil

from slurm_profile.system.program_names import LAUNCHERS, SHELLS

_MOST_CHARACTERS = 1 << 18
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


def is_job_script(command: list[str], workdir: str) -> bool:
    """Whether it runs a script with `#SBATCH` lines, or shell code that calls srun or mpirun."""
    if has_directives(command, workdir):
        return True
    return any(_LAUNCHER.search(_NOT_RUN.sub("", code)) for code in _shell_code(command, workdir))


def has_directives(command: list[str], workdir: str) -> bool:
    scripts = [_program_text(command[0], workdir), *_shell_code(command, workdir)]
    return any(map(_DIRECTIVE.search, scripts))


def _shell_code(command: list[str], workdir: str) -> list[str]:
    """The program if it is a shell script, or the script or code that a shell is given."""
    if os.path.basename(command[0]) not in SHELLS:
        text = _program_text(command[0], workdir)
        is_other_language = text.startswith("#!") and not _SHELL_LINE.match(text)
        return [] if is_other_language else [text]
    for option, word in itertools.pairwise(command):
        if re.fullmatch(r"-[a-z]*c", option):
            return [word]
        if not word.startswith("-") and not re.fullmatch(r"-[a-z]*o", option):
            return [_text(os.path.join(workdir, word))]
    return []


def _program_text(program: str, workdir: str) -> str:
    path = program if "/" in program else shutil.which(program)
    return _text(os.path.join(workdir, path)) if path else ""


def _text(path: str) -> str:
    """Nothing for a compiled program, or a file that can't be read."""
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, encoding="latin-1") as file:
            text = file.read(_MOST_CHARACTERS)
            return "" if "\0" in text else text
    return ""
