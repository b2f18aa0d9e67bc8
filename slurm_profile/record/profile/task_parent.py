"""Under Yama, stay as the parent of a task that another one records.

Only an ancestor may open a process's memory there, and the recorder is no ancestor of its fellow
tasks. `PR_SET_PTRACER` would not reach a task's children, and would open the task to all that the
recorder's own workload starts. So this parent opens its descendants' memory, and only for
the recorder.
"""

import _socket
import _thread
import array
import contextlib
import os
import time
from typing import NoReturn

from slurm_profile.collectors.stacks.permission import open_memory
from slurm_profile.record.wrapper import channel
from slurm_profile.record.wrapper.options import Options
from slurm_profile.record.wrapper.workload import Workload
from slurm_profile.slurm import task

# The recorder listens once it has seen a Python process.
_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 2.0


def stay_as_parent(
    command: list[str], environment: dict[bytes, bytes], options: Options
) -> NoReturn:
    """Run the command, and end as it does. If this raises, the command has not run."""
    workload = Workload(command, environment, options)
    with contextlib.suppress(Exception):  # The task must go on, and is then only not sampled.
        workload.step_aside(task.is_batch_script())
        _thread.start_new_thread(_serve_quietly, ())
    workload.wait(lambda: None)
    workload.exit_alike()


def _serve_quietly() -> None:
    with contextlib.suppress(Exception):  # A thread's traceback would reach the job's log.
        _serve(_connect())


def _connect() -> _socket.socket:
    """Connect to the recorder. It is known by its parent, since anyone can take its address."""
    pause_s = _FIRST_PAUSE_S
    while True:
        if connection := channel.connect(channel.step_address(channel.MEMORY)):
            if channel.process_address(channel.peer(connection) or 0)[1] == os.getppid():
                connection.setblocking(True)
                return connection
            connection.close()
        time.sleep(pause_s)
        pause_s = min(1.3 * pause_s, _LONGEST_PAUSE_S)


def _serve(connection: _socket.socket) -> None:
    while asked := connection.recv(4, _socket.MSG_WAITALL):
        try:
            memory = open_memory(int.from_bytes(asked, "little"))
        except OSError:
            continue
        extras = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, array.array("i", [memory]))]
        connection.sendmsg([asked], extras, _socket.MSG_NOSIGNAL)
        os.close(memory)
