"""A cluster's use and waste in one period, against what it has and against the period before."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from slurm_profile.analysis.cluster.failing_nodes import FailingNode
from slurm_profile.analysis.cluster.slow_nodes import SlowNode
from slurm_profile.model.choice import Choice
from slurm_profile.model.row import JobRow
from slurm_profile.model.totals import CORES_PER_GPU, StoppedAgent, Totals, Use
from slurm_profile.settings.loading import Carbon
from slurm_profile.slurm.config.capacity import Capacity
from slurm_profile.text.units import HOUR_S

# A job that has only just begun is still loading.
LEAST_AGE_S = 10


class Waster(NamedTuple):
    job: str
    user: str | None
    name: str
    partition: str | None
    elapsed_s: float | None
    cpus: int | None
    idle_cores: float | None
    gpus: int | None
    idle_gpus: float | None


class Offered(NamedTuple):
    """What today's nodes could have given over the period, and the shares that jobs held."""

    cores: int
    gpus: int
    core_hours: float
    gpu_hours: float
    core_share: float | None
    gpu_share: float | None


class Earlier(NamedTuple):
    """The period before the one under review.

    Months differ in length, so `stretch` is the reviewed period's length divided by this one's.
    """

    since: float
    until: float
    total: Use
    stretch: float = 1


class NodeChecks(NamedTuple):
    """The nodes that are slow, failing or have a stopped agent.

    In a period with very many jobs, only the jobs from `since` on are searched for failing nodes.
    """

    since: float | None = None
    slow: Sequence[SlowNode] = ()
    failing: Sequence[FailingNode] = ()
    stopped: Sequence[StoppedAgent] = ()


class ClusterReview(NamedTuple):
    """A cluster's totals, capacity and waste in one period.

    `known_since` is the time before which no job is known, or None if the whole period is covered.
    `running` is None for a past period, and `nodes` is None if the nodes were not checked.
    """

    choice: Choice
    since: float | None
    until: float | None
    known_since: float | None
    totals: Totals
    earlier: Earlier | None
    offered: Offered | None
    offered_by_partition: dict[str, Offered]
    wasting_now: list[Waster]
    running: int | None
    carbon: Carbon
    nodes: NodeChecks | None = None

    @property
    def total(self) -> Use:
        return self.totals.total

    @property
    def memory_wasters(self) -> list[Use]:
        """The users who left memory unused, the most first."""
        users = (use for use in self.totals.users if use.wasted_gb_hours)
        return sorted(users, key=lambda use: -(use.wasted_gb_hours or 0))


def offered_for(
    capacity: Capacity | None, choice: Choice, totals: Totals, span_s: float
) -> tuple[Offered | None, dict[str, Offered]]:
    """The capacity over the period, for the whole cluster and for each partition.

    It is unknown for jobs that were imported from another cluster.
    """
    if capacity is None or span_s <= 0 or set(totals.clusters) - {capacity.cluster}:
        return None, {}
    if choice.nodes:  # The jobs on the chosen nodes may have held other nodes too.
        return None, {}
    partitions = capacity.partitions
    ours = [use for use in totals.partitions if use.key in partitions]
    if not (ours if totals.clusters else ours == totals.partitions):
        return None, {}

    def offered(use: Use, names: Container[str]) -> Offered:
        cores, gpus = capacity.of(names)
        core_hours = cores * span_s / HOUR_S
        gpu_hours = gpus * span_s / HOUR_S
        shares = (
            held / most if held is not None and most else None
            for held, most in ((use.core_hours, core_hours), (use.gpu_hours, gpu_hours))
        )
        return Offered(cores, gpus, core_hours, gpu_hours, *shares)

    return offered(totals.total, choice.partitions), {u.key: offered(u, [u.key]) for u in ours}


def wasters(running: list[JobRow]) -> list[Waster]:
    def idle(held: int | None, busy: float | None, threads: int = 1) -> float | None:
        return None if held is None or busy is None else held * max(1 - busy * threads, 0)

    found = [
        Waster(
            job=row.label,
            user=row.user,
            name=row.name,
            partition=row.partition,
            elapsed_s=row.elapsed_s,
            cpus=row.charged_cores,
            idle_cores=idle(row.charged_cores, row.cpu_efficiency_now, row.threads_per_core or 1),
            gpus=row.gpus,
            idle_gpus=idle(row.gpus, row.gpu_utilization_now),
        )
        for row in running
        if (row.elapsed_s or 0) >= LEAST_AGE_S
    ]
    found = [job for job in found if max(job.idle_cores or 0, job.idle_gpus or 0) >= 0.5]
    return sorted(found, key=lambda j: -(j.idle_cores or 0) - CORES_PER_GPU * (j.idle_gpus or 0))
