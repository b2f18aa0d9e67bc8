"""Under Yama, answer `profjob stacks`, which may not read the job's processes itself."""

import _socket
import contextlib
import json
import os
import select
import zlib
from collections.abc import Container, Mapping

from slurm_profile.record.profile.source import ProfiledJob
from slurm_profile.record.profile.wall.python import Position
from slurm_profile.record.wrapper import channel

_MOST_WAITING = 8
_BUFFER_BYTES = 1 << 20


class Askers:
    """Whoever of our user's connects is sent the stacks, after the sampler's next batch."""

    def __init__(self, job: ProfiledJob) -> None:
        self._job = job
        self._waiting: list[_socket.socket] = []
        self._listener = channel.listen(channel.stacks_address(os.getpid()))
        if self._listener:
            job.waiter.register(self._listener.fileno(), select.EPOLLIN)

    @property
    def are_waiting(self) -> bool:
        return bool(self._waiting)

    def accept(self, ready: Container[int]) -> bool:
        """Whether someone new has asked."""
        if not (self._listener and self._listener.fileno() in ready):
            return False
        while connection := channel.accept(self._listener):
            self._waiting.append(connection)
        while len(self._waiting) > _MOST_WAITING:
            self._waiting.pop(0).close()
        return True

    def answer(self, positions: Mapping[int, Position]) -> None:
        rows = [
            (pid, at.latest.letter, at.latest.kind, at.latest.cause, at.latest.call, at.frames)
            for pid, at in positions.items()
        ]
        data = zlib.compress(json.dumps(rows).encode(), 1)  # It must fit the socket at once.
        while self._waiting:
            with contextlib.closing(self._waiting.pop()) as asker, contextlib.suppress(OSError):
                asker.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, _BUFFER_BYTES)
                asker.send(data, _socket.MSG_NOSIGNAL)

    def close(self) -> None:
        self.answer({})
        if self._listener:
            self._job.waiter.unregister(self._listener.fileno())
            self._listener.close()
            self._listener = None
