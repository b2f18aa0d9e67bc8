"""Run a program that helps with the profile, and gather what it prints without waiting for it."""

import contextlib
import os
import select
import sys
import time
from collections.abc import Callable

from slurm_profile.record.children import Children
from slurm_profile.system.privilege import Identity, become

_MOST_BYTES = 8 << 20
# A call inherits only the variables that Python needs to find profjob.
_KEPT = ("PYTHON", "LD_LIBRARY_PATH", "PROFJOB_GIVEN_PYTHONPATH")


class Calls:
    """The programs that are running. With a `user`, they run as that user and not as root."""

    def __init__(self, waiter: select.epoll, children: Children, user: Identity | None) -> None:
        self.running: dict[int, Call] = {}
        self._waiter = waiter
        self._children = children
        self._user = user

    def start(
        self, command: list[str], data: bytes, limit_s: float, on_end: Callable[[bytes], None]
    ) -> "Call":
        """Run a command with `data` on its input. `on_end` gets its output once it has ended."""
        (theirs_in, send), (receive, theirs_out) = os.pipe(), os.pipe()
        os.set_blocking(send, False)
        os.write(send, data)
        pid = self.spawn(command, theirs_in, theirs_out)
        for descriptor in (theirs_in, send, theirs_out):
            os.close(descriptor)
        self._waiter.register(receive, select.EPOLLIN)
        call = self.running[receive] = Call(pid, time.monotonic() + limit_s, on_end)
        return call

    def spawn(self, command: list[str], stdin: int, stdout: int) -> int:
        """Start a program whose streams the caller looks after, and return its id for `end`."""
        if self._user:
            command = [sys.executable, "-P", "-m", __name__, *map(str, self._user), *command]
        environment = {k: v for k, v in os.environ.items() if k.startswith(_KEPT)}
        pid = self._children.spawn_helper(command, environment, stdin, stdout, deaf=True)
        # If the job's memory runs out, the kernel should kill this first.
        with contextlib.suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "wb") as file:
            file.write(b"1000")
        return pid or 0

    def end(self, pid: int) -> None:
        self._children.kill_helper(pid)

    def receive(self, descriptor: int) -> None:
        call, chunk = self.running[descriptor], os.read(descriptor, 1 << 16)
        call.output += chunk
        if not chunk or len(call.output) > _MOST_BYTES:
            self._end(descriptor)

    def stop(self, due_by_s: float) -> None:
        """Kill the calls that should have ended by that time."""
        for descriptor in [d for d, call in self.running.items() if call.deadline_s <= due_by_s]:
            self._end(descriptor)

    def kill(self, call: "Call") -> None:
        """End one call now. Its `on_end` gets what it has printed so far."""
        for descriptor in [d for d, running in self.running.items() if running is call]:
            self._end(descriptor)

    def _end(self, descriptor: int) -> None:
        call = self.running.pop(descriptor)
        self._children.kill_helper(call.pid)
        self._waiter.unregister(descriptor)
        os.close(descriptor)
        call.on_end(bytes(call.output))


class Call:
    def __init__(self, pid: int, deadline_s: float, on_end: Callable[[bytes], None]) -> None:
        self.pid = pid
        self.deadline_s = deadline_s
        self.on_end = on_end
        self.output = bytearray()


if __name__ == "__main__":
    become(Identity(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]))
    os.execv(sys.argv[4], sys.argv[4:])
