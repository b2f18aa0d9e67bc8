"""Sums over many jobs. None is unknown."""

import math
from typing import NamedTuple

from slurm_profile.model.row import JobRow, RowFinding

# A GPU counts as this many cores when jobs are ranked by waste. It commonly costs as much.
CORES_PER_GPU = 20


class Use(NamedTuple):
    """A set of jobs. Efficiencies and waste are of those jobs for which they were measured."""

    key: str
    jobs: int
    core_hours: float | None = None
    measured_core_hours: float | None = None
    wasted_core_hours: float | None = None
    cpu_efficiency: float | None = None
    gpu_hours: float | None = None
    measured_gpu_hours: float | None = None
    wasted_gpu_hours: float | None = None
    gpu_utilization: float | None = None
    mem_efficiency: float | None = None
    cost: float | None = None
    # The busy core-hours that profiled jobs spent in MPI.
    mpi_core_hours: float | None = None
    gb_hours: float | None = None
    wasted_gb_hours: float | None = None
    wasted_cost: float | None = None
    # The hours of jobs that others slowed. They count as neither measured nor wasted.
    slowed_core_hours: float | None = None
    slowed_gpu_hours: float | None = None
    priced_core_hours: float | None = None
    user_count: int = 0
    queue_wait_s: float | None = None
    long_queue_wait_s: float | None = None

    @property
    def is_all_measured(self) -> bool:
        """Whether 99% of the core-hours were measured, and of the GPU-hours too if any were."""
        cores = (self.measured_core_hours or 0) >= 0.99 * (self.core_hours or 0)
        return cores and (self.measured_gpu_hours or math.inf) >= 0.99 * (self.gpu_hours or 0)

    @property
    def wasted_share(self) -> float | None:
        measured = self.measured_core_hours
        return (self.wasted_core_hours or 0) / measured if measured else None


class Point(NamedTuple):
    """The trend over one span of time."""

    start_time: float
    end_time: float
    core_hours: float | None
    measured_core_hours: float | None
    wasted_core_hours: float | None
    gpu_hours: float | None
    measured_gpu_hours: float | None
    wasted_gpu_hours: float | None


class Outcome(NamedTuple):
    state: str
    jobs: int
    core_hours: float | None
    gpu_hours: float | None


class Ends(NamedTuple):
    """How many jobs have ended, and how many of those failed."""

    jobs: int = 0
    failed: int = 0


class NodeEnds(NamedTuple):
    """How one user's jobs ended in one partition, on one set of nodes."""

    nodes: frozenset[str]
    user: str | None
    partition: str | None
    ends: Ends


class Failures(NamedTuple):
    """All jobs' ends by user and partition, and those `on` the nodes that may be at fault."""

    by_user: dict[tuple[str | None, str | None], Ends]
    suspects: list[str]
    on: list[NodeEnds]
    nodes: int


class NodeRun(NamedTuple):
    """A completed job of one node. Those of the same `work` should take the same time."""

    work: int
    node: str
    partition: str | None
    seconds: float


class StoppedAgent(NamedTuple):
    """A node whose agent has been silent since `last_heard`, although it has run `jobs` since."""

    name: str
    last_heard: float | None
    jobs: int


class Energy(NamedTuple):
    """The energy of the jobs in which the same parts of the machine, `of`, were measured."""

    of: str
    energy_j: float
    core_hours: float | None


class Totals(NamedTuple):
    """The jobs of one period. Users, accounts and workloads come with the most wasteful first.

    `recorded_cpu_s` is what the recorded jobs held in all, beside what their recorders used.
    """

    first_time: float | None
    last_time: float | None
    clusters: list[str]
    recorded: int
    recorded_cpu_s: float
    recorder_cpu_s: float | None
    total: Use
    partitions: list[Use]
    users: list[Use]
    accounts: list[Use]
    workloads: list[Use]
    workload_count: int
    programs: list[Use]
    outcomes: list[Outcome]
    trend: list[Point]
    running: list[JobRow]
    energy: list[Energy]


class Charge(NamedTuple):
    """A line of a statement. `cost` leaves out unpriced hours, and `energy_j` unmetered ones."""

    name: str
    jobs: int
    core_hours: float | None
    gpu_hours: float | None
    billing_hours: float | None
    cost: float | None
    unpriced_core_hours: float | None
    energy_j: float | None
    co2_g: float | None
    unmetered_core_hours: float | None


class Advice(NamedTuple):
    """A finding of a workload's latest run, with how many `runs` had it and their total stake."""

    user: str
    name: str
    job: str
    runs: int
    finding: RowFinding


class Shape(NamedTuple):
    """The runs of one workload that made the same request. Its figures are of a completed run."""

    partition: str | None
    nodes: int | None
    cores: int | None
    gpus: int | None
    mem_bytes: int | None
    runs: int
    completed: int
    first_time: float
    first_end_time: float
    last_time: float
    elapsed_s: float | None
    wasted_core_hours: float | None
    wasted_gpu_hours: float | None
    wasted_gb_hours: float | None
