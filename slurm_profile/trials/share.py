"""Run copies of a command side by side on one GPU: time-sliced, or under an MPS daemon of its own.

Its arguments are the way of sharing, the number of copies, and the command.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from slurm_profile.errors import ProfjobError
from slurm_profile.slurm.states import shell_exit_code
from slurm_profile.system.gpu_vendors import NVIDIA
from slurm_profile.trials.spec import MPS

_CONTROL = "nvidia-cuda-mps-control"
_START_S = 10


def _run_copies(count: int, command: list[str], environment: dict[str, str]) -> int:
    copies = [subprocess.Popen(command, env=environment) for _ in range(count)]
    statuses = [copy.wait() for copy in copies]
    return max(shell_exit_code(status, max(-status, 0)) for status in statuses)


@contextlib.contextmanager
def _mps() -> Iterator[dict[str, str]]:
    """Run an MPS daemon, and yield its clients' environment.

    Its own folders keep it to this job.
    """
    if not shutil.which(_CONTROL):
        raise ProfjobError(f"{_CONTROL} is not installed on this node")
    with tempfile.TemporaryDirectory(prefix="mps.", dir="/tmp") as folder:
        env = dict(os.environ, CUDA_MPS_PIPE_DIRECTORY=folder, CUDA_MPS_LOG_DIRECTORY=folder)
        # In the foreground it stays one of the job's processes, so Slurm ends it in any case.
        daemon = subprocess.Popen([_CONTROL, "-f"], env=env, stdin=subprocess.DEVNULL)
        try:
            deadline = time.monotonic() + _START_S
            while not os.path.exists(os.path.join(folder, "control")):
                if daemon.poll() is not None or time.monotonic() > deadline:
                    raise ProfjobError("the MPS daemon did not start")
                time.sleep(0.1)
            # The daemon has taken the job's GPU, and numbers it anew for its clients.
            yield {name: value for name, value in env.items() if name != NVIDIA.visible_variable}
        finally:
            with contextlib.suppress(subprocess.TimeoutExpired):
                subprocess.run([_CONTROL], input=b"quit\n", env=env, timeout=5)
            daemon.terminate()


if __name__ == "__main__":
    # The copies get the signal too, and the daemon must outlast them.
    signal.signal(signal.SIGTERM, lambda number, frame: None)
    try:
        with _mps() if sys.argv[1] == MPS else contextlib.nullcontext(dict(os.environ)) as shared:
            sys.exit(_run_copies(int(sys.argv[2]), sys.argv[3:], shared))
    except ProfjobError as error:
        sys.exit(f"profjob: {error}")
