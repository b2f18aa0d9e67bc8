"""The recorder's end of the channel on which the workload tells of phases and work."""

import _socket
import contextlib
import os
from collections.abc import Iterator
from typing import Any

from slurm_profile.record.wrapper import channel
from slurm_profile.slurm import task

# Each connection costs a descriptor, and the recorder must not run out of those.
_MOST_CONNECTIONS = 512
_MOST_LINE_BYTES = _CHUNK_BYTES = 1 << 16


class Inbox:
    """The sockets on which the workload's messages wait. Make it before the workload starts."""

    def __init__(self) -> None:
        addresses = [channel.step_address("marks")] if task.shares_recorder() else []
        with contextlib.suppress(OSError):
            addresses.append(channel.process_address(os.getpid())[0])
        self._listeners = list(filter(None, map(channel.listen, addresses)))
        self._unread: dict[_socket.socket, bytes] = {}

    def add(self, connection: _socket.socket) -> None:
        connection.setblocking(False)
        self._unread[connection] = b""

    def descriptors(self) -> list[int]:
        return [each.fileno() for each in (*self._listeners, *self._unread)]

    def read(self) -> Iterator[tuple[object, list[Any] | None]]:
        """Each waiting message with its sender, and None for a sender that has gone."""
        for connection in list(self._unread):
            yield from self._read_from(connection)
        for listener in self._listeners:
            while accepted := channel.accept(listener):
                if len(self._unread) >= _MOST_CONNECTIONS:
                    accepted.close()
                    continue
                self.add(accepted)
                yield from self._read_from(accepted)

    def _read_from(self, connection: _socket.socket) -> Iterator[tuple[object, list[Any] | None]]:
        import json

        for _ in range(16):  # A sender that never pauses must not keep us from sampling.
            try:
                chunk = connection.recv(_CHUNK_BYTES)
            except BlockingIOError:
                return
            except OSError:
                chunk = b""
            *lines, self._unread[connection] = (self._unread[connection] + chunk).split(b"\n")
            for line in lines:
                with contextlib.suppress(ValueError):
                    yield connection, json.loads(line)
            if not chunk or len(self._unread[connection]) > _MOST_LINE_BYTES:
                del self._unread[connection]
                connection.close()
                yield connection, None
                return
