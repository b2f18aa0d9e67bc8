"""Find out whether the wrapper may use perf events."""

import os
import sys
import time

from slurm_profile.collectors import perf_events
from slurm_profile.record.children import Children
from slurm_profile.record.waiting import readable
from slurm_profile.record.wrapper.command import say

_PROBE_S = 2


def check_permission(children: Children, warns: bool) -> None:
    """Try to open a perf event in a child, since a seccomp filter may kill whoever does."""
    receive, send = os.pipe()
    command = [sys.executable, "-P", "-m", perf_events.__name__]
    children.spawn_helper(command, dict(os.environ), stdout=send, deaf=True)
    os.close(send)
    answered = readable([receive], time.monotonic() + _PROBE_S)
    perf_events.is_fatal = not (answered and os.read(receive, 4096))
    os.close(receive)
    if warns and (why := perf_events.why_forbidden()):
        say(f"profjob: warning: native code can't be profiled: {why}")
