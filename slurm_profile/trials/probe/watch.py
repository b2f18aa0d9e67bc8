"""Watch a probe as it runs: note its steps, stop it in time, and write down what was seen."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import sys
import termios
import time
from typing import NamedTuple

from slurm_profile.collectors.processes.process import children_of, read_stat
from slurm_profile.settings.progress import Pattern
from slurm_profile.system.files import replacing
from slurm_profile.trials.probe.counter import Counter, Points

# After it is asked to stop, a program has this long to write its checkpoint.
GRACE_S = 30


class Probe(NamedTuple):
    """How long a probe runs, and what shows its progress. `rate` is the pattern of `--rate`."""

    seconds: float
    pattern: Pattern | None
    rate: str | None
    total: float | None


class Seen(NamedTuple):
    """What a probe showed. Its times count from `start_time`."""

    start_time: float
    points: Points
    total: float | None
    first_rate_s: float | None
    has_finished: bool


class Watch:
    """Watches one probe, which must write to `inlet`.

    That is a terminal, because a program holds its lines back from a pipe.
    """

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._counter = Counter(Pattern(*probe.pattern)) if probe.pattern else None
        self._first_rate_s: float | None = None
        self._outlet, self.inlet = os.openpty()
        os.set_blocking(self._outlet, False)
        _give_size(self.inlet)

    def follow(self, process: "subprocess.Popen[bytes]", seen_path: str) -> int:
        """Watch a process from its start to its end, and return the probe's exit status."""
        start_time = time.time()
        try:
            stopped = self._read_until_end(process)
        finally:
            if process.poll() is None:
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(GRACE_S)
        total = self._probe.total
        points, total = self._counter.result(total) if self._counter else ([], total)
        has_finished = not (stopped or process.returncode)
        seen = Seen(start_time, points, total, self._first_rate_s, has_finished)
        with replacing(seen_path) as file:
            file.write(json.dumps(seen._asdict()).encode())
        return 0 if stopped else abs(process.returncode)

    def _read_until_end(self, process: "subprocess.Popen[bytes]") -> bool:
        """Read the probe's output until it ends. Return whether it had to be stopped."""
        probe = self._probe
        started_s = time.monotonic()
        stopped = False
        while True:
            is_over = process.poll() is not None
            chunk = _read(self._outlet, 0 if is_over else 0.05)
            t_s = time.monotonic() - started_s
            if self._counter and not stopped:
                self._counter.feed(t_s, chunk)
            if probe.rate and self._first_rate_s is None:
                text = chunk[-4096:].decode("utf-8", "replace")
                self._first_rate_s = t_s if re.search(probe.rate, text, re.M) else None
            if is_over and not chunk:
                return stopped
            if t_s > probe.seconds + GRACE_S:
                process.kill()
                return stopped
            if t_s >= probe.seconds and not (stopped or is_over):
                stopped = True
                _stop(process)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """Ask a probe to stop. srun would kill its tasks on SIGTERM, so Slurm passes the signal on."""
    print("\nprofjob: the probe's time is up, so the program is asked to stop", flush=True)
    if process.args[0] == "srun":  # type: ignore[index]
        _terminate_steps()
    else:
        _terminate_all(process.pid)


def _terminate_steps() -> None:
    command = ["scancel", "--signal=TERM", os.environ["SLURM_JOB_ID"]]
    env = {name: value for name, value in os.environ.items() if not name.startswith("SCANCEL_")}
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(command, env=env, timeout=GRACE_S, check=False)


def _terminate_all(wrapper: int) -> None:
    """Send SIGTERM to the wrapper and all below it, as Slurm does to a step.

    A shell would not pass the signal on to its program.
    """
    pids = [wrapper]
    has_steps = False
    for pid in pids:
        for child in children_of(pid):
            stat = read_stat(child)
            if not stat:
                continue
            if stat.name == "srun" and "SLURM_JOB_ID" in os.environ:
                has_steps = True
            else:
                pids.append(child)
    # The wrapper gets the signal first. It then sees that all its processes have had it too.
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGTERM)
    if has_steps:
        _terminate_steps()


def _read(outlet: int, timeout_s: float) -> bytes:
    """Read a chunk of the probe's output, and copy it to our own, which is the trial's log."""
    chunk = os.read(outlet, 1 << 16) if select.select([outlet], [], [], timeout_s)[0] else b""
    with contextlib.suppress(OSError):
        sys.stdout.buffer.write(chunk)
        sys.stdout.flush()
    return chunk


def _give_size(terminal: int) -> None:
    """Give a terminal a size, without which tqdm draws no bar, and leave its output unchanged."""
    termios.tcsetwinsize(terminal, (50, 160))
    modes = termios.tcgetattr(terminal)
    modes[1] &= ~termios.OPOST
    termios.tcsetattr(terminal, termios.TCSANOW, modes)
