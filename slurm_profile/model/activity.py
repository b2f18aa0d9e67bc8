"""What a job did over time on one node, coarsely, for the findings that need its shape."""

from collections.abc import Callable
from typing import NamedTuple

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
    """One recording's spans, and from when to when one of its GPUs worked for it, or may have."""

    spans: list[Span]
    gpu_work: list[tuple[float, float]]


ActivityReader = Callable[[Job, Recording], Activity]
