"""The rows of a recording. Each tuple is a table.

docs/reference/files.md explains each column.
"""

from collections.abc import Container
from typing import NamedTuple

from slurm_profile.model.command_run import CommandRun, Unattributed
from slurm_profile.model.profile import Hotspot, LoneTask, PythonHotspot, Rank, Sampling, TimeUse
from slurm_profile.model.usage import LabelledUse, Usage
from slurm_profile.model.wall import LoaderUse, MemoryLine, StallStack, WallSampling, WallUse
from slurm_profile.slurm.environment import Request

LOCAL_CLUSTER = "local"
# On its node a recording covers the whole job, a step's tasks, or a command and its descendants.
SCOPE_JOB, SCOPE_STEP, SCOPE_COMMAND = "job", "step", "command"
ALL_STEPS = "all"  # The `step` of the agent's recordings.


class Header(NamedTuple):
    """Whose recording this is."""

    cluster: str
    job_id: str
    job: str
    attempt: int
    step: str
    node: str
    pid: int
    start_time: float
    name: str
    user: str
    command: str
    scope: str = SCOPE_COMMAND
    within_pid: int | None = None
    step_nodes: int = 1
    step_tasks: int = 1
    tasks: int = 1
    cpus: int | None = None
    workdir: str | None = None
    profjob_version: str | None = None
    outer_pid: int | None = None
    used_threads: int | None = None
    named: int | None = None
    probe: int = 0


class Status(NamedTuple):
    """How far the recording got, and what it cost."""

    state: str
    elapsed_s: float
    exit_code: int | None = None
    signal: int | None = None
    tasks_unseen: int = 0
    sruns: int = 0
    recorder_cpu_s: float | None = None
    recorder_mem_bytes: int | None = None
    unwatched_s: float = 0.0
    steps_lost: int = 0
    suspended_s: float = 0.0
    saved_time: float | None = None
    cgroup_mem_bytes: int | None = None


class CommandUse(NamedTuple):
    """All processes of one name."""

    name: str
    cpu_s: float
    processes: int
    threads: int
    mem_bytes: int | None


class ProcessUse(NamedTuple):
    """One of the busiest processes. `start_s` counts from the start of the first of them.

    `elapsed_s` is until it was last seen to run. `command` is its script or subcommand, if any.
    """

    pid: int
    parent: int
    name: str
    start_s: float
    cpu_s: float
    elapsed_s: float | None = None
    command: str | None = None


class StepUse(NamedTuple):
    """One of Slurm's steps, as the agent saw it on its node."""

    step: str
    command: str | None
    tasks: int
    start_s: float
    elapsed_s: float
    cpu_s: float | None
    mem_bytes: int | None


class CoreUse(NamedTuple):
    core: int
    busy_s: float


class Demand(NamedTuple):
    """How long the workload had this many threads running or ready to run."""

    cores: float
    seconds: float


class Detail(NamedTuple):
    """A named text: a `parameter`, `environment`, `machine`, `source`, `problem` or `doubt`.

    The kind `profile` says what the profile lacks.
    While the agent records, the kind `resume` holds what it would need after a restart.
    """

    kind: str
    key: str
    value: str


def details_of(kinds: dict[str, dict[str, str]]) -> list[Detail]:
    return [Detail(kind, *pair) for kind, named in kinds.items() for pair in named.items()]


GPU_PROBLEM, RATE_PROBLEM = "the GPUs", "the rate"  # Keys of details.
# The kind of the details that give the bytes of each segment of shared memory, and the key of the
# one that gives the peak without those segments.
SHARED_MEMORY, UNSHARED = "shared_memory", "unshared"
LAUNCH = "launch"  # The kind of the detail `mpi`, which has srun's option of that name.
# The kind of the details that hold what a command sets for itself, and their keys: Java's heap, a
# buffer such as that of `sort -S`, and its number of threads or workers.
OWN_SETTING = "own_setting"
HEAP_BYTES, BUFFER_BYTES, THREADS = "heap_bytes", "buffer_bytes", "threads"
# The kind of the details that name the files of a failed step's streams, and their keys.
STREAM = "stream"
OUTPUT, ERRORS = "output", "errors"
CPU_DOUBT, MEMORY_DOUBT = "cpu", "memory"
BESIDE_DOUBT = "beside"  # Its value names a process of the script's that ran unrecorded.
LEFT_DOUBT = "left"  # The recorder ended before the node's other tasks, for srun's `--wait`.


def is_much_more(size_bytes: float, peak_bytes: float) -> bool:
    """Whether `size_bytes` would not fit in a request that was sized for `peak_bytes`."""
    return size_bytes > 1.15 * peak_bytes + (32 << 20)


EXCLUSIVE, TIME_SLICED, MPS, MIG = "exclusive", "time_sliced", "mps", "mig"


def main_sharing(seen: Container[str | None]) -> str | None:
    """Of the ways in which a GPU was shared during a run, the one to report."""
    return next((kind for kind in (MIG, MPS, TIME_SLICED, EXCLUSIVE) if kind in seen), None)


class Gpu(NamedTuple):
    """A card or a MIG slice. `gpu` is its number in this recording, and means nothing outside."""

    gpu: int
    uuid: str
    model: str | None = None
    minor: int | None = None
    mig_profile: str | None = None
    mem_bytes: int | None = None
    power_limit_w: float | None = None
    max_sm_clock_hz: float | None = None
    driver: str | None = None
    cuda: str | None = None
    sharing: str | None = None
    energy_source: str | None = None
    vendor: str | None = None
    pci_address: str | None = None
    numa_node: int | None = None
    socket: int | None = None
    # 1 if it is one chip with the CPU. Its memory is then the node's, and its power that of both.
    integrated: int | None = None


class GpuCommand(NamedTuple):
    """The recorded processes of one name, on one GPU."""

    gpu: int
    name: str
    processes: int
    mem_bytes: int | None


LOCAL, NFS, LUSTRE, GPFS, MEMORY, NETWORK = "local", "NFS", "Lustre", "GPFS", "memory", "network"


class FileSystem(NamedTuple):
    """A mount on which the job had files open. `type` is the kernel's name for its `kind`."""

    mount: str
    kind: str
    type: str

    @property
    def is_shared(self) -> bool:
        return self.kind in (NFS, LUSTRE, GPFS, NETWORK)


class Core(NamedTuple):
    """A core that the job may use, under the number of its first CPU."""

    core: int
    socket: int
    numa_node: int


class ThreadPlace(NamedTuple):
    """Where a busy thread ran, at a moment when the job was at work. It may use `cores` cores."""

    pid: int
    thread: int
    name: str
    task: int | None
    core: int
    cores: int
    busy_share: float


class Phase(NamedTuple):
    """All of the time under one mark. Time under none has no name."""

    name: str | None
    times: int
    elapsed_s: float
    cpu_s: float | None = None
    read_bytes: float | None = None
    written_bytes: float | None = None
    mem_bytes: int | None = None
    gpu_utilization: float | None = None
    gpu_mem_bytes: int | None = None


class Mark(NamedTuple):
    t_s: float
    phase: str | None


# The sources of a job's amount of work. Where several gave one, the first of these counts.
FROM_OUTPUT, FROM_OPTION, FROM_KERNEL = "output", "option", "kernel"


class Work(NamedTuple):
    """What `--work` says of the step, or what one task printed, or what one kernel reported."""

    source: str
    task: int
    unit: str | None = None
    amount: float | None = None
    rate: float | None = None
    transfer_s: float | None = None
    start_s: float | None = None
    end_s: float | None = None


class Recording(NamedTuple):
    """One recording, without its samples. One from the site's store has an `owner`.

    `labelled` has the totals of the metrics that have a label, by the label's name.
    """

    path: str
    header: Header
    request: Request
    status: Status
    totals: Usage
    commands: list[CommandUse]
    cores: list[CoreUse]
    demand: list[Demand]
    details: list[Detail]
    samples: int
    gpus: list[Gpu]
    gpu_commands: list[GpuCommand]
    phases: list[Phase]
    marks: list[Mark]
    work: list[Work]
    steps: list[StepUse]
    processes: list[ProcessUse]
    labelled: dict[str, list[LabelledUse]]
    profile_sampling: list[Sampling]
    profile_times: list[TimeUse]
    profile_ranks: list[Rank]
    hotspots: list[Hotspot]
    python_hotspots: list[PythonHotspot]
    wall_times: list[WallUse]
    wall_sampling: list[WallSampling]
    loader_uses: list[LoaderUse]
    memory_lines: list[MemoryLine]
    stall_stacks: list[StallStack]
    command_runs: list[CommandRun]
    unattributed: list[Unattributed]
    file_systems: list[FileSystem]
    lone_tasks: list[LoneTask]
    owner: int | None = None

    @property
    def by_agent(self) -> bool:
        return self.header.scope == SCOPE_JOB

    @property
    def end_time(self) -> float:
        return self.header.start_time + self.status.elapsed_s + self.status.suspended_s

    @property
    def heard_time(self) -> float:
        """When it was last saved. Unlike `end_time`, it follows a clock that has been set."""
        return self.status.saved_time or self.end_time

    def named(self, kind: str) -> dict[str, str]:
        return {detail.key: detail.value for detail in self.details if detail.kind == kind}
