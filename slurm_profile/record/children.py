"""Wait for our children, and keep the workload's use apart from our own and our helpers'."""

import _thread
import os
import signal
from collections import deque
from typing import Any

from slurm_profile.collectors.base import Reading
from slurm_profile.collectors.processes.process import (
    IO_FIELDS,
    Reaped,
    cpu_clock_s,
    read_children_io,
    read_stat,
)

# An ended thread of ours would count as a child, which is why the recorder's threads never end.
_SELF = "/proc/self"
_SYSTEM_PATH = ("/usr/bin", "/bin")
# Enough to name the commands that end between two samples, and bounded if sampling has stopped.
_MAX_ENDED = 1000
_RECENT_HELPERS = 8


class Children:
    """The recorder's child processes.

    Only the main thread waits for them. Any thread may start a helper or read the totals.
    """

    def __init__(self) -> None:
        self.helpers: set[int] = set()
        # The helpers that were started last, even if they have ended.
        self.recent_helpers: deque[int] = deque(maxlen=_RECENT_HELPERS)
        self.helpers_cpu_s = 0.0
        self.high_water_bytes = 0
        self._latest: list[Reaped] = []
        self._lock = _thread.allocate_lock()
        # The I/O of ended children that is not the workload's: that of our helpers, and of any
        # children that this process had before it became profjob.
        self._foreign_io = read_children_io(_SELF) or [0] * len(IO_FIELDS)
        self._io_is_stale = True
        self._reaped: Reading = dict.fromkeys(
            ("cpu_user_s", "cpu_system_s", "major_faults", "minor_faults", "context_switches"), 0
        )

    def spawn_helper(
        self,
        command: list[str],
        environment: dict[str, str],
        stdin: int | None = None,
        stdout: int | None = None,
        sentinel: bool = False,
        deaf: bool = False,
    ) -> int | None:
        """Start a helper process, and return its id, or None if it can't be started.

        One that is `deaf` blocks every signal. A `sentinel` is deaf, and shares our process group.
        """
        actions = [
            (os.POSIX_SPAWN_OPEN, target, os.devnull, os.O_RDWR, 0)
            if source is None
            else (os.POSIX_SPAWN_DUP2, source, target)
            for target, source in enumerate((stdin, stdout, None))
        ]
        folders = [*_SYSTEM_PATH, *os.get_exec_path()] if sentinel else os.get_exec_path()
        paths = (os.path.join(folder, command[0]) for folder in folders if os.path.isabs(folder))
        path = next((path for path in paths if os.access(path, os.X_OK)), None)
        if path is None:
            return None
        blocked = signal.valid_signals() if sentinel or deaf else ()
        # A group of its own and not a session, which Conda's Python can't start this way.
        group: dict[str, Any] = {} if sentinel else {"setpgroup": 0}
        with self._lock:
            try:
                pid = os.posix_spawn(
                    path, command, environment, file_actions=actions, setsigmask=blocked, **group
                )
            except (OSError, ValueError):
                return None
            self.helpers.add(pid)
            self.recent_helpers.append(pid)
        return pid

    def is_helper(self, pid: int) -> bool:
        with self._lock:
            return pid in self.helpers

    def live_helpers(self) -> list[int]:
        with self._lock:
            return list(self.helpers)

    def kill_helper(self, pid: int, number: int = signal.SIGKILL) -> None:
        with self._lock:
            if pid in self.helpers:
                os.kill(pid, number)

    def reap(self) -> dict[int, int]:
        """Wait for every child that has ended, and return the wait status of each."""
        statuses: dict[int, int] = {}
        while True:
            try:
                child = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:
                child = None
            if child is None:
                return statuses
            with self._lock:
                if child.si_pid in self.helpers:
                    self._reap_helper(child.si_pid)
                else:
                    statuses[child.si_pid] = self._reap_workload(child.si_pid)

    def reaped(self) -> Reading:
        """The use of all of the workload's processes that we have waited for."""
        with self._lock:
            if self._io_is_stale and (io := read_children_io(_SELF)):
                for name, all_, foreign in zip(IO_FIELDS, io, self._foreign_io, strict=True):
                    self._reaped[name] = max(all_ - foreign, 0)
            self._io_is_stale = False
            return dict(self._reaped)

    def take_latest(self) -> list[Reaped]:
        """The workload's processes that we have waited for since the last call."""
        with self._lock:
            latest = self._latest
            self._latest = []
            return latest

    def _reap_workload(self, pid: int) -> int:
        stat, own_s = read_stat(pid), cpu_clock_s(pid)
        if stat and own_s is not None and len(self._latest) < _MAX_ENDED:
            self._latest.append(Reaped(pid, stat.name, own_s, stat.minor_faults))
        _, status, usage = os.wait4(pid, 0)
        self._io_is_stale = True
        self._reaped["cpu_user_s"] += usage.ru_utime
        self._reaped["cpu_system_s"] += usage.ru_stime
        self._reaped["major_faults"] += usage.ru_majflt
        self._reaped["context_switches"] += usage.ru_nvcsw + usage.ru_nivcsw
        self._reaped["minor_faults"] += usage.ru_minflt
        self.high_water_bytes = max(self.high_water_bytes, usage.ru_maxrss * 1024)
        return status

    def _reap_helper(self, pid: int) -> None:
        before = read_children_io(_SELF, at_most=True)
        usage = os.wait4(pid, 0)[2]
        self.helpers.remove(pid)
        self.helpers_cpu_s += usage.ru_utime + usage.ru_stime
        if before and (after := read_children_io(_SELF)):
            for index, (old, new) in enumerate(zip(before, after, strict=True)):
                self._foreign_io[index] += max(new - old, 0)
