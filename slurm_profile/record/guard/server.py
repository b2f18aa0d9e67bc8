"""The guard's thread in a wrapper, which answers the calls of a node's tasks."""

import contextlib
import json
import os
import select
import socket
import struct
import threading
import time
from collections.abc import Callable

from slurm_profile.collectors.processes.process import read_thread_schedule
from slurm_profile.record.guard.bounds import Bounds
from slurm_profile.record.guard.client import START_S, step_address, wrapper_address
from slurm_profile.record.guard.policy import Policy
from slurm_profile.record.wrapper import channel
from slurm_profile.slurm import task
from slurm_profile.system import seccomp

# How often a guard that has outlived its wrapper looks whether any task is left.
_TASKS_POLL_MS = 100


class Guard:
    """Serves the wrapper's own workload, and the node's other tasks if it records for them.

    It lives in the wrapper, whose use is not counted as the job's, and which may read the memory
    of its descendants even where Yama is on.
    """

    def __init__(self) -> None:
        addresses = [wrapper_address(os.getpid())]
        if task.other_local_tasks():
            addresses.append(step_address())
        listening = filter(None, map(channel.listen, addresses))
        self._sockets = {each.fileno(): each for each in listening}
        self._policies: dict[int, Policy] = {}
        self._said: set[str] = set()
        self._poll = self._new_poll()
        self._serving = threading.Lock()

    def start(self) -> None:
        """Begin to answer calls. Call it once the workload has been forked."""
        threading.Thread(target=self._serve, daemon=True).start()

    @property
    def is_needed(self) -> bool:
        """Whether any guarded process is left. Without the guard, it could write to no file."""
        return bool(self._policies)

    def go_on_in_child(self, has_tasks: Callable[[], bool]) -> None:
        """Leave the node's other tasks to a child, so that the wrapper can end before them."""
        # The lock is never released, so our thread answers no more calls.
        self._serving.acquire()
        if os.fork():
            return
        try:
            # The parent's thread was inside the old poll object, which admits no second caller.
            self._poll = self._new_poll()
            while has_tasks():
                ready, queued_s = self._wait(_TASKS_POLL_MS)
                self._handle(ready, queued_s)
            for policy in self._policies.values():
                policy.close()
        finally:
            os._exit(0)

    def _new_poll(self) -> "select.poll":
        poll = select.poll()
        for descriptor in (*self._sockets, *self._policies):
            poll.register(descriptor, select.POLLIN)
        return poll

    def _serve(self) -> None:
        while True:
            ready, queued_s = self._wait(None)
            with self._serving:
                self._handle(ready, queued_s)

    def _wait(self, timeout_ms: int | None) -> tuple[list[tuple[int, int]], float]:
        """The descriptors that are ready, and how long we then had to wait for a CPU."""
        pid, thread = os.getpid(), threading.get_native_id()
        before_s = read_thread_schedule(pid, thread).wait_s
        ready = self._poll.poll(timeout_ms)
        return ready, max(read_thread_schedule(pid, thread).wait_s - before_s, 0)

    def _handle(self, ready: list[tuple[int, int]], queued_s: float) -> None:
        for descriptor, events in ready:
            with contextlib.suppress(OSError, ValueError):
                if descriptor in self._sockets:
                    self._admit(descriptor)
                elif events & select.POLLIN:
                    self._answer(descriptor, queued_s)
                else:  # The task's last process has ended.
                    self._poll.unregister(descriptor)
                    self._policies[descriptor].close()
                    del self._policies[descriptor]

    def _admit(self, descriptor: int) -> None:
        if not (accepted := channel.accept(self._sockets[descriptor])):
            return
        with socket.socket(fileno=accepted.detach()) as connection:
            connection.settimeout(START_S)
            # The wrapper's main thread closes every inheritable descriptor, so this must be none.
            _, (rights,), _, _ = connection.recvmsg(1, socket.CMSG_LEN(4), socket.MSG_CMSG_CLOEXEC)
            (listener,) = struct.unpack("i", rights[2])
            with connection.makefile("rb") as stream:
                bounds = Bounds(*json.loads(stream.readline()))
        self._policies[listener] = Policy(listener, bounds, self._said)
        self._poll.register(listener, select.POLLIN)

    def _answer(self, listener: int, queued_s: float) -> None:
        policy, started_s = self._policies[listener], time.monotonic()
        call = seccomp.receive(listener)
        try:
            result = policy.result_of(call)
        except Exception:  # noqa: BLE001 - the trial must not hang, and Landlock still holds
            result = None
        policy.delay_s += queued_s + time.monotonic() - started_s
        seccomp.answer(listener, call, result)
