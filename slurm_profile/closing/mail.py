"""The wrapper's `--mail`. It is made and sent by a process of its own, for a bounded time."""

import os
import signal
import sys
import time

from slurm_profile.collectors.limits import cgroup_limits
from slurm_profile.model.recording import Recording
from slurm_profile.record.children import Children
from slurm_profile.record.waiting import readable
from slurm_profile.slurm import states
from slurm_profile.store import layout
from slurm_profile.text.units import MIB

# The most that the mail delays the job's end. One that is not sent by then stays in the outbox.
WAIT_S = 30
# The mail must not run the job into its time limit, so it stops this long before.
SPARE_S = 3
# Charts are drawn only if the job has this much time and memory.
CHARTS_S = 15
CHARTS_BYTES = 300 * MIB
# With less memory than this, no mail is made at all.
LEAST_BYTES = 80 * MIB


def mail_report(recording: Recording, addresses: list[str], children: Children) -> str | None:
    """Mail the job's report from a helper process. Return why it was not sent, or None."""
    request = recording.request
    left_s = float(WAIT_S)
    if request.start_time and request.time_limit_s and recording.status.state != states.TIMEOUT:
        left_s = min(left_s, request.start_time + request.time_limit_s - time.time() - SPARE_S)
    limits = [request.node_mem_bytes, cgroup_limits().mem_bytes]
    limits.append(request.mem_bytes and request.mem_bytes // (request.nodes or 1))
    room_bytes = min(filter(None, limits), default=CHARTS_BYTES)
    if left_s < 1 or room_bytes < LEAST_BYTES:
        lacks = "time" if left_s < 1 else "memory"
        return f"the job has too little {lacks} left for it; use `profjob report --mail`"
    drawn = left_s >= CHARTS_S and room_bytes >= CHARTS_BYTES
    words = [layout.key_of(recording.path), str(recording.header.attempt), "drawn" if drawn else ""]
    receive, send = os.pipe()
    command = [sys.executable, "-P", "-m", f"{__package__}.mail_program", *words, *addresses]
    # One thread: a library's pool of them would cost the job memory.
    environment = dict(os.environ, OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    pid = children.spawn_helper(command, environment, stdout=send)
    os.close(send)
    if pid and not readable([receive], time.monotonic() + left_s):
        os.killpg(pid, signal.SIGKILL)
        return "it took too long"
    answer = os.read(receive, 4096).decode("utf-8", "replace").strip()
    return None if answer == "sent" else answer or "the process that makes it has failed"
