"""Run another program so that it can't hang us, and leaves no process behind if it hangs."""

import contextlib
import os
import signal
import subprocess
from typing import NamedTuple

_DYING_S = 1


class Done(NamedTuple):
    """A program's exit status and what it printed."""

    status: int
    output: str
    errors: str


def run_bounded(
    command: list[str],
    timeout_s: float | None,
    environment: dict[str, str] | None = None,
    data: bytes = b"",
) -> Done | None:
    """Run a command with `data` as its input. None if it can't be started, or takes too long."""
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            command, env=environment, stdin=pipe, stdout=pipe, stderr=pipe, process_group=0
        )
    except OSError:
        return None
    try:
        output, errors = process.communicate(data, timeout_s)
    except BaseException as error:
        # The whole group: at many sites `sacct` and `sendmail` are scripts around the real ones.
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate(timeout=_DYING_S)
        if isinstance(error, subprocess.TimeoutExpired):
            return None
        raise
    return Done(process.returncode, *(text.decode("utf-8", "replace") for text in (output, errors)))
