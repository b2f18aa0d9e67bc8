"""How a workload reaches its recorder: lines of JSON on a local socket that has no file.

The workload's environment is its own, so the socket is named after what a process can find out:
its ancestors, and its Slurm step. Each end deals only with its own user.
"""

import _socket  # `socket` would cost every job 5 ms more before it starts.
import contextlib
import fcntl
import os
import zlib

# A message is a list: one of these, the time on the monotonic clock, the task's rank, the content.
MARK, ENTER, LEAVE, WORK, PROBLEM = "mark", "enter", "leave", "work", "problem"

# The purpose of the step's socket on which its recorder asks for other tasks' memory.
MEMORY = "memory"

_STEP = ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURMD_NODENAME", "SLURM_SRUN_COMM_PORT")
# A recorder that falls this far behind has hung, and the workload must not wait for it.
_MOST_UNSENT_BYTES = 1 << 20


def process_address(pid: int) -> tuple[str, int]:
    """The address of a recorder with this id, and the id of its parent. Raises OSError."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        fields = file.read().rpartition(b") ")[2].split()
    return f"\0profjob-{pid}-{int(fields[19])}", int(fields[1])


def stacks_address(pid: int) -> str:
    """Where a recorder with this id tells its job's stacks. Raises OSError."""
    return f"{process_address(pid)[0]}-stacks"


def step_address(purpose: str) -> str:
    step = os.fsencode(" ".join(os.environ.get(name, "") for name in _STEP))
    return f"\0profjob-{purpose}-{os.environ.get('SLURM_JOB_ID', '')[:20]}-{zlib.crc32(step):x}"


def above_streams(descriptor: int) -> int:
    """A job may start with a standard stream closed, and ours must not take its number."""
    if descriptor > 2:
        return descriptor
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
    os.close(descriptor)
    return moved


def listen(address: str) -> _socket.socket | None:
    try:
        listener = _new_socket()
    except OSError:
        return None
    try:
        listener.bind(address)
        listener.listen(1024)
    except OSError:
        listener.close()
        return None
    return listener


def accept(listener: _socket.socket) -> _socket.socket | None:
    """The next waiting connection of our own user."""
    while True:
        try:
            connection = _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
        except OSError:
            return None
        if peer(connection) is not None:
            connection.setblocking(False)
            return connection
        connection.close()


def connect(address: str) -> _socket.socket | None:
    connection = _new_socket()
    with contextlib.suppress(OSError):
        connection.connect(address)
        if peer(connection) is not None:
            return connection
    connection.close()
    return None


def peer(connection: _socket.socket) -> int | None:
    """The id of the process at the far end, if it is our user's."""
    credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    pid, user, _ = memoryview(credentials).cast("I")
    return pid if user == os.geteuid() else None


class Sender:
    """The workload's end of the channel.

    Never blocks and never raises. What the socket can't take yet goes with the next message.
    """

    def __init__(self, connection: _socket.socket) -> None:
        self.connection = connection
        self._unsent = bytearray()

    def send(self, *message: object) -> None:
        import json

        self._unsent += json.dumps(message).encode() + b"\n"
        self.flush(0)

    def flush(self, timeout_s: float) -> None:
        try:
            self.connection.settimeout(timeout_s)
            while self._unsent:
                del self._unsent[: self.connection.send(self._unsent, _socket.MSG_NOSIGNAL)]
        except OSError as error:
            if len(self._unsent) > _MOST_UNSENT_BYTES or not isinstance(error, BlockingIOError):
                self._unsent.clear()
                with contextlib.suppress(OSError):
                    self.connection.shutdown(_socket.SHUT_WR)


def _new_socket() -> _socket.socket:
    made = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM).detach()
    connection = _socket.socket(fileno=above_streams(made))
    connection.setblocking(False)
    return connection
