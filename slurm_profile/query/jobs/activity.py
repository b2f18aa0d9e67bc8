"""Read the samples that findings ask for. SQLite merges them, so no library is needed."""

from slurm_profile.model.activity import Activity, Span
from slurm_profile.model.job import Job
from slurm_profile.model.recording import Recording
from slurm_profile.model.usage import GPUS
from slurm_profile.store.reader import UnreadableRecording, read_samples

_SPANS = 100
# A kernel that only polls keeps a GPU's memory less busy than this.
_POLLING_MEMORY_SHARE = 0.015
_GPU_COLUMNS = ("t_s", "dt_s", "own_utilization", "utilization", "mem_activity")
_AMOUNTS = (
    "cpu_user_s",
    "cpu_system_s",
    "cpu_wait_s",
    "read_bytes",
    "written_bytes",
    "disk_read_bytes",
    "disk_written_bytes",
    "piped_read_bytes",
    "piped_written_bytes",
    "node_net_received_bytes",
    "node_ib_received_bytes",
)


def read_activity(job: Job, recording: Recording, only_memory: bool = False) -> Activity:
    """What a recording's job did over time. If the samples can't be read, no span is idle."""
    offset_s = recording.header.start_time - job.start_time
    elapsed_s = recording.status.elapsed_s
    width_s = max(elapsed_s / _SPANS, 1e-3)
    try:
        if only_memory:
            rows = read_samples(recording, ("t_s", "dt_s", "mem_bytes"), width_s=width_s)
            times = ((offset_s + t, dt, held) for t, dt, held in rows if min(t or 0, dt or 0) > 0)
            return Activity([Span(t - dt, t, 0, 0, held or 0) for t, dt, held in times], [])
        rows = read_samples(recording, ("t_s", "dt_s", "mem_bytes", *_AMOUNTS), width_s=width_s)
        cards = read_samples(recording, _GPU_COLUMNS, GPUS) if recording.gpus else []
    except UnreadableRecording:
        whole_s = [(offset_s, offset_s + elapsed_s)]
        return Activity([], whole_s, whole_s)
    spans = [
        Span(
            offset_s + t_s - dt_s,
            offset_s + t_s,
            sum(filter(None, amounts[:3])) / dt_s,
            sum(filter(None, amounts[3:-2])) / dt_s,
            mem_bytes or 0,
            sum(filter(None, amounts[-2:])) / dt_s,
        )
        for t_s, dt_s, mem_bytes, *amounts in rows
        if (t_s or 0) > 0 and (dt_s or 0) > 0
    ]
    gpu_work = [
        (offset_s + t_s - dt_s, offset_s + t_s)
        for t_s, dt_s, own, whole, _ in cards
        if t_s and dt_s and (whole if own is None else own) != 0
    ]
    gpu_memory_work = [
        (offset_s + t_s - dt_s, offset_s + t_s)
        for t_s, dt_s, _, _, share in cards
        if t_s and dt_s and (share is None or share > _POLLING_MEMORY_SHARE)
    ]
    return Activity(spans, gpu_work, gpu_memory_work)
