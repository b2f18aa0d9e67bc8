"""What recording cost, in the sentence that closes every page."""

from collections.abc import Sequence

from slurm_profile.model.job import Job
from slurm_profile.text.units import show_bytes, show_coarse, show_duration
from slurm_profile.text.words import counted


def overhead_of(jobs: Sequence[Job]) -> str:
    recordings = [recording for job in jobs for recording in job.recordings]
    recorded = [job for job in jobs if job.recordings]
    known = [job.recorder_cpu_s for job in recorded if job.recorder_cpu_s is not None]
    held_s = sum(job.recorded_s * (job.cpus or 1) for job in recorded)
    text = overhead(len(recorded), sum(known) if len(known) == len(recorded) else None, held_s)
    if mem_bytes := max((r.status.recorder_mem_bytes or 0 for r in recordings), default=0):
        return f"{text} A recorder took at most {show_bytes(mem_bytes)} of memory."
    if any(recording.by_agent for recording in recordings):
        return f"{text} That is a share of the site's agent, which runs outside the job."
    return text


def overhead(jobs: int, cpu_s: float | None, held_s: float) -> str:
    """A sentence on the `cpu_s` that it cost to record jobs which held `held_s` of CPU time."""
    if not jobs:
        return "No recording went into this page, so there is no cost of recording."
    subject = "Recording" if jobs == 1 else f"Recording {counted(jobs, 'job')}"
    if cpu_s is None:
        return f"{subject} cost an unknown amount of CPU time."
    whose = "the job" if jobs == 1 else "they"
    percent = show_coarse(100 * cpu_s / (held_s or 1)).replace("<", "under ")
    share = f", or {percent}% of what {whose} held" if held_s else ""
    return f"{subject} cost {show_duration(cpu_s)} of CPU time{share}."
