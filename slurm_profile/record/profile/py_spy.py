"""Have py-spy sample the busy Python processes, a few at a time, without pausing them."""

import functools
import os
import re
import sys
import time
from collections.abc import Iterable

from slurm_profile.collectors.processes.process import cpu_clock_s
from slurm_profile.model.pace import YOUNG_S
from slurm_profile.record.profile.calls import Call, Calls
from slurm_profile.record.profile.stacks import Stacks
from slurm_profile.system.launcher import launcher_path
from slurm_profile.system.program_names import PY_SPY_ARGUMENTS
from slurm_profile.text.units import MIB

# How many py-spy processes run at once, at 5 MiB each. Further busy processes take turns, and those
# that are watched stand for the others.
AT_ONCE = 2
# py-spy prints only when it ends, so it runs for a window of time, and is then started again.
_YOUNG_WINDOW_S = 15
_LONGEST_WINDOW_S = 120
_TURNS = 12
# Samples a second while the job is young. Later they may cost this share of its CPU time.
_YOUNG_RATE = 100
_LATER_RATE = 20
_COST_SHARE = 0.002
_USUAL_SAMPLE_S = 200e-6
# A process is sampled once it has used this much CPU time, and while it keeps this many cores busy.
_LEAST_S = 0.1
_BUSY_CORES = 0.05
# A script may run thousands of short Pythons. After `_FREE_STARTS`, py-spy is started only once for
# each `_EARNED_S` of their CPU time.
_FREE_STARTS = 50
_EARNED_S = 10
_MOST_FAILURES = 3
_LEAST_BYTES = 16 * MIB
_MOST_UNSEEN_S = 1.0


class _Process:
    def __init__(self) -> None:
        self.cpu_s = self.watched_at_s = self.cores = 0.0
        self.failures = 0


class _Window:
    """One run of py-spy. It stands for `all_s` of CPU time."""

    def __init__(self, rate: int) -> None:
        self.rate = rate
        self.began_s = time.monotonic()
        self.call: Call | None = None
        self.all_s = 0.0
        self.turn_s = 0.0


class PythonSampler:
    """Runs py-spy on a job's Python processes. `cpu_s` is the time that `stacks` stand for."""

    def __init__(self, calls: Calls) -> None:
        self.stacks = Stacks()
        self.cpu_s = 0.0
        self.problem: str | None = None
        self._calls = calls
        self._program = _find_py_spy()
        self._processes: dict[int, _Process] = {}
        self._windows: dict[int, _Window] = {}
        self._read_s = time.monotonic()
        self._all_s = 0.0
        self._unseen_s = 0.0
        self._sample_s = _USUAL_SAMPLE_S
        self._starts = 0
        self._failures = 0
        self._age_s = 0.0
        self._is_allowed = True

    @property
    def scale(self) -> float:
        """The factor that makes the times of `stacks` add up to `cpu_s`."""
        return self.cpu_s / self.stacks.total_s if self.stacks.total_s else 0.0

    def update(self, pids: Iterable[int], age_s: float, room_bytes: float) -> None:
        """`pids` are processes that are now known to run Python."""
        for pid in pids:
            self._processes.setdefault(pid, _Process())
        self._age_s = age_s
        self._is_allowed = room_bytes > _LEAST_BYTES
        self._share_out_cpu_time()
        now_s = time.monotonic()
        if self._waiting():
            for pid, window in self._windows.items():
                is_idle = pid not in self._processes or self._processes[pid].cores < _BUSY_CORES
                if window.call and (is_idle or now_s > window.began_s + window.turn_s):
                    self._calls.interrupt(window.call)
        self._start_waiting()

    def finish(self) -> None:
        self._is_allowed = False
        self._share_out_cpu_time()
        for window in self._windows.values():
            if window.call:
                self._calls.interrupt(window.call)

    def _share_out_cpu_time(self) -> None:
        now_s, used = time.monotonic(), {}
        for pid, process in list(self._processes.items()):
            if (cpu_s := cpu_clock_s(pid)) is None or cpu_s < process.cpu_s:
                # It has ended some time since the last look.
                used[pid] = self._processes.pop(pid).cores * (now_s - self._read_s) / 2
            else:
                used[pid] = cpu_s - process.cpu_s
                process.cpu_s = cpu_s
                process.cores = min(used[pid] / max(now_s - self._read_s, 0.01), 1)
        all_s = sum(used.values())
        self._read_s = now_s
        self._all_s = self._all_s + all_s
        watched_s = sum(used.get(pid, 0) for pid in self._windows)
        # Watched processes that are idle can't stand for others that work.
        are_typical = watched_s * len(used) > all_s / 4
        if not are_typical:
            self._unseen_s += all_s - watched_s
        for pid, window in self._windows.items():
            window.all_s += used.get(pid, 0) * (all_s / watched_s if are_typical else 1)

    def _waiting(self) -> list[int]:
        """The busy processes that are not being watched, in the order of their turns."""
        found = [
            (each.watched_at_s, pid)
            for pid, each in self._processes.items()
            if each.cpu_s >= _LEAST_S and each.cores >= _BUSY_CORES and pid not in self._windows
            if each.failures < _MOST_FAILURES
        ]
        return [pid for _, pid in sorted(found)]

    def _start_waiting(self) -> None:
        if not self._program:
            self.problem = "py-spy is not installed" if self._processes else None
            return
        for pid in self._waiting()[: AT_ONCE - len(self._windows)]:
            affordable = self._starts < _FREE_STARTS + self._all_s / _EARNED_S
            if self._is_allowed and affordable and self._failures < 4 * _MOST_FAILURES:
                self._start(self._program, pid)

    def _start(self, program: str, pid: int) -> None:
        cores = sum(each.cores for each in self._processes.values())
        rate = _COST_SHARE * max(cores / AT_ONCE, self._processes[pid].cores) / self._sample_s
        is_young = self._age_s < YOUNG_S
        window = _Window(_YOUNG_RATE if is_young else max(min(int(rate), _LATER_RATE), 1))
        length_s = _YOUNG_WINDOW_S if is_young else min(self._age_s, _LONGEST_WINDOW_S)
        window.turn_s = length_s / _TURNS
        command = [program, *PY_SPY_ARGUMENTS]
        command += [f"--pid={pid}", f"--rate={window.rate}", f"--duration={round(length_s)}"]
        learn = functools.partial(self._learn, pid)
        window.call = self._calls.start([*command, "-o/dev/stdout"], b"", 3 * length_s, learn)
        self._windows[pid] = window
        self._processes[pid].watched_at_s = window.began_s
        self._starts += 1

    def _learn(self, pid: int, output: bytes) -> None:
        self._share_out_cpu_time()
        window, text = self._windows.pop(pid), output.decode("utf-8", "replace")
        if re.search(r"(?m)^py-spy> Wrote .* Samples: [1-9]", text):
            # A process that waits for a CPU looks busy too, so its samples share its CPU time.
            count = sum(map(int, re.findall(r"(?m)\) (\d+)$", text)))
            self.stacks.add(
                text, window.all_s / count if window.all_s and count else 1 / window.rate
            )
            # The time before py-spy had started is taken to be like the rest.
            self.cpu_s += window.all_s + min(self._unseen_s, _MOST_UNSEEN_S)
            self.problem = None
            self._failures = 0
            self._unseen_s = 0.0
            length_s = time.monotonic() - window.began_s
            if length_s > 5 and (cost_s := window.call and cpu_clock_s(window.call.pid)):
                self._sample_s = cost_s / (length_s * window.rate)
        elif pid in self._processes and "py-spy> Wrote" not in text:
            self._processes[pid].failures += 1
            self._failures += 1
            self.problem = (
                "py-spy could not read the process. It needs `kernel.yama.ptrace_scope=0`, "
                "and a release of Python that it knows"
            )
            return  # The next look tries again.
        self._start_waiting()


def _find_py_spy() -> str | None:
    folders = [os.path.dirname(path) for path in (launcher_path(), sys.executable) if path]
    paths = (os.path.join(folder, "py-spy") for folder in (*folders, *os.get_exec_path()))
    return next((path for path in paths if os.path.isabs(path) and os.access(path, os.X_OK)), None)
