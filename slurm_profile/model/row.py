"""A job as one flat row, for questions about very many."""

from typing import NamedTuple

from slurm_profile.model.job import Job
from slurm_profile.model.profile import MPI

# What a running job does "now" is what it did over this long.
NOW_S = 600


class JobRow(NamedTuple):
    """The figures of a `Job` that the cluster report needs. None is unknown.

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


def row_of(job: Job) -> JobRow:
    request = job.request
    node_list = request.node_list or next((node.name for node in job.node_uses), None)
    row = JobRow(
        *(job.label, job.cluster or None, job.attempt, job.user or None, request.account, job.name),
        *(request.partition, job.state, job.started, job.elapsed_s, job.queue_wait_s, job.nodes),
        *(node_list, request.cpus, request.gpus, request.mem_bytes),
        *(job.cpu_efficiency, job.mem_peak_bytes),
        gpu_utilization=job.gpu_utilization,
        threads_per_core=None if job.cores_in_doubt else job.threads_per_core,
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
