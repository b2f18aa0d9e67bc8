"""Under Yama, get the memory of a node's other tasks from the parents that they have kept.

`task_parent.py` is the other end.
"""

import _socket
import array
import contextlib
import os
import select
from collections.abc import Container, Iterator

from slurm_profile.collectors.processes.tree import Member
from slurm_profile.collectors.stacks.permission import ONLY_ANCESTORS, ptrace_scope
from slurm_profile.record.profile.source import ProfiledJob
from slurm_profile.record.wrapper import channel
from slurm_profile.slurm import task

# A parent may need this long to find us.
_CONNECTING_S = 3


class TaskParents:
    def __init__(self, job: ProfiledJob) -> None:
        self._job = job
        self._connections: dict[int, _socket.socket] = {}
        self._listener = None
        if job.user is None and task.other_local_tasks() and ptrace_scope() == ONLY_ANCESTORS:
            self._listener = channel.listen(channel.step_address(channel.MEMORY))
        if self._listener:
            job.waiter.register(self._listener.fileno(), select.EPOLLIN)

    def ask(self, member: Member) -> bool:
        """Ask for a process's memory. False if no answer can come, now or on asking again."""
        ancestor: Member | None = member
        while ancestor:
            if connection := self._connections.get(ancestor.pid):
                with contextlib.suppress(OSError):
                    connection.send(member.pid.to_bytes(4, "little"), _socket.MSG_NOSIGNAL)
                return True
            ancestor = self._job.members.get(ancestor.stat.parent)
        return self._listener is not None and member.stat.age_s() < _CONNECTING_S

    def receive(self, ready: Container[int]) -> Iterator[tuple[Member, int]]:
        """The processes whose memory has come, each with its descriptor."""
        for pid, connection in list(self._connections.items()):
            if connection.fileno() in ready:
                yield from self._read(pid, connection)
        if self._listener and self._listener.fileno() in ready:
            while accepted := channel.accept(self._listener):
                if (peer := channel.peer(accepted) or 0) in self._connections:
                    self._drop(peer)
                self._connections[peer] = accepted
                self._job.waiter.register(accepted.fileno(), select.EPOLLIN)

    def close(self) -> None:
        for pid in list(self._connections):
            self._drop(pid)
        if self._listener:
            self._job.waiter.unregister(self._listener.fileno())
            self._listener.close()
            self._listener = None

    def _read(self, pid: int, connection: _socket.socket) -> Iterator[tuple[Member, int]]:
        try:
            data, extras, _, _ = connection.recvmsg(
                4, _socket.CMSG_SPACE(4), _socket.MSG_CMSG_CLOEXEC
            )
        except OSError:
            data, extras = b"", []
        if not data:
            self._drop(pid)
        for _, _, descriptors in extras:
            memory = array.array("i", descriptors)[0]
            if member := self._job.members.get(int.from_bytes(data, "little")):
                yield member, memory
            else:
                os.close(memory)

    def _drop(self, pid: int) -> None:
        connection = self._connections.pop(pid)
        self._job.waiter.unregister(connection.fileno())
        connection.close()
