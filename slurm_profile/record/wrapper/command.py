"""Become the workload, with the environment and signal dispositions that we were started with."""

import errno
import os
import signal

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.record.wrapper.options import Options
from slurm_profile.system.launcher import SLURM_COMMANDS_FOLDER, was_ignored
from slurm_profile.text.words import printable

NOT_FOUND = 127
NOT_EXECUTABLE = 126


def become(command: list[str], environment: dict[bytes, bytes], options: Options) -> int:
    """Exec `command`. If that fails, say why and return the exit status."""
    if options.confined:
        try:
            from slurm_profile.record.wrapper.confinement import confine

            confine(options.confined, environment)
        except (ProfjobError, OSError) as error:
            return refuse_trial(cause(error))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these as it starts.
        if not was_ignored(number):
            signal.signal(number, signal.SIG_DFL)
    if options.is_inserted_task:
        return _exec_as_slurm(command, environment)
    return _exec_as_shell(command, environment)


def refuse_trial(why: str) -> int:
    say(f"profjob: this trial can't be kept inside its folder: {printable(why)}")
    return NOT_EXECUTABLE


def say(text: str) -> None:
    """Write to standard error, if there is one that can be written."""
    try:
        os.write(2, f"{text}\n".encode("utf-8", "backslashreplace"))
    except OSError:
        return


def as_slurm_finds(program: str, search_path: str, folder: str) -> str:
    """The path by which slurmstepd starts a task's program in that working folder."""
    if program.startswith("/"):
        return program
    if program.startswith("."):
        return f"{folder}/{program}"
    for entry in filter(None, search_path.split(":")):
        path = f"{entry}/{program}"
        whole = os.path.join(folder, path)
        if os.path.exists(whole) and not os.path.isdir(whole):
            return path
    return program


def _exec_as_slurm(command: list[str], environment: dict[bytes, bytes]) -> int:
    """Exec as slurmstepd does: once, never through a shell, and failing with the error's number."""
    search_path = os.fsdecode(environment.get(b"PATH", b""))
    path = as_slurm_finds(command[0], search_path, os.path.realpath("/proc/self/cwd"))
    try:
        os.execve(path, [path, *command[1:]], environment)
    except OSError as error:
        say(f"profjob: error: execve(): {printable(path)}: {cause(error)}")
        return error.errno or NOT_EXECUTABLE


def _exec_as_shell(command: list[str], environment: dict[bytes, bytes]) -> int:
    name = command[0]
    if "/" in name:
        paths = [name]
        problem = "No such file or directory"
    else:
        paths = [os.path.join(folder or ".", name) for folder in os.get_exec_path() if name]
        problem = "command not found"
    status = NOT_FOUND
    for path in paths:
        error = _exec(path, command, environment)
        if os.path.isfile(path) and error.errno == errno.ENOENT:
            problem = "its interpreter was not found; check its first line, and its line endings"
        elif os.path.isfile(path) or ("/" in name and os.path.exists(path)):
            problem = "Is a directory" if os.path.isdir(path) else error.strerror or "cannot run"
            status = NOT_EXECUTABLE
    if problem == "command not found" and os.path.isfile(name):
        problem += f" (for the file in this folder, write ./{name})"
    say(f"profjob: {printable(name)}: {printable(problem)}")
    return status


def _started_by_bash(environment: dict[bytes, bytes]) -> bool:
    """Whether bash started us. Unlike other callers, it sets `_` to the program that it starts."""
    folder, name = os.path.split(os.fsdecode(environment.get(b"_", b"")))
    return name == "profjob" or folder == SLURM_COMMANDS_FOLDER


def _exec(path: str, command: list[str], environment: dict[bytes, bytes]) -> OSError:
    shell = "/bin/sh"  # For a script without `#!`. bash would have run that itself.
    if _started_by_bash(environment):
        shell = "/bin/bash"
        environment = environment | {b"_": os.fsencode(path)}
    try:
        try:
            os.execve(path, command, environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC or _is_binary(path):
                raise
            os.execve(shell, [shell, path, *command[1:]], environment)
    except OSError as error:
        return error


def _is_binary(path: str) -> bool:
    with open(path, "rb") as file:
        return b"\0" in file.read(80)
