"""Leave the job the locked memory that its own profiler, such as `perf record`, would need.

The kernel gives each user one allowance for the rings of perf events, and `perf record` takes all
of it. What our rings have used of that, it must then find within its own `ulimit -l`.
"""

import math
import os
import re
import resource
from collections.abc import Iterable, Sequence

from slurm_profile.text.units import KIB, MIB, show_bytes

# Below this, the rings of two or three recorders on a node would not fit.
LEAST_LIMIT_BYTES = 2 * MIB
_OUR_SHARE = 0.5
_OWN_RINGS = rb"\bperf +record\b[^\n]{0,200} (-m ?\d|--mmap-pages)"


def room_bytes() -> float:
    """How much our rings may lock in all. The agent's are root's, and no job shares those."""
    if os.geteuid() == 0:
        return math.inf
    return _OUR_SHARE * lowest_limit_bytes([0])


def lowest_limit_bytes(pids: Iterable[int]) -> float:
    lowest = math.inf
    for pid in pids:
        try:
            limit = resource.prlimit(pid, resource.RLIMIT_MEMLOCK)[0]
        except OSError:
            continue
        if limit != resource.RLIM_INFINITY:
            lowest = min(lowest, limit)
    return lowest


def why_scripts_leave_no_room(scripts: Sequence[bytes]) -> str | None:
    """It goes by their text, since `perf` may fail before any process shows what it needs."""
    if any(re.search(_OWN_RINGS, text) for text in scripts if b"perf " in text):
        return "the job's own `perf` sets the size of its buffers, and may need all locked memory"
    found = (kib for text in scripts for kib in re.findall(rb"ulimit +-[HS]*l +(\d{1,9})\b", text))
    return why_no_room(min((int(kib) * KIB for kib in found), default=math.inf))


def why_no_room(limit_bytes: float) -> str | None:
    if limit_bytes >= LEAST_LIMIT_BYTES:
        return None
    return (
        f"the job may lock only {show_bytes(limit_bytes)} of memory, and samples would take that "
        "from it. Put `ulimit -l 8192` before it, or ask your admin for that limit"
    )
