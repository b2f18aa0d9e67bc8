"""A job as one flat row, for questions about very many."""

from typing import NamedTuple

from slurm_profile.model.job import Job
from slurm_profile.model.profile import MPI

# What a running job does "now" is what it did over this long.
NOW_S = 600


class JobRow(NamedTuple):
    """The figures of a `Job` that the cluster report and a workflow need. None is unknown.

    Runs of the same `work` ran the same command. Only a running recording has figures for now.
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

    @property
    def cores(self) -> int | None:
        return self.cpus and -(-self.cpus // (self.threads_per_core or 1))


def row_of(job: Job) -> JobRow:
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
    )
    if not job.recordings:
        return row
    return row._replace(
        recorded=True,
        work=f"{job.command} {sorted(job.parameters.items())}",
        rate=job.rate,
        mpi_share=job.profile.shares.get(MPI) if job.profile else None,
        recorder_cpu_s=job.recorder_cpu_s,
    )
