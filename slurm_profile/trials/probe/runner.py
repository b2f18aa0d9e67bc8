"""Run one probe: `python -m slurm_profile.trials.probe.runner ORDER.json`.

It starts the command, notes its steps, stops it in time, and writes what it saw beside its order.
"""

import contextlib
import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import termios
import time
from typing import NamedTuple

from slurm_profile.errors import cause
from slurm_profile.record.wrapper.identity import local_job_id
from slurm_profile.settings.progress import Pattern
from slurm_profile.system.files import replacing
from slurm_profile.trials.probe import scratch
from slurm_profile.trials.probe.counter import Counter, Points

# After it is asked to stop, a program has this long to write its checkpoint.
GRACE_S = 30


class Order(NamedTuple):
    """What a probe runs. With a `copy`, it does so there. `rate` is the pattern of `--rate`."""

    command: list[str]
    seconds: float
    workdir: str
    store: str
    copy: str | None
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
    local_job: str


def seen_path(order_path: str) -> str:
    return order_path.removesuffix("order") + "seen"


def main(path: str) -> int:
    with open(path, "rb") as file:
        order = Order(**json.load(file))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if order.copy:
            shutil.rmtree(order.copy, ignore_errors=True)
            scratch.make_copy(order.workdir, order.store, order.copy)
        status, seen = _run(order)
    except OSError as error:
        print(
            f"profjob: the probe could not run: {error.filename}: {cause(error)}", file=sys.stderr
        )
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGTERM
    finally:
        if order.copy:
            shutil.rmtree(order.copy, ignore_errors=True)
    with replacing(seen_path(path)) as file:
        file.write(json.dumps(seen._asdict()).encode())
    return status


def _run(order: Order) -> tuple[int, Seen]:
    counter = Counter(Pattern(*order.pattern)) if order.pattern else None
    # Programs hold back their lines from a pipe or a file, but not from a terminal.
    outlet, inlet = os.openpty()
    os.set_blocking(outlet, False)
    _give_size(inlet)
    folder, first_rate_s = order.copy or order.workdir, None
    start_time, started_s = time.time(), time.monotonic()
    streams = {"stdin": subprocess.DEVNULL, "stdout": inlet, "stderr": inlet}
    # Many scripts begin by going to the folder from which they were submitted.
    env = os.environ | dict.fromkeys(("PWD", "SLURM_SUBMIT_DIR", "PBS_O_WORKDIR"), folder)
    process = subprocess.Popen(order.command, cwd=folder, env=env, **streams)  # type: ignore[call-overload]
    stopped, job = False, local_job_id(process.pid)
    try:
        while True:
            is_over = process.poll() is not None
            chunk = _read(outlet, 0 if is_over else 0.05)
            t_s = time.monotonic() - started_s
            if counter and not stopped:
                counter.feed(t_s, chunk)
            if (
                order.rate
                and first_rate_s is None
                and re.search(order.rate, chunk[-4096:].decode("utf-8", "replace"), re.M)
            ):
                first_rate_s = t_s
            if is_over and not chunk:
                break
            if t_s > order.seconds + GRACE_S:
                process.kill()
                break
            if t_s >= order.seconds and not (stopped or is_over):
                stopped = True
                _stop(process)
    finally:
        if process.poll() is None:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_S)
    points, total = counter.result(order.total) if counter else ([], order.total)
    seen = Seen(start_time, points, total, first_rate_s, not (stopped or process.returncode), job)
    return 0 if stopped else abs(process.returncode), seen


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """srun would answer SIGTERM by killing its tasks, so Slurm is asked to pass it on to them."""
    print("\nprofjob: the probe's time is up, so the program is asked to stop", flush=True)
    if process.args[0] == "srun":  # type: ignore[index]
        command = ["scancel", "--signal=TERM", os.environ["SLURM_JOB_ID"]]
        env = {name: value for name, value in os.environ.items() if not name.startswith("SCANCEL_")}
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(command, env=env, timeout=GRACE_S, check=False)
    else:
        process.terminate()


def _read(outlet: int, timeout_s: float) -> bytes:
    """It also goes to our own output, which is the trial's log."""
    chunk = os.read(outlet, 1 << 16) if select.select([outlet], [], [], timeout_s)[0] else b""
    with contextlib.suppress(OSError):
        sys.stdout.buffer.write(chunk)
        sys.stdout.flush()
    return chunk


def _give_size(terminal: int) -> None:
    """tqdm draws no bar on a terminal without a width."""
    termios.tcsetwinsize(terminal, (50, 160))
    modes = termios.tcgetattr(terminal)
    modes[1] &= ~termios.OPOST
    termios.tcsetattr(terminal, termios.TCSANOW, modes)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
