"""Send a workload's phases and work to its recorder. Without a recorder, nothing happens."""

import atexit
import contextlib
import os
import threading
import time
from collections.abc import Iterator

from slurm_profile.record.wrapper import channel
from slurm_profile.record.wrapper.channel import ENTER, LEAVE, MARK, WORK
from slurm_profile.slurm import task

MAX_NAME_CHARACTERS = 100
_EXIT_WAIT_S = 0.5


def mark(name: str) -> None:
    """Begin the phase `name`. It lasts until the next mark."""
    _recorders.tell(MARK, str(name)[:MAX_NAME_CHARACTERS])


@contextlib.contextmanager
def phase(name: str) -> Iterator[None]:
    """Make a `with` block, or each call of a decorated function, the phase `name`."""
    name = str(name)[:MAX_NAME_CHARACTERS]
    _recorders.tell(ENTER, name)
    try:
        yield
    finally:
        _recorders.tell(LEAVE, name)


def report_work(work: dict[str, object], parameters: dict[str, str]) -> None:
    """`work` has columns of the table `work`, with times on the monotonic clock."""
    _recorders.tell(WORK, work, parameters)


class _Recorders:
    """The recorders of this process.

    There may be several, as when a wrapped script wraps a command again.
    """

    def __init__(self) -> None:
        self._senders: list[channel.Sender] | None = None
        self.forget()

    def forget(self) -> None:
        """Close the connections. A forked child makes its own, so that its blocks end with it."""
        for sender in self._senders or ():
            sender.connection.close()
        self._senders = None
        self._lock = threading.RLock()
        self._rank = task.rank()

    def tell(self, kind: str, *content: object) -> None:
        with self._lock:
            # Another task records for this one, and may have started after we first looked.
            if self._senders is None or (kind == WORK and not self._senders):
                self._senders = _find()
            for sender in self._senders:
                sender.send(kind, time.monotonic(), self._rank, *content)

    def close(self) -> None:
        for sender in self._senders or ():
            sender.flush(_EXIT_WAIT_S)
        self.forget()


def _find() -> list[channel.Sender]:
    found: dict[int | None, channel.Sender] = {}
    with contextlib.suppress(OSError):
        for address in _addresses():
            connection = channel.connect(address)
            # One recorder listens both at its step's address and at its process's.
            if connection and channel.peer(connection) in found:
                connection.close()
            elif connection:
                found[channel.peer(connection)] = channel.Sender(connection)
    return list(found.values())


def _addresses() -> Iterator[str]:
    if task.in_srun():
        yield channel.step_address("marks")
    pid = os.getppid()
    while pid:
        address, pid = channel.process_address(pid)
        yield address


_recorders = _Recorders()
os.register_at_fork(after_in_child=_recorders.forget)
atexit.register(_recorders.close)
