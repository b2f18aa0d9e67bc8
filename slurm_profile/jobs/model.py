"""A job, as plain values. None is unknown."""

from typing import NamedTuple

from slurm_profile.slurm import states
from slurm_profile.slurm.environment import Request
from slurm_profile.store.format import LOCAL_CLUSTER, CommandUse, Recording, Usage


class NodeUse(NamedTuple):
    """The job on one node."""

    name: str
    cpus: int | None
    elapsed_s: float
    usage: Usage
    mem_limit_bytes: int | None
    cores_needed: int | None
    tasks: int
    machine: dict[str, str]

    @property
    def busy_cores(self) -> float | None:
        cpu_s = self.usage.cpu_s
        return cpu_s / self.elapsed_s if cpu_s is not None and self.elapsed_s else None


class Step(NamedTuple):
    """One wrapped command, on all of its nodes."""

    step: str
    name: str
    command: str
    parameters: dict[str, str]
    state: str
    exit_code: int | None
    start_time: float
    elapsed_s: float
    nodes: int
    tasks: int
    usage: Usage
    nested: bool
    recordings: list[Recording]

    @property
    def end_time(self) -> float:
        return max(recording.end_time for recording in self.recordings)


class Job(NamedTuple):
    """One attempt at a job. `usage` is what was recorded: all of it, unless `unmeasured`."""

    job: str
    job_id: str
    cluster: str
    attempt: int
    name: str
    user: str
    command: str
    parameters: dict[str, str]
    state: str
    exit_code: int | None
    cut_short: bool
    start_time: float
    elapsed_s: float
    allocated_s: float
    request: Request
    usage: Usage
    cpu_efficiency: float | None
    node_uses: list[NodeUse]
    steps: list[Step]
    commands: list[CommandUse]
    unmeasured: str | None
    notes: list[str]
    recordings: list[Recording]

    def __repr__(self) -> str:
        return f"<Job {self.job} {self.name!r} {self.state}>"

    @property
    def on_slurm(self) -> bool:
        return self.cluster != LOCAL_CLUSTER

    @property
    def running(self) -> bool:
        return self.state in states.ACTIVE

    @property
    def partition(self) -> str | None:
        return self.request.partition

    @property
    def nodes(self) -> int:
        return self.request.nodes or len(self.node_uses)

    @property
    def cpus(self) -> int | None:
        return self.request.cpus

    @property
    def gpus(self) -> int | None:
        return self.request.gpus

    @property
    def time_limit_s(self) -> float | None:
        return self.request.time_limit_s

    @property
    def mem_requested_bytes(self) -> int | None:
        return self.request.mem_bytes

    @property
    def whole(self) -> Usage:
        """The use of the whole job: all unknown if a part of it was not measured."""
        return Usage() if self.unmeasured else self.usage

    @property
    def cpu_s(self) -> float | None:
        return self.whole.cpu_s

    @property
    def mem_peak_bytes(self) -> int | None:
        return self.whole.mem_bytes

    @property
    def read_bytes(self) -> int | None:
        return self.whole.read_bytes

    @property
    def written_bytes(self) -> int | None:
        return self.whole.written_bytes

    @property
    def energy_j(self) -> float | None:
        """RAPL measures whole nodes, so it is the job's only if the job held them whole."""
        held = all(str(node.cpus) == node.machine.get("cpus") for node in self.node_uses)
        return self.whole.node_energy_j if self.on_slurm and held else None

    @property
    def queue_wait_s(self) -> float | None:
        """From when it could have started, so that a hold or a dependency does not count."""
        ready = self.request.eligible_time or self.request.submit_time
        return (
            max(self.request.start_time - ready, 0) if ready and self.request.start_time else None
        )

    @property
    def samples(self) -> int:
        return sum(recording.samples for recording in self.recordings)
