"""What a job did over time on one node, coarsely, for the findings that need its shape."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from slurm_profile.model.job import Job
from slurm_profile.model.recording import Recording


class Span(NamedTuple):
    """A stretch of time, counted from the job's start. `cores` were running or ready to run."""

    start_s: float
    end_s: float
    cores: float
    io_bytes_per_s: float
    mem_bytes: float
    network_bytes_per_s: float = 0


class Activity(NamedTuple):
    """One recording's spans, and the stretches in which a GPU worked for it, or may have.

    In `gpu_memory_work` a GPU read or wrote its memory, or may have.
    """

    spans: list[Span]
    gpu_work: list[tuple[float, float]]
    gpu_memory_work: Sequence[tuple[float, float]] = ()


class ActivityReader(Protocol):
    def __call__(self, job: Job, recording: Recording, only_memory: bool = False) -> Activity:
        """`only_memory` is far quicker, and leaves all else 0."""
