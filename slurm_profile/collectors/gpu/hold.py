"""Tell a job's epilog that the agent's helper has the job's cards open.

A site's own epilog may reset them, or drain the node if a process still holds one. So ours first
waits for the lock that is taken here, and ends the process that has it if that takes too long.
"""

import fcntl
import os
from collections.abc import Mapping

# The file to lock, and the job's files from the prolog and the epilog. Only the agent sets these.
LOCK_VARIABLE, START_VARIABLE, END_VARIABLE = (
    f"PROFJOB_{name}_FILE" for name in ("GPU_LOCK", "JOB_START", "JOB_END")
)


def take_hold(environment: Mapping[str, str]) -> bool:
    """Lock the job's cards until this process ends. False if its epilog has already begun."""
    if LOCK_VARIABLE not in environment:
        return True
    descriptor = os.open(environment[LOCK_VARIABLE], os.O_WRONLY | os.O_CREAT, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)  # An earlier agent's helper is about to end.
    os.ftruncate(descriptor, 0)
    os.write(descriptor, f"{os.getpid()}\n".encode())
    has_ended = os.path.exists(environment[END_VARIABLE])
    return os.path.exists(environment[START_VARIABLE]) and not has_ended
