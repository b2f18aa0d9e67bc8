"""Hand a task over to the guard on its node."""

import _socket  # `socket` would cost every task 5 ms more, inside the trial's time.
import json
import os
import struct

from slurm_profile.errors import ProfjobError
from slurm_profile.record.guard import calls
from slurm_profile.record.guard.bounds import Bounds
from slurm_profile.record.wrapper import channel
from slurm_profile.slurm import task
from slurm_profile.system import seccomp
from slurm_profile.system.retrying import attempts

# A node's first task may start this much later than the others, from a busy file system.
START_S = 60


def wrapper_address(pid: int) -> str:
    return f"{channel.process_address(pid)[0]}-guard"


def step_address() -> str:
    return channel.step_address("guard")


def submit_to_guard(bounds: Bounds) -> None:
    """From now on, this process and its children wait for the guard before they change a file."""
    if seccomp.has_listener():  # This wrapper runs inside the trial, which has its guard.
        return
    connection = _connect()
    connection.settimeout(START_S)
    seccomp.let_read_memory(channel.peer(connection) or 0)
    listener = seccomp.hold_calls(calls.traps())
    rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener)
    connection.sendmsg([b"!"], [rights])
    os.close(listener)
    connection.sendall(json.dumps(bounds).encode() + b"\n")
    connection.close()


def _connect() -> _socket.socket:
    address = step_address() if task.is_follower() else wrapper_address(os.getppid())
    for _ in attempts(START_S, 0.005):
        if connection := channel.connect(address):
            return connection
    raise ProfjobError("its guard did not start on this node")
