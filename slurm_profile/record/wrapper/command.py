"""Become the workload, with the environment and signal dispositions that we were started with."""

import errno
import os
import signal

from slurm_profile.text.words import printable

NOT_FOUND, NOT_EXECUTABLE = 127, 126


def become(command: list[str], environment: dict[bytes, bytes]) -> int:
    """Exec `command`, searching as a shell does. If that fails, say why and return the status."""
    # Python ignores these two at start-up, and does not tell what it inherited.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    name = command[0]
    folders = os.get_exec_path() if name else []
    problem = "No such file or directory" if "/" in name else "command not found"
    status = NOT_FOUND
    named = os.path.basename(environment.get(b"_", b"")) == b"profjob"  # What a shell has run.
    for path in [name] if "/" in name else [os.path.join(f or ".", name) for f in folders]:
        error = _exec(path, command, environment | ({b"_": os.fsencode(path)} if named else {}))
        if os.path.isfile(path) and error.errno == errno.ENOENT:
            problem = "its interpreter was not found; check its first line, and its line endings"
        elif os.path.isfile(path) or ("/" in name and os.path.exists(path)):
            problem = "Is a directory" if os.path.isdir(path) else error.strerror or "cannot run"
            status = NOT_EXECUTABLE
    if problem == "command not found" and os.path.isfile(name):
        problem += f" (for the file in this folder, write ./{name})"
    say(f"profjob: {printable(name)}: {printable(problem)}")
    return status


def say(text: str) -> None:
    """Write to standard error, if there is one that can be written."""
    try:
        os.write(2, f"{text}\n".encode("utf-8", "backslashreplace"))
    except OSError:
        return


def _exec(path: str, command: list[str], environment: dict[bytes, bytes]) -> OSError:
    try:
        try:
            os.execve(path, command, environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC or _is_binary(path):
                raise
            os.execve("/bin/sh", ["/bin/sh", path, *command[1:]], environment)
    except OSError as error:
        return error


def _is_binary(path: str) -> bool:
    with open(path, "rb") as file:
        return b"\0" in file.read(80)
