"""Have the kernel run the sampler as soon as it wakes, even on a CPU where the job runs.

By default a thread that has just woken keeps its CPU for some milliseconds. Samples would then miss
what a program does after each wait. A thread with a shorter time slice comes first, and gets no
more CPU time for that.
"""

import os
import re
import struct

from slurm_profile.collectors.kernel_files import has_seccomp_filter

_FIRST_RELEASE = (6, 12)
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274, "ppc64le": 355}
# `struct sched_attr`, with only its size, the policy, the niceness and the slice.
_ATTRIBUTES = struct.Struct("=II8xi4xQ16x")
_SHORTEST_SLICE_NS = 100_000


def can_have_short_slice() -> bool:
    system = os.uname()
    release = tuple(int(number) for number in re.findall(r"\d+", system.release)[:2])
    if release < _FIRST_RELEASE or system.machine not in _SCHED_SETATTR:
        return False
    # A filter may kill for this call.
    return not has_seccomp_filter() and os.sched_getscheduler(0) == os.SCHED_OTHER


def ask_for_short_slice() -> None:
    if not can_have_short_slice():
        return
    try:
        import ctypes
    except ImportError:
        return
    niceness = os.getpriority(os.PRIO_PROCESS, 0)
    attributes = _ATTRIBUTES.pack(_ATTRIBUTES.size, os.SCHED_OTHER, niceness, _SHORTEST_SLICE_NS)
    number = ctypes.c_long(_SCHED_SETATTR[os.uname().machine])
    ctypes.CDLL(None).syscall(number, ctypes.c_long(0), attributes, ctypes.c_long(0))
