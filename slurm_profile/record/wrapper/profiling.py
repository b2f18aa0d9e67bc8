"""Whether the wrapper may use perf events."""

import os
import sys
import time

from slurm_profile.collectors.kernel_files import field_after, read_bytes
from slurm_profile.record.children import Children
from slurm_profile.record.waiting import readable
from slurm_profile.record.wrapper.command import say

_PROBE_S = 2


def check_filter(children: Children) -> None:
    """A seccomp filter may kill whoever opens a perf event, so another process tries first."""
    if field_after(read_bytes("/proc/self/status"), b"\nSeccomp:") != b"2":
        return
    from slurm_profile.collectors import perf_events

    receive, send = os.pipe()
    command = [sys.executable, "-P", "-m", perf_events.__name__]
    children.spawn_helper(command, dict(os.environ), stdout=send, deaf=True)
    os.close(send)
    answered = readable([receive], time.monotonic() + _PROBE_S)
    perf_events.is_fatal = not (answered and os.read(receive, 4096))
    os.close(receive)


def warn_if_forbidden() -> None:
    from slurm_profile.collectors.perf_events import why_forbidden

    if why := why_forbidden():
        say(f"profjob: warning: native code can't be profiled: {why}")
