"""The process that passes on the output of a node's tasks, and looks for their rates in it.

It outlives a wrapper that is killed, and any signal but SIGKILL, so that no output is lost. The
pattern runs on the main thread, where a timer can stop it.
"""

import contextlib
import os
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

# Searching delays the output, so it gets `_SEARCH_S` after each pause, and longer at the end.
_PAUSE_S = 1.0
_SEARCH_S = 0.02
_LAST_SEARCH_S = 0.5
# A pattern that takes longer over one piece of the output is backtracking, and skips that piece.
_PIECE_LIMIT_S = 0.1
# Tells the wrapper that output has been lost.
LOST = b"x"


class Pump:
    def __init__(self, pattern: str, tasks: int, reports: socket.socket) -> None:
        self._pattern = pattern
        self._tasks = tasks
        self._sender = channel.Sender(reports)
        self._scanners: dict[int, Scanner] = {}
        self._reported: dict[int, float] = {}
        self._copiers: list[Copier] = []
        self._write_error: OSError | None = None
        self._drained = threading.Event()
        self._admission_lock = threading.Lock()
        self._admitting = True

    def add_task(self, rank: int, descriptors: list[int]) -> None:
        """`descriptors` are the outlet and the destination of each of its detours."""
        scanner = self._scanners[rank] = Scanner(self._pattern)
        for outlet, destination in zip(descriptors[::2], descriptors[1::2], strict=True):
            self._copiers.append(Copier(outlet, destination, scanner.feed, self._on_error))

    def start(self, listener: socket.socket | None, control: socket.socket) -> None:
        """`listener` brings the other tasks, and the wrapper closes `control` when they end."""
        signal.signal(signal.SIGVTALRM, _too_slow)
        threading.Thread(target=self._finish, args=[control], daemon=True).start()
        if listener:
            threading.Thread(target=self._admit, args=[listener], daemon=True).start()

    def run(self, control: socket.socket) -> NoReturn:
        with contextlib.suppress(Exception):  # Whatever happens, the output must flow.
            pause_s = _PAUSE_S
            while not self._drained.wait(pause_s):
                pause_s = _PAUSE_S * max(self._search(_SEARCH_S) / _SEARCH_S, 1)
                self._report()
        self._drained.wait()
        with control, contextlib.suppress(Exception):
            self._conclude(control)
        for copier in self._copiers:
            copier.thread.join()
        os._exit(0)

    def _admit(self, listener: socket.socket) -> None:
        listener.setblocking(True)
        while accepted := channel.accept(listener):
            with contextlib.suppress(Exception), socket.socket(fileno=accepted.detach()) as task:
                task.settimeout(1)
                rank, descriptors, flags, _ = socket.recv_fds(task, 32, 4)
                with self._admission_lock:
                    if self._admitting and not flags & socket.MSG_CTRUNC:
                        self.add_task(int(rank), descriptors)
                        task.send(b"!")

    def _finish(self, control: socket.socket) -> None:
        with contextlib.suppress(OSError):
            control.recv(1)
        with self._admission_lock:
            self._admitting = False
        for copier in self._copiers:
            copier.drain()
        self._drained.set()

    def _conclude(self, control: socket.socket) -> None:
        self._search(_LAST_SEARCH_S)
        problem = self._report()
        if any(s.text is None and (s.has_skipped or s.is_behind) for s in self._scanners.values()):
            problem = problem or "the pattern is too slow for this output"
        if len(self._scanners) < self._tasks:
            problem = "the output of some tasks could not be reached"
        if self._write_error:
            problem = f"some of the output could not be written: {cause(self._write_error)}"
        if problem:
            self._sender.send(channel.PROBLEM, time.monotonic(), 0, problem)
        self._sender.flush(1)
        if self._write_error:
            control.send(LOST)

    def _search(self, limit_s: float) -> float:
        """Search the tasks' output in turns, for up to `limit_s`. Returns how long that took."""
        began_s = time.monotonic()
        while behind := [each for each in list(self._scanners.values()) if each.is_behind]:
            for scanner in behind:
                if time.monotonic() > began_s + limit_s:
                    return time.monotonic() - began_s
                number, lines = scanner.next_piece()
                try:
                    if text := _within_limit(scanner.search, lines):
                        scanner.take(number, text)
                except TimeoutError:
                    scanner.has_skipped = True
        return time.monotonic() - began_s

    def _report(self) -> str | None:
        """Send each task's rate. Returns why one has none, if its text can't be read."""
        for rank, scanner in list(self._scanners.items()):
            try:
                rate = scanner.rate()
            except ValueError as error:
                return str(error)
            if rate is not None and rate != self._reported.get(rank):
                self._reported[rank] = rate
                work = {"source": FROM_OUTPUT, "rate": rate}
                self._sender.send(channel.WORK, time.monotonic(), rank, work, {})
        return None

    def _on_error(self, error: OSError) -> None:
        self._write_error = error


def _within_limit(search: Callable[[bytes], str | None], lines: bytes) -> str | None:
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGVTALRM])
        signal.setitimer(signal.ITIMER_VIRTUAL, _PIECE_LIMIT_S)
        return search(lines)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGVTALRM])


def _too_slow(number: int, frame: object) -> None:
    raise TimeoutError
