"""Which of a job's writes may have gone to files in memory.

The kernel counts them as it does writes to pipes, /dev/null or the network. The timing tells them
apart: a write to memory comes with a rise of the node's shared memory.
"""

import math
from typing import NamedTuple

from slurm_profile.text.units import MIB

# A job that has written this much elsewhere may do so again, just as another job makes a file.
_MUCH_ELSEWHERE_BYTES = 16 * MIB
# A job is filling files in memory if a steady rise explains this many of its writes, and this share
# of each sample's. Less may be chance, as when a data loader's batches come during a checkpoint.
_FILLING_BYTES = 16 * MIB
_FILLING_SHARE = 0.25
# A sample this brief may fall between two commands, so it does not show that the filling is over.
_BRIEF_S = 0.25


class Sample(NamedTuple):
    """What the job wrote to no disk, and how the node's shared memory changed, in one sample."""

    written_bytes: float
    change_bytes: float
    # The part of a rise that was in no file that could be found.
    unfound_bytes: float = 0.0
    piped_share: float = 0.0
    has_file_in_memory: bool = False
    span_s: float = math.inf

    @property
    def unpiped_bytes(self) -> float:
        return self.written_bytes * (1 - self.piped_share)


class Filling(NamedTuple):
    """Files that were growing at the last sample, and what the job wrote beyond their growth."""

    grown_bytes: float = 0.0
    surplus_bytes: float = 0.0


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
    filling: Filling = Filling()
    # The most by which its files may have outgrown the samples, just before they were removed.
    missed_bytes: float = 0.0


def with_sample(writes: MemoryWrites, sample: Sample) -> MemoryWrites:
    room_bytes = writes.room_bytes + max(sample.change_bytes, 0)
    fitting_bytes = min(sample.written_bytes, room_bytes)
    explained_bytes = min(sample.unpiped_bytes, room_bytes)
    elsewhere_bytes = writes.elsewhere_bytes + sample.unpiped_bytes - explained_bytes
    likely_bytes = writes.likely_bytes
    if _is_credible(elsewhere_bytes, sample):
        likely_bytes += explained_bytes
    missed_bytes = writes.missed_bytes
    has_fallen = sample.change_bytes <= -MIB
    if has_fallen and writes.filling.grown_bytes >= _FILLING_BYTES:
        missed_bytes = max(missed_bytes, writes.filling.surplus_bytes + sample.unpiped_bytes)
    return MemoryWrites(
        with_rise_bytes=writes.with_rise_bytes + fitting_bytes,
        likely_bytes=likely_bytes,
        elsewhere_bytes=elsewhere_bytes,
        # A call's bytes are counted at its end, so they may come one sample after the rise.
        room_bytes=room_bytes - fitting_bytes if sample.change_bytes >= MIB else 0,
        filling=Filling() if has_fallen else _filling_after(writes, sample, explained_bytes),
        missed_bytes=missed_bytes,
    )


def _filling_after(writes: MemoryWrites, sample: Sample, explained_bytes: float) -> Filling:
    before = writes.filling
    surplus_bytes = sample.unpiped_bytes - max(explained_bytes - sample.unfound_bytes, 0)
    is_much = explained_bytes >= max(MIB, _FILLING_SHARE * sample.unpiped_bytes)
    if is_much and _is_credible(writes.elsewhere_bytes, sample):
        return Filling(before.grown_bytes + explained_bytes, surplus_bytes)
    if sample.span_s < _BRIEF_S:
        return Filling(before.grown_bytes, before.surplus_bytes + surplus_bytes)
    return Filling()


def _is_credible(elsewhere_bytes: float, sample: Sample) -> bool:
    """Whether a write that comes with a rise is more than a coincidence."""
    return sample.has_file_in_memory or elsewhere_bytes < _MUCH_ELSEWHERE_BYTES
