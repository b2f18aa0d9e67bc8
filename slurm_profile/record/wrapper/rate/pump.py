"""The process that passes on the output of a node's tasks, and looks for their rates in it.

It outlives a wrapper that is killed, and any signal but SIGKILL, so that no output is lost. The
pattern runs on the main thread, where a timer can stop it.
"""

import contextlib
import os
import queue
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from slurm_profile.errors import cause
from slurm_profile.model.recording import FROM_OUTPUT
from slurm_profile.record.wrapper import channel
from slurm_profile.record.wrapper.rate.pattern import Scanner
from slurm_profile.record.wrapper.rate.streams import Copier

# A pattern that takes more CPU time than this over one chunk is backtracking without end.
_PATTERN_LIMIT_S = 0.5
_REPORT_INTERVAL_S = 1.0


class Pump:
    def __init__(self, pattern: str, tasks: int, reports: socket.socket) -> None:
        self._pattern, self._tasks = pattern, tasks
        self._sender = channel.Sender(reports)
        self._scanners: dict[int, Scanner] = {}
        self._copiers: list[Copier] = []
        self._chores: queue.Queue[Callable[[], None]] = queue.Queue(64)
        self._problem: str | None = None
        self._report_at_s = 0.0
        self._door, self._admitting = threading.Lock(), True

    def add_task(self, rank: int, descriptors: list[int]) -> None:
        """`descriptors` are the outlet and the destination of each of its detours."""
        scanner = self._scanners[rank] = Scanner(self._pattern)

        def on_chunk(stream: Copier, chunk: bytes) -> None:
            self._chores.put(lambda: self._scan(scanner, stream, chunk))

        for outlet, destination in zip(descriptors[::2], descriptors[1::2], strict=True):
            self._copiers.append(Copier(outlet, destination, on_chunk, self._on_error))

    def start(self, listener: socket.socket | None, control: socket.socket) -> None:
        """`listener` brings the other tasks, and the wrapper closes `control` when they end."""
        signal.signal(signal.SIGVTALRM, _too_slow)
        threading.Thread(target=self._finish, args=[control], daemon=True).start()
        if listener:
            threading.Thread(target=self._admit, args=[listener], daemon=True).start()

    def run(self) -> NoReturn:
        while True:
            with contextlib.suppress(Exception):  # Whatever happens, the output must flow.
                self._chores.get()()

    def _admit(self, listener: socket.socket) -> None:
        listener.setblocking(True)
        while accepted := channel.accept(listener):
            with contextlib.suppress(Exception), socket.socket(fileno=accepted.detach()) as task:
                task.settimeout(1)
                rank, descriptors, flags, _ = socket.recv_fds(task, 32, 4)
                with self._door:
                    if self._admitting and not flags & socket.MSG_CTRUNC:
                        self.add_task(int(rank), descriptors)
                        task.send(b"!")

    def _finish(self, control: socket.socket) -> None:
        with contextlib.suppress(OSError):
            control.recv(1)
        with self._door:
            self._admitting = False
        for copier in self._copiers:
            copier.drain()
        self._chores.put(lambda: self._conclude(control))
        for copier in self._copiers:
            copier.thread.join()
        self._chores.put(lambda: os._exit(0))

    def _conclude(self, control: socket.socket) -> None:
        with control:
            if len(self._scanners) < self._tasks:
                self._problem = self._problem or "the output of some tasks could not be reached"
            self._problem = self._problem or self._report()
            if self._problem:
                self._sender.send(channel.PROBLEM, time.monotonic(), 0, self._problem)
            self._sender.flush(1)

    def _scan(self, scanner: Scanner, stream: Copier, chunk: bytes) -> None:
        if self._problem:
            return
        try:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGVTALRM])
            signal.setitimer(signal.ITIMER_VIRTUAL, _PATTERN_LIMIT_S)
            scanner.feed(stream, chunk)
        except TimeoutError:
            self._problem = "the pattern is too slow for this output"
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGVTALRM])
        if scanner.text and time.monotonic() >= self._report_at_s:
            self._report_at_s = time.monotonic() + _REPORT_INTERVAL_S
            self._report()

    def _report(self) -> str | None:
        """Send each task's rate. Returns why one has none, if its text can't be read."""
        for rank, scanner in list(self._scanners.items()):
            try:
                rate = scanner.rate()
            except ValueError as error:
                return str(error)
            if rate is not None:
                work = {"source": FROM_OUTPUT, "rate": rate}
                self._sender.send(channel.WORK, time.monotonic(), rank, work, {})
        return None

    def _on_error(self, error: OSError) -> None:
        self._problem = f"some of the output could not be written: {cause(error)}"


def _too_slow(number: int, frame: object) -> None:
    raise TimeoutError
