"""A job as one flat row, for questions about very many."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from slurm_profile.model.job import ACCOUNTING, Job
from slurm_profile.model.profile import MPI
from slurm_profile.model.recording import LOCAL_CLUSTER
from slurm_profile.slurm import states

# What a running job does "now" is what it did over this long.
NOW_S = 600
# These findings say that others slowed the job.
SLOWED_BY_OTHERS = ("contention", "gpu_contention")


class RowFinding(NamedTuple):
    """A finding in brief, with what is at stake."""

    finding: str
    severity: str
    summary: str
    fix: str
    core_hours: float
    gpu_hours: float
    gb_hours: float


class Judge(NamedTuple):
    """Gives a job's findings. `stamp` changes with the settings that they depend on."""

    findings: Callable[[Job], list[RowFinding]]
    stamp: str


class JobRow(NamedTuple):
    """The figures of a `Job` that questions about many jobs need. None is unknown.

    Runs of the same `work` ran the same command. Only a running recording has figures for now.
    A row may be `recorded`, `accounted` by Slurm, or both.
    """

    label: str
    cluster: str | None
    attempt: int
    user: str | None
    account: str | None
    name: str
    partition: str | None
    state: str
    started: float | None
    elapsed_s: float | None
    queue_wait_s: float | None
    nodes: int | None
    node_list: str | None
    cpus: int | None
    gpus: int | None
    mem_bytes: int | None
    cpu_efficiency: float | None
    mem_peak_bytes: float | None
    recorded: bool = False
    gpu_utilization: float | None = None
    work: str = ""
    rate: float | None = None
    recorder_cpu_s: float | None = None
    cpu_efficiency_now: float | None = None
    gpu_utilization_now: float | None = None
    threads_per_core: int | None = 1
    mpi_share: float | None = None
    program: str | None = None
    # What a workflow needs: see `Request` and `Stage`. It held its nodes from `begun` to `ended`.
    job_id: str | None = None
    submitted: float | None = None
    eligible: float | None = None
    begun: float | None = None
    ended: float | None = None
    time_limit_s: float | None = None
    dependency: str | None = None
    submit_session: int | None = None
    script_session: int | None = None
    engine: str | None = None
    engine_run: str | None = None
    stage: str | None = None
    tag: str | None = None
    exit_code: int | None = None
    energy_j: float | None = None
    mem_is_estimate: bool = False
    mem_may_be_low: bool = False
    tasks: int | None = None
    # None of its sources knows of a step. That alone proves nothing: see `same_job.py`.
    stepless: bool = False
    accounted: bool = False
    # What Slurm says that it held. No recording changes these.
    billing: int | None = None
    billed_cores: int | None = None
    billed_gpus: int | None = None
    billed_mem_bytes: int | None = None
    energy_of: str | None = None
    # Those that the row was made of: see `query/recording_refs.py`.
    recordings: str | None = None
    findings: tuple[RowFinding, ...] = ()

    @property
    def cores(self) -> int | None:
        return self.cpus and -(-self.cpus // (self.threads_per_core or 1))

    @property
    def core_efficiency(self) -> float | None:
        busy, threads = self.cpu_efficiency, self.threads_per_core
        return None if busy is None or threads is None else min(busy * threads, 1.0)

    @property
    def end_time(self) -> float | None:
        return self.started and self.started + (self.elapsed_s or 0)

    @property
    def on_slurm(self) -> bool:
        return self.cluster != LOCAL_CLUSTER

    @property
    def running(self) -> bool:
        return self.state in states.ACTIVE

    @property
    def slowed_by_others(self) -> bool:
        return any(each.finding in SLOWED_BY_OTHERS for each in self.findings)


def row_from(values: Sequence[Any]) -> JobRow:
    """From its values as JSON has them."""
    return JobRow._make([*values[:-1], tuple(map(RowFinding._make, values[-1]))])


def row_of(job: Job, judge: Judge | None = None) -> JobRow:
    request, stage, begun = job.request, job.stage, job.request.start_time or job.started
    node_list = request.node_list or next((node.name for node in job.node_uses), None)
    row = JobRow(
        *(job.label, job.cluster or None, job.attempt, job.user or None, request.account, job.name),
        *(request.partition, job.state, job.started, job.elapsed_s, job.queue_wait_s, job.nodes),
        *(node_list, request.cpus, request.gpus, request.mem_bytes),
        *(job.cpu_efficiency, job.mem_peak_bytes),
        gpu_utilization=job.gpu_utilization,
        threads_per_core=None if job.cores_in_doubt else job.threads_per_core,
        program=job.program,
        job_id=job.job_id,
        submitted=request.submit_time,
        eligible=request.eligible_time,
        begun=begun,
        ended=None if begun is None or job.held_s is None else begun + job.held_s + job.suspended_s,
        time_limit_s=request.time_limit_s,
        dependency=request.dependency,
        submit_session=request.submit_session,
        script_session=request.script_session,
        engine=stage and stage.engine,
        engine_run=stage and stage.run,
        stage=stage and stage.name,
        tag=stage and stage.tag,
        exit_code=job.exit_code,
        tasks=request.tasks,
        energy_j=job.energy_j,
        energy_of=job.energy_of,
        mem_is_estimate=job.mem_is_estimate,
        mem_may_be_low=job.mem_doubt is not None,
        findings=tuple(judge.findings(job)) if judge else (),
    )
    if job.source == ACCOUNTING:
        return row._replace(
            accounted=True,
            stepless=job.accounted_steps == 0,
            billing=request.billing,
            billed_cores=row.cores,
            billed_gpus=row.gpus,
            billed_mem_bytes=row.mem_bytes,
        )
    if not job.recordings:
        return row
    work = f"{job.command} {sorted(job.parameters.items())}"
    return row._replace(
        recorded=True,
        stepless=job.stepless,
        work=f"{zlib.crc32(work.encode(errors='replace')):08x}",
        rate=job.rate,
        mpi_share=job.profile.shares.get(MPI) if job.profile else None,
        recorder_cpu_s=job.recorder_cpu_s,
    )
