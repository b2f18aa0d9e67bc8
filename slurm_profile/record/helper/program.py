"""The helper process: for each byte on its input, it prints the GPUs' use as a line of JSON.

Its arguments are the workload's start on the monotonic clock, and the ids of the processes from
which the workload's descend. The agent gives none, and means the whole job.
"""

import json
import os
import queue
import resource
import sys
import threading
import time

from slurm_profile.errors import cause
from slurm_profile.record.helper.messages import LAST, Report
from slurm_profile.slurm import task
from slurm_profile.slurm.gres import read_grant

# The driver's own samples come at most six times a second, and it keeps only the latest.
SHORTEST_INTERVAL_S, LONGEST_INTERVAL_S = 0.2, 10.0


def main(started_s: float, roots: list[int]) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[requests], daemon=True).start()
    try:
        _serve(started_s, roots, requests)
    except Exception as error:  # noqa: BLE001 - the recorder makes its one warning of it
        _send(Report(problem=cause(error), last=True))
    os._exit(0)


def _serve(started_s: float, roots: list[int], requests: "queue.SimpleQueue[bytes]") -> None:
    from slurm_profile.collectors.gpu.collector import Follower
    from slurm_profile.collectors.gpu.nvidia.counters import SHORTEST_SPAN_S
    from slurm_profile.collectors.gpu.nvidia.nvml import NO_DRIVER, Nvml, NvmlError
    from slurm_profile.collectors.gpu.owners import Owners

    grant = read_grant(os.environ) if task.in_allocation() else None
    try:
        nvml = Nvml()
    except NvmlError as error:
        if error.code in NO_DRIVER and not (grant and grant.size):
            return _send(Report(last=True))  # A variable left over from another machine.
        raise
    job_id = os.environ["SLURM_JOB_ID"] if grant else None
    owners = Owners(roots, job_id, user=None if roots else int(os.environ["SLURM_JOB_UID"]))
    follower = Follower(nvml, os.environ.get("CUDA_VISIBLE_DEVICES"), grant, owners)
    before_s, last = 0.0, False
    while True:
        t_s = time.monotonic() - started_s
        uses = follower.read(t_s, t_s - before_s, int((time.time() - t_s + before_s) * 1e6))
        gpus = [followed.gpu for followed in follower.followed]
        commands = [each for followed in follower.followed for each in followed.commands.values()]
        _send(Report(gpus, uses, commands, follower.problem(), last))
        if last:
            return None
        before_s = t_s
        last = _await_request(requests, started_s + t_s)
        if last and time.monotonic() - started_s - t_s < SHORTEST_SPAN_S:
            return _send(Report(gpus, [], commands, follower.problem(), last))


def _await_request(requests: "queue.SimpleQueue[bytes]", read_at_s: float) -> bool:
    """Wait until the next reading is due, and return whether it is the last."""
    due_s = read_at_s + LONGEST_INTERVAL_S
    while True:
        try:
            if LAST in requests.get(timeout=max(due_s - time.monotonic(), 0)):
                return True
            due_s = read_at_s + SHORTEST_INTERVAL_S
        except queue.Empty:
            return False


def _listen(requests: "queue.SimpleQueue[bytes]") -> None:
    """Ends the process when the recorder has gone, even if the driver holds the main thread."""
    while request := os.read(0, 4096):
        requests.put(request)
    os._exit(0)


def _send(report: Report) -> None:
    print(f"\n{json.dumps(report)}", flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]), [int(pid) for pid in sys.argv[2:]])
