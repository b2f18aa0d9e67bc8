"""A job that was never recorded, as Slurm's accounting knows it."""

from slurm_profile.model.job import ACCOUNTING, Job
from slurm_profile.model.usage import Usage
from slurm_profile.slurm import states
from slurm_profile.slurm.accounting import AccountedJob
from slurm_profile.store.history import Entry

# This near its limit, a job's memory as Slurm counts it may be page cache that filled the rest.
_FULL_SHARE = 0.9
# A recording and accounting agree on a job's start, to within this, unless its id has come round.
_SAME_JOB_S = 26 * 3600
UNNAMED = "unnamed"


def accounted_job(known: AccountedJob, seen_time: float, file: str | None = None) -> Job:
    """`seen_time` places a job whose start is unknown."""
    system_s = known.cpu_system_s or 0.0
    return Job(
        job=known.job,
        job_id=known.job_id or known.job,
        cluster=known.cluster or "",
        attempt=known.attempt,
        name=known.name or UNNAMED,
        user=known.user or "",
        command="",
        parameters={},
        state=known.state or states.ENDED,
        exit_code=known.exit_code,
        cut_short=False,
        start_time=known.start_time or seen_time,
        elapsed_s=known.elapsed_s,
        recorded_s=known.elapsed_s or 0.0,
        allocated_s=known.elapsed_s or 0.0,
        request=known.request,
        usage=Usage(
            cpu_user_s=None if known.cpu_s is None else known.cpu_s - system_s,
            cpu_system_s=system_s,
            mem_bytes=known.mem_peak_bytes,
            read_bytes=known.read_bytes,
            written_bytes=known.written_bytes,
        ),
        cpu_efficiency=known.cpu_efficiency,
        node_uses=[],
        steps=[],
        commands=[],
        unmeasured=None,
        notes=_notes(known, file),
        recordings=[],
        gpu_uses=[],
        throughput=None,
        imported=file,
        source=ACCOUNTING,
        accounted=known,
    )


def from_history(entries: list[Entry], recorded: list[Job]) -> list[Job]:
    """Without the jobs that were recorded too, since a recording knows better."""
    starts: dict[tuple[str, int], list[Job]] = {}
    for job in recorded:
        for label in {job.job, job.job_id}:
            starts.setdefault((label, job.attempt), []).append(job)
    return [
        accounted_job(entry.job, entry.time, entry.origin.file)
        for entry in entries
        if not any(
            is_same_job(entry.job, job.cluster, job.start_time)
            for job in starts.get((entry.job.job, entry.job.attempt), [])
        )
    ]


def is_same_job(known: AccountedJob, cluster: str, start_time: float) -> bool:
    """For a recorded job of the same id and attempt."""
    began = known.start_time or start_time
    during = began - _SAME_JOB_S < start_time < began + (known.elapsed_s or 0) + _SAME_JOB_S
    return during and known.cluster in (None, cluster)


def _notes(known: AccountedJob, file: str | None) -> list[str]:
    origin = f", imported from {file}" if file else ""
    notes = [
        f"profjob did not record this job. These figures are Slurm's accounting data{origin}: "
        "totals, with no curves."
    ]
    if known.state in states.ACTIVE:
        notes.append("Slurm tells what a job used only when the job has ended.")
    elif known.cpu_s is None and known.mem_peak_bytes is None:
        notes.append("The accounting data holds no usage for it.")
    if known.mem_is_estimate:
        notes.append(
            "Its peak memory is an estimate, likely too high: Slurm gives each step's largest "
            "task, and every task is taken to have been as large, at the same time."
        )
    if known.mem_bytes and (known.mem_peak_bytes or 0) >= _FULL_SHARE * known.mem_bytes:
        notes.append(
            "Slurm's figure for memory can include page cache, which fills whatever is free. "
            "It does not show that the job needs so much."
        )
    return notes
