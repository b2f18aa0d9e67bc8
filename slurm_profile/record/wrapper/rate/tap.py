"""Lead a task's output through the node's pump. If that can't be done, the output is left alone."""

import contextlib
import os
import signal
import socket
import time
from typing import NoReturn

from slurm_profile.record.waiting import readable
from slurm_profile.record.wrapper import channel
from slurm_profile.record.wrapper.rate.pump import LOST, Pump
from slurm_profile.record.wrapper.rate.streams import Detour, divert, make_detours
from slurm_profile.slurm import task
from slurm_profile.system.files import list_folder

# How long a task waits for the node's first, which starts at the same moment.
_JOIN_WAIT_S = 5
_ENDING_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT}


class Tap:
    """The way from the workload's output to its scanner.

    Making one forks the pump, so do it before there are threads. It may raise OSError.
    """

    def __init__(self, pattern: str) -> None:
        self._detours = make_detours()
        (self.reports, reports), (self._control, control) = _pair(), _pair()
        followers = task.other_local_tasks()
        listener = channel.listen(channel.step_address("output")) if followers else None
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self.pid = os.fork()
            if self.pid == 0:
                socket_listener = socket.socket(fileno=listener.detach()) if listener else None
                self._pump(Pump(pattern, 1 + followers, reports), reports, socket_listener, control)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for theirs in filter(None, (reports, control, listener)):
            theirs.close()
        for descriptor in _far_ends(self._detours):
            os.close(descriptor)
        if not self._control.recv(1):
            raise OSError("the process that reads the output did not start")

    def divert(self) -> None:
        """Redirect the output to the pump. It runs in the workload, just before `exec`."""
        divert(self._detours)

    def step_aside(self) -> None:
        for detour in self._detours:
            os.close(detour.inlet)

    def drain(self) -> bool:
        """Wait until the output is passed on, and return whether any could not be written.

        Like the workload, we wait for a slow reader.
        """
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)
            while not readable([self._control.fileno()], time.monotonic() + 0.5):
                if _ENDING_SIGNALS & signal.sigpending():
                    return False
            return self._control.recv(1) == LOST
        return False

    def _pump(
        self,
        pump: Pump,
        reports: socket.socket,
        listener: socket.socket | None,
        control: socket.socket,
    ) -> NoReturn:
        try:
            os.setsid()  # Out of reach of Ctrl-Z.
            sockets = (each.fileno() for each in (reports, listener, control) if each)
            kept = {*_far_ends(self._detours), *sockets}
            nothing = os.open(os.devnull, os.O_RDWR)
            for stream in (0, 1, 2):
                os.dup2(nothing, stream)
            for descriptor in set(map(int, list_folder("/proc/self/fd"))) - kept - {0, 1, 2}:
                with contextlib.suppress(OSError):
                    os.close(descriptor)
            pump.add_task(task.rank(), _far_ends(self._detours))
            pump.start(listener, control)
            control.send(b"!")
            pump.run(control)
        finally:
            os._exit(1)


def join_tap() -> None:
    """Hand this task's output to the pump of the task that records for it."""
    deadline = time.monotonic() + _JOIN_WAIT_S
    while not (connection := channel.connect(channel.step_address("output"))):
        if time.monotonic() > deadline:
            return
        time.sleep(0.01)
    with socket.socket(fileno=connection.detach()) as pump:
        pump.settimeout(_JOIN_WAIT_S)
        detours = make_detours()
        socket.send_fds(pump, [str(task.rank()).encode()], _far_ends(detours))
        if pump.recv(1):
            divert(detours)


def _far_ends(detours: list[Detour]) -> list[int]:
    return [end for detour in detours for end in (detour.outlet, detour.destination)]


def _pair() -> tuple[socket.socket, socket.socket]:
    first, second = (channel.above_streams(end.detach()) for end in socket.socketpair())
    return socket.socket(fileno=first), socket.socket(fileno=second)
