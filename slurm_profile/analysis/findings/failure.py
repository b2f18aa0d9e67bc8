"""Findings about why a job failed."""

from slurm_profile.analysis.findings.base import CRITICAL, Case, Finding
from slurm_profile.model.failure_cause import FULL_GPU, GPU_OUT_OF_MEMORY
from slurm_profile.model.job import JobGpu
from slurm_profile.text.units import show_bytes
from slurm_profile.text.words import printable

_SMALLER = (
    "Use a smaller batch or model, or mixed precision, or ask for a GPU with more memory. "
    "The job's own memory request does not add to a GPU's."
)
_SHARED = "Run it on a GPU that nothing else uses. If it still fails, use a smaller batch or model."
# Other processes are named if they held this share of the GPU's memory.
_OTHERS_SHARE = 0.2


def gpu_out_of_memory(case: Case) -> Finding | None:
    job = case.job
    cause = job.failure_cause
    if cause is None or cause.kind != GPU_OUT_OF_MEMORY:
        return None
    summary = "a GPU ran out of memory"
    evidence = ["The end of its output says so."]
    if cause == FULL_GPU:
        summary = "a GPU most likely ran out of memory"
        evidence = ["A GPU's memory was full just before the job failed."]
    elif cause.detail:
        evidence = [f"Its output says that it could not get {printable(cause.detail)} more."]
    fix = _SMALLER
    sized = [each for each in job.gpu_uses if each.gpu.mem_bytes and each.use.mem_bytes]
    if fullest := max(sized, key=_used_share, default=None):
        used, size = show_bytes(fullest.use.mem_bytes), show_bytes(fullest.gpu.mem_bytes)
        evidence.append(f"The fullest GPU was seen to hold {used} of its {size}.")
        if others_bytes := _others_bytes(fullest):
            evidence.append(f"Of that, processes outside the job held {show_bytes(others_bytes)}.")
            fix = _SHARED
    return Finding(summary, " ".join(evidence), fix, severity=CRITICAL).with_stake(job)


def _used_share(gpu: JobGpu) -> float:
    return (gpu.use.mem_bytes or 0) / (gpu.gpu.mem_bytes or 1)


def _others_bytes(gpu: JobGpu) -> float:
    """The least that other jobs' processes held at the GPU's peak. 0 unless that is much."""
    if not gpu.use.other_processes or gpu.use.own_mem_bytes is None:
        return 0
    size_bytes = (gpu.use.mem_bytes or 0) - gpu.use.own_mem_bytes
    return size_bytes if size_bytes >= _OTHERS_SHARE * (gpu.gpu.mem_bytes or 0) else 0
