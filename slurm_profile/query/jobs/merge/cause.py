"""Why a job failed: from its signal, from what was kept of its log, or from its GPUs' memory."""

from collections.abc import Sequence

from slurm_profile.model.failure_cause import (
    CRASH,
    FULL_GPU,
    MEMORY_KILL,
    OTHER_RANK,
    FailureCause,
    LogEnd,
)
from slurm_profile.model.job import Job
from slurm_profile.model.recording import Recording
from slurm_profile.model.usage import GPUS
from slurm_profile.slurm import states
from slurm_profile.store.causes import kept_log_end
from slurm_profile.store.reader import UnreadableRecording, read_samples

# A shell's exit codes for the signals of a crash. That of SIGABRT is also one of mpirun's own.
_CRASHES = {132: "SIGILL", 135: "SIGBUS", 136: "SIGFPE", 139: "SIGSEGV"}
_SIGABRT = 6
FULL_GPU_SHARE = 0.99
# A GPU must have been full this close to its last sample. An earlier peak did not end the job.
_LAST_S = 20
# A job may go on for this long after a brief step has failed, and still have failed by it.
_ENDING_S = 5


def with_kept_cause(job: Job) -> Job:
    """The job, with what was kept of its logs."""
    if kept_log_end(job.recordings[-1]) == LogEnd(MEMORY_KILL):
        return with_memory_kill(job)
    return job._replace(failure_cause=cause_of(job))


def with_memory_kill(job: Job) -> Job:
    """The job, knowing of a kill for memory that took its recorder too, or lay outside that."""
    cause = MEMORY_KILL if job.state == states.FAILED else None
    return job._replace(usage=job.usage._replace(oom_kills=1), failure_cause=cause)


def cause_of(job: Job, ends: Sequence[LogEnd] | None = None) -> FailureCause | None:
    """Why a job failed. `ends` are what its logs say, by default as that was kept."""
    if job.state != states.FAILED:
        return None
    if job.exit_code in _CRASHES:
        return FailureCause(CRASH, _CRASHES[job.exit_code])
    recordings = failed_recordings(job)
    if ends is None:
        ends = [end for end in map(kept_log_end, recordings) if end is not None]
    return _best_cause(ends, recordings, job.exit_code)


def _best_cause(
    ends: Sequence[LogEnd], recordings: list[Recording], exit_code: int | None
) -> FailureCause | None:
    causes = [end.cause for end in ends if end.cause]
    if first := next((cause for cause in causes if cause.kind != OTHER_RANK), None):
        return first
    if any(recording.status.signal == _SIGABRT for recording in recordings):
        return FailureCause(CRASH, "SIGABRT")
    if any(end.has_unknown_error for end in ends):
        return None
    if exit_code == 1 and any(map(_ended_with_full_gpu, recordings)):
        return FULL_GPU
    return next(iter(causes), None)


def failed_recordings(job: Job) -> list[Recording]:
    """The recordings that may tell why the job failed. A step that it long outlived does not."""
    failed = [step for step in job.steps if step.state == states.FAILED and not step.nested]
    whole = [recording for recording in job.recordings if recording.by_agent]
    if not failed or end_time_of(job) - failed[-1].end_time > max(failed[-1].elapsed_s, _ENDING_S):
        return whole or [r for r in job.recordings if r.status.state == states.COMPLETED][-1:]
    if (chain := job.last_failed_steps)[1:]:
        return chain[0].recordings
    last = failed[-1]
    around = [r for step in failed if step.end_time >= last.end_time for r in step.recordings]
    return list({each.path: each for each in (*last.recordings, *around, *whole)}.values())


def end_time_of(job: Job) -> float:
    held_s = max(job.allocated_s, job.elapsed_s or 0) + job.suspended_s
    return max(
        [(job.request.start_time or job.start_time) + held_s, *(r.end_time for r in job.recordings)]
    )


def _ended_with_full_gpu(recording: Recording) -> bool:
    if not recording.gpus or recording.status.state == states.COMPLETED:
        return False
    full_bytes = {g.gpu: FULL_GPU_SHARE * g.mem_bytes for g in recording.gpus if g.mem_bytes}
    try:
        samples = read_samples(recording, ["t_s", "gpu", "mem_bytes"], GPUS)
    except UnreadableRecording:
        return False
    return any(
        gpu in full_bytes and (size_bytes or 0) >= full_bytes[gpu]
        for t_s, gpu, size_bytes in samples
        if (t_s or 0) >= recording.status.elapsed_s - _LAST_S
    )
