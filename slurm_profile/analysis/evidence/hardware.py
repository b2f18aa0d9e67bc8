"""What the processor's counters say of a job."""

from typing import NamedTuple

from slurm_profile.model.job import Job
from slurm_profile.model.profile import MPI

MEMORY_BOUND = "memory"
COMPUTE_BOUND = "compute"
# The counts speak for the job only if they cover this much of its CPU time.
_LEAST_COUNTED = 0.7
# A cache miss costs some hundreds of cycles. A job is bound by memory if it runs few instructions
# per cycle and has many misses per 1,000 of them, and by compute in the opposite case.
_SLOW_IPC = 1.0
_MANY_MISSES = 5
_FAST_IPC = 1.5
_FEW_MISSES = 1
# A loop that polls runs many quick instructions, which say nothing of the work.
_MOST_POLLING = 0.3


class Counted(NamedTuple):
    """A job's figures from the processor's counters.

    `misses` are cache misses per 1,000 instructions. `bound` is None unless the case is clear.
    """

    instructions_per_cycle: float
    misses: float | None
    clock_hz: float | None
    bound: str | None


def counted_of(job: Job) -> Counted | None:
    use = job.whole
    cpu_s = job.cpu_s
    if not (use.cycles and use.instructions and use.counted_s and cpu_s):
        return None
    if use.counted_s < _LEAST_COUNTED * cpu_s:
        return None
    ipc = use.instructions / use.cycles
    misses = None if use.cache_misses is None else 1000 * use.cache_misses / use.instructions
    # Cycles are counted only in user mode, while `counted_s` includes time in the kernel.
    user_s = use.counted_s * (use.cpu_user_s or 0) / cpu_s
    polling = job.profile.share(MPI) + job.profile.share("thread_wait") if job.profile else 0
    bound = None
    if misses is not None and polling <= _MOST_POLLING:
        if ipc < _SLOW_IPC and misses >= _MANY_MISSES:
            bound = MEMORY_BOUND
        elif ipc >= _FAST_IPC and misses < _FEW_MISSES:
            bound = COMPUTE_BOUND
    return Counted(ipc, misses, use.cycles / user_s if user_s > use.counted_s / 2 else None, bound)
