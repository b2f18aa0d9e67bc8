"""What the benchmarks share: a clean folder, timing a command, and showing a spread."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BIN, MIB = Path(sys.executable).parent, 2**20


def environment(folder):
    """Without the caller's settings or GPUs, and with Python's compiled files in use."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM", "PYTHON", "PROFJOB"))}
    (folder / "empty").touch()
    return kept | {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "HOME": str(folder),
        "PROFJOB_HOME": str(folder / "store"),
        "SLURM_CONF": str(folder / "empty"),
        "CUDA_VISIBLE_DEVICES": "",
    }


@contextlib.contextmanager
def scratch():
    # /tmp may be in memory, where GNU time sees no writes.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        yield Path(name)


def cpu_percent(before, after):
    """Each begins with a time, and the CPU time until then."""
    return 100 * (after[1] - before[1]) / (after[0] - before[0])


def spread(values, form):
    middle, low, high = statistics.median(values), min(values), max(values)
    return f"{middle:{form}} ({low:{form}} to {high:{form}})"


def timed(words, folder):
    """The seconds and the MiB that a profjob command takes."""
    # A child's peak memory is at least its parent's, so a small program starts it.
    command = ["/usr/bin/time", "--format", "%M", "--output", "peak", BIN / "profjob", *words]
    env, began = environment(folder), time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - began, int((folder / "peak").read_text()) / 1024
