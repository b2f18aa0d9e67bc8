"""Which of a job's writes may have gone to files in memory.

The kernel counts them as it does writes to pipes, /dev/null or the network. The timing tells them
apart: a write to memory comes with a rise of the node's shared memory.
"""

from typing import NamedTuple

from slurm_profile.text.units import MIB

# A job that has written this much elsewhere may do so again, just as another job makes a file.
_MUCH_ELSEWHERE_BYTES = 16 * MIB
# A job is filling files in memory if a rise explains this many of a sample's writes, and this share
# of them. Less may be chance, as when a data loader's batches come and go during a checkpoint.
_FILLING_BYTES = 16 * MIB
_FILLING_SHARE = 0.25


class MemoryWrites(NamedTuple):
    """A job's writes to no disk so far."""

    # Those that came with a rise.
    with_rise_bytes: float = 0.0
    # The part of them that went to no pipe, and that `_is_credible`.
    likely_bytes: float = 0.0
    # Those that came with no rise, and went to no pipe.
    elsewhere_bytes: float = 0.0
    # How much of the latest rise no write has explained yet.
    room_bytes: float = 0.0
    # If the last sample found the job filling files in memory: what it wrote beyond their growth.
    surplus_bytes: float | None = None
    # The most by which its files may have outgrown the samples, just before they were removed.
    missed_bytes: float = 0.0


def with_sample(
    writes: MemoryWrites,
    written_bytes: float,
    change_bytes: float,
    unfound_bytes: float = 0,
    piped_share: float = 0,
    has_file_in_memory: bool = False,
) -> MemoryWrites:
    """Add what the job wrote, and how the node's shared memory changed, since the last sample.

    `unfound_bytes` of a rise were in no file that could be found.
    """
    room_bytes = writes.room_bytes + max(change_bytes, 0)
    fitting_bytes = min(written_bytes, room_bytes)
    unpiped_bytes = written_bytes * (1 - piped_share)
    surplus_bytes = max(unpiped_bytes - room_bytes, 0)
    elsewhere_bytes = writes.elsewhere_bytes + surplus_bytes
    explained_bytes = unpiped_bytes - surplus_bytes
    likely_bytes = writes.likely_bytes
    if _is_credible(elsewhere_bytes, has_file_in_memory):
        likely_bytes += explained_bytes
    missed_bytes = writes.missed_bytes
    if writes.surplus_bytes is not None and change_bytes <= -MIB:
        missed_bytes = max(missed_bytes, writes.surplus_bytes + unpiped_bytes)
    # Once it has begun, a brief sample with few writes does not end it.
    least_bytes = _FILLING_BYTES if writes.surplus_bytes is None else MIB
    is_much = explained_bytes >= max(least_bytes, _FILLING_SHARE * unpiped_bytes)
    is_filling = is_much and _is_credible(writes.elsewhere_bytes, has_file_in_memory)
    return MemoryWrites(
        with_rise_bytes=writes.with_rise_bytes + fitting_bytes,
        likely_bytes=likely_bytes,
        elsewhere_bytes=elsewhere_bytes,
        # A call's bytes are counted at its end, so they may come one sample after the rise.
        room_bytes=room_bytes - fitting_bytes if change_bytes >= MIB else 0,
        surplus_bytes=min(surplus_bytes + unfound_bytes, unpiped_bytes) if is_filling else None,
        missed_bytes=missed_bytes,
    )


def _is_credible(elsewhere_bytes: float, has_file_in_memory: bool) -> bool:
    """Whether a write that comes with a rise is more than a coincidence."""
    return has_file_in_memory or elsewhere_bytes < _MUCH_ELSEWHERE_BYTES
