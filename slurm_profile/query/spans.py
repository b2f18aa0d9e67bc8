"""A job's course on one node, coarsely and in plain values, for findings that need its shape."""

from typing import NamedTuple

from slurm_profile.model.job import Job
from slurm_profile.model.recording import Recording
from slurm_profile.model.usage import GPUS
from slurm_profile.store.reader import UnreadableRecording, read_samples

_SPANS = 100
_AMOUNTS = (
    "cpu_user_s",
    "cpu_system_s",
    "cpu_wait_s",
    "read_bytes",
    "written_bytes",
    "disk_read_bytes",
    "disk_written_bytes",
)


class Span(NamedTuple):
    """Its times count from the job's start. `cores` were running or ready to run."""

    start_s: float
    end_s: float
    cores: float
    io_bytes_per_s: float
    mem_bytes: float


def spans_of(job: Job, recording: Recording) -> list[Span]:
    """Empty if the samples can't be read."""
    width_s = max(recording.status.elapsed_s / _SPANS, 1e-3)
    try:
        rows = read_samples(recording, ("t_s", "dt_s", "mem_bytes", *_AMOUNTS), width_s=width_s)
    except UnreadableRecording:
        return []
    offset_s = recording.header.start_time - job.start_time
    return [
        Span(
            offset_s + t_s - dt_s,
            offset_s + t_s,
            sum(filter(None, amounts[:3])) / dt_s,
            sum(filter(None, amounts[3:])) / dt_s,
            mem_bytes or 0,
        )
        for t_s, dt_s, mem_bytes, *amounts in rows
        if (t_s or 0) > 0 and (dt_s or 0) > 0
    ]


def gpu_work(job: Job, recording: Recording) -> list[tuple[float, float]]:
    """The spans in which one of its GPUs worked for it, or may have."""
    offset_s = recording.header.start_time - job.start_time
    columns = ("t_s", "dt_s", "own_utilization", "utilization")
    try:
        rows = read_samples(recording, columns, GPUS) if recording.gpus else []
    except UnreadableRecording:
        return [(offset_s, offset_s + recording.status.elapsed_s)]
    return [
        (offset_s + t_s - dt_s, offset_s + t_s)
        for t_s, dt_s, own, whole in rows
        if t_s and dt_s and (whole if own is None else own) != 0
    ]
