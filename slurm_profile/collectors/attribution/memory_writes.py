"""Which of a job's writes may have gone to files in memory.

The kernel counts them as it does writes to pipes, /dev/null or the network. The timing tells them
apart: a write to memory comes with a rise of the node's shared memory.
"""

from typing import NamedTuple

from slurm_profile.text.units import MIB

# A job that has written this much elsewhere may do so again, just as another job makes a file.
_MUCH_ELSEWHERE_BYTES = 16 * MIB


class MemoryWrites(NamedTuple):
    """A job's writes to no disk so far."""

    # Those that came with a rise.
    with_rise_bytes: float = 0.0
    # The part of them that went to no pipe, and came before the job wrote much elsewhere.
    likely_bytes: float = 0.0
    # Those that came with no rise, and went to no pipe.
    elsewhere_bytes: float = 0.0
    # How much of the latest rise no write has explained yet.
    room_bytes: float = 0.0
    # Whether the job was filling files in memory at the last sample.
    is_filling: bool = False
    # The most that it went on to write before the memory fell. No sample saw that peak.
    missed_bytes: float = 0.0


def with_sample(
    writes: MemoryWrites,
    written_bytes: float,
    change_bytes: float,
    piped_share: float = 0,
    has_file_in_memory: bool = False,
) -> MemoryWrites:
    """Add what the job wrote, and how the node's shared memory changed, since the last sample."""
    room_bytes = writes.room_bytes + max(change_bytes, 0)
    fitting_bytes = min(written_bytes, room_bytes)
    unpiped_bytes = written_bytes * (1 - piped_share)
    elsewhere_bytes = writes.elsewhere_bytes + max(unpiped_bytes - room_bytes, 0)
    writes_elsewhere = elsewhere_bytes >= _MUCH_ELSEWHERE_BYTES
    likely_bytes = 0 if writes_elsewhere else min(unpiped_bytes, room_bytes)
    missed_bytes = written_bytes if writes.is_filling and change_bytes <= -MIB else 0
    return MemoryWrites(
        with_rise_bytes=writes.with_rise_bytes + fitting_bytes,
        likely_bytes=writes.likely_bytes + likely_bytes,
        elsewhere_bytes=elsewhere_bytes,
        # A call's bytes are counted at its end, so they may come one sample after the rise.
        room_bytes=room_bytes - fitting_bytes if change_bytes >= MIB else 0,
        is_filling=(fitting_bytes if has_file_in_memory else likely_bytes) >= MIB,
        missed_bytes=max(writes.missed_bytes, missed_bytes),
    )
