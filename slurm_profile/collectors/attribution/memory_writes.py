"""Which of a job's writes may have gone to files in memory, when no look has seen such a file.

The kernel counts them as it does writes to /dev/null or the network. Only the timing tells: a write
to memory comes with a rise of the node's shared memory.
"""

from typing import NamedTuple

from slurm_profile.text.units import MIB

# A job that has written this much elsewhere may do so again, just as another job makes a file.
_MUCH_ELSEWHERE_BYTES = 16 * MIB


class MemoryWrites(NamedTuple):
    """A job's writes to no disk so far, as those that came with a rise and those that did not.

    `room_bytes` is how much of the latest rise no write has explained yet.
    """

    to_memory_bytes: float = 0.0
    elsewhere_bytes: float = 0.0
    room_bytes: float = 0.0


def with_sample(writes: MemoryWrites, written_bytes: float, risen_bytes: float) -> MemoryWrites:
    """Add what the job wrote, and how far the node's shared memory rose, since the last sample."""
    room_bytes = writes.room_bytes + risen_bytes
    fitting_bytes = min(written_bytes, room_bytes)
    elsewhere_bytes = writes.elsewhere_bytes + written_bytes - fitting_bytes
    to_memory_bytes = writes.to_memory_bytes
    if elsewhere_bytes < _MUCH_ELSEWHERE_BYTES:
        to_memory_bytes += fitting_bytes
    # A call's bytes are counted at its end, so they may come one sample after the end of the rise.
    left_bytes = room_bytes - fitting_bytes if risen_bytes >= MIB else 0
    return MemoryWrites(to_memory_bytes, elsewhere_bytes, left_bytes)
