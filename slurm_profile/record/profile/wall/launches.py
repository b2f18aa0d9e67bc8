"""Tell a thread that launches kernels from one that waits for room in the driver's queue.

Their stacks and states are the same. But the queue is only full while the card is never idle.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from slurm_profile.collectors.stacks.batch import Latest, MainTime
from slurm_profile.model.wall import COMPUTE, GPU, LAUNCHING

_ALWAYS_BUSY_SHARE = 0.9


def split_launches(times: Sequence[MainTime], busy_share: float | None) -> Iterator[MainTime]:
    """Of the time in which kernels were launched, what exceeds the card's idle time is waiting."""
    if busy_share is None:
        yield from times
        return
    sampled_s = defaultdict[int, float](float)
    launching_s = defaultdict[int, float](float)
    for time in times:
        sampled_s[time.pid] += time.seconds
        if time.cause in LAUNCHING:
            launching_s[time.pid] += time.seconds
    for time in times:
        if time.cause not in LAUNCHING or time.seconds <= 0:
            yield time
            continue
        idle_s = (1 - busy_share) * sampled_s[time.pid]
        working_s = time.seconds * min(idle_s / launching_s[time.pid], 1)
        yield time._replace(kind=COMPUTE, seconds=working_s)
        yield time._replace(kind=GPU, seconds=time.seconds - working_s)


def with_full_queue(latest: Latest, busy_share: float | None) -> Latest:
    """A process's last sample, as a wait for the GPU if it launches into a card that is busy."""
    if latest.cause in LAUNCHING and (busy_share or 0) >= _ALWAYS_BUSY_SHARE:
        return latest._replace(kind=GPU)
    return latest
