"""Start the workload, see it to its end, and end as it did. Nothing here waits on a file system."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterable
from typing import NoReturn

from slurm_profile.record.children import Children
from slurm_profile.record.wrapper.channel import above_streams
from slurm_profile.record.wrapper.command import NOT_EXECUTABLE, become
from slurm_profile.record.wrapper.options import Options
from slurm_profile.record.wrapper.relay import RELAYED, Relay, from_slurm
from slurm_profile.slurm.states import shell_exit_code
from slurm_profile.system.files import list_folder

_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
_AWAITED = RELAYED | {signal.SIGCHLD}
_STOPS = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
# Slurm's SIGTERM may end the workload just before it reaches us.
_STRAGGLER_S = 0.1


class Workload:
    """The wrapped command's process.

    Making one forks. If that raises, nothing has changed and the command has not run.
    """

    def __init__(
        self,
        command: list[str],
        environment: dict[bytes, bytes],
        options: Options,
        before_exec: Callable[[], None] | None = None,
    ) -> None:
        self.children = Children()
        self.terminated_by_slurm = self.was_asked_to_end = False
        self.status = 0
        self._relay: Relay | None = None
        self._stop_signal: int | None = None
        self._continued = False
        # As subreaper we inherit its orphans, whose use would otherwise be lost to init.
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        self._exec_failed, report = os.pipe()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self.start_time = time.time()
        self.started_s = time.monotonic()
        try:
            self.pid = os.fork()
        except OSError:
            _restore(mask, on_child)
            raise
        if self.pid == 0:
            status = NOT_EXECUTABLE
            try:
                _restore(mask, on_child)
                os.close(self._exec_failed)
                if before_exec:
                    before_exec()
                status = become(command, environment, options)
                os.write(report, b"!")
            finally:
                os._exit(status)
        os.close(report)

    def step_aside(self, is_batch_script: bool) -> None:
        """Close our copies of the workload's descriptors, so that readers see it close them."""
        self._exec_failed = above_streams(self._exec_failed)
        had_stderr = _is_inherited(2)
        for descriptor in map(int, list_folder("/proc/self/fd")):
            if descriptor > 2 and _is_inherited(descriptor):
                os.close(descriptor)
        nothing = os.open(os.devnull, os.O_RDWR)
        silenced = (0, 1) if had_stderr else (0, 1, 2)
        for descriptor in silenced:
            os.dup2(nothing, descriptor)
        self._relay = Relay(self.pid, is_batch_script, self.children)

    def wait_for_exec(self) -> bool:
        """Whether the command could be run. Call it once."""
        return not os.read(self._exec_failed, 1)

    def wait(self, on_terminate: Callable[[], None]) -> None:
        """Relay signals until the workload ends."""
        while self.pid not in (statuses := self.children.reap()):
            self._follow_stop()
            info = signal.sigwaitinfo(_AWAITED)
            if info.si_signo == signal.SIGCHLD:
                continue
            self._continued |= info.si_signo == signal.SIGCONT
            if info.si_signo == signal.SIGTERM:
                self.was_asked_to_end = True
                on_terminate()
            if self._relay is None:
                os.kill(self.pid, info.si_signo)
                continue
            for each in self._relay.pass_on(info):
                self._note(each)
        self.status = statuses[self.pid]
        killed = os.WIFSIGNALED(self.status) and os.WTERMSIG(self.status) == signal.SIGTERM
        self.idle(_STRAGGLER_S if killed and not self.terminated_by_slurm else 0)

    def idle(self, seconds: float) -> None:
        """Wait after the workload has ended, and note if Slurm terminates the job meanwhile."""
        if info := signal.sigtimedwait([signal.SIGTERM], seconds):
            self._note(info)
        self.children.reap()

    def was_stopped(self) -> bool:
        """Whether it has been stopped since the last call. Any thread may ask."""
        continued = self._continued
        self._continued = False
        try:
            if os.waitid(os.P_PID, self.pid, os.WCONTINUED | os.WNOHANG):
                return True
            options = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT
            child = os.waitid(os.P_PID, self.pid, options)
            if child is None or child.si_code == os.CLD_STOPPED:
                return child is not None
        except ChildProcessError:
            pass
        # The workload has ended, so go by whether we ourselves were continued.
        return continued or signal.SIGCONT in signal.sigpending()

    def exit_alike(self) -> NoReturn:
        """End this process with the workload's status or signal."""
        if self._relay:
            self._relay.dismiss()
        if os.WIFSIGNALED(self.status):
            number = os.WTERMSIG(self.status)
            _forbid_core_dump()  # Ours would replace the workload's.
            _raise_default(number)
            os._exit(shell_exit_code(0, number))
        os._exit(os.WEXITSTATUS(self.status))

    def _note(self, info: signal.struct_siginfo) -> None:
        if info.si_signo in (*_STOPS, signal.SIGCONT):
            self._continued |= info.si_signo == signal.SIGCONT
            self._stop_signal = info.si_signo if info.si_signo in _STOPS else None
        elif info.si_signo == signal.SIGTERM and from_slurm(info):
            self.terminated_by_slurm = True

    def _follow_stop(self) -> None:
        """After Ctrl-Z, stop once the workload has, so that the shell takes over."""
        if self._stop_signal is None or signal.SIGCONT in signal.sigpending():
            return
        with contextlib.suppress(ChildProcessError):
            if os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT):
                number = self._stop_signal
                self._stop_signal = None
                _raise_default(number)


def _raise_default(number: int) -> None:
    with contextlib.suppress(OSError, ValueError):  # SIGKILL has no handler to reset.
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def _restore(mask: Iterable[int], on_child: object) -> None:
    if on_child == signal.SIG_IGN:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _is_inherited(descriptor: int) -> bool:
    """Python opens its own descriptors as not inheritable."""
    try:
        return os.get_inheritable(descriptor)
    except OSError:
        return False


def _forbid_core_dump() -> None:
    with contextlib.suppress(ImportError, OSError, ValueError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _prctl(_PR_SET_DUMPABLE, 0)


def _prctl(option: int, value: int) -> None:
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        zero = ctypes.c_ulong(0)
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), zero, zero, zero)
