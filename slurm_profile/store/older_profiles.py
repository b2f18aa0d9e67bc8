"""Convert the profile of a recording that profjob 0.2.0 wrote into rows of sources and clocks.

That release kept the time by kind in a table of its own, and in ten columns of each rank.
"""

import math
from typing import NamedTuple

from slurm_profile.model.profile import (
    CPU,
    KERNEL,
    KINDS,
    NATIVE,
    PYTHON_STACKS,
    Rank,
    Sampling,
    TimeUse,
)
from slurm_profile.model.recording import Recording


class OldSampling(NamedTuple):
    samples: int
    user_s: float
    polled_s: float
    python_s: float
    polling_from_s: float
    polling_to_s: float


class OldKind(NamedTuple):
    kind: str
    cpu_s: float


class OldRank(NamedTuple):
    rank: int
    size: int
    world: int
    samples: int
    start_s: float
    elapsed_s: float
    running_s: float
    useful_s: float
    program_s: float
    python_s: float
    math_s: float
    mpi_s: float
    thread_wait_s: float
    gpu_driver_s: float
    io_s: float
    memory_s: float
    kernel_s: float
    other_s: float


def with_older_profile(
    recording: Recording, sampling: list[OldSampling], kinds: list[OldKind], ranks: list[OldRank]
) -> Recording:
    # The ranks' process ids were not stored. Negative numbers can't be mistaken for real ones.
    numbered = {-number: rank for number, rank in enumerate(ranks, 1)}
    times = _native_times(kinds, numbered)
    times += [TimeUse(PYTHON_STACKS, CPU, old.python_s) for old in sampling if old.python_s]
    return recording._replace(
        profile_sampling=[_sampling(old) for old in sampling],
        profile_times=times,
        profile_ranks=[_rank(old, process) for process, old in numbered.items()],
    )


def _sampling(old: OldSampling) -> Sampling:
    return Sampling(old.samples, old.user_s, old.polled_s, old.polling_from_s, old.polling_to_s)


def _rank(old: OldRank, process: int) -> Rank:
    shared = {name: getattr(old, name) for name in Rank._fields if name in OldRank._fields}
    return Rank(**shared, process=process)


def _native_times(kinds: list[OldKind], ranks: dict[int, OldRank]) -> list[TimeUse]:
    """A row for each rank and kind, and one for what each kind's total has beyond the ranks."""
    times = []
    parts_s = {use.kind: [use.cpu_s] for use in kinds}
    for process, rank in ranks.items():
        for kind in KINDS:
            if seconds := getattr(rank, f"{kind}_s", 0.0):
                times.append(TimeUse(NATIVE, CPU, seconds, process, kind))
                parts_s.setdefault(kind, []).append(-seconds)
    # The totals never had the kernel's time, which comes from the job's counters.
    parts_s.pop(KERNEL, None)
    for kind, parts in parts_s.items():
        times.append(TimeUse(NATIVE, CPU, math.fsum(parts), kind=kind))
    return times
