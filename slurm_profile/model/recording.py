"""What a recording holds. Each tuple here is a table, and docs/recordings.md explains each column.

Readers pick columns by name and take a missing one as unknown, so adding a column or a table
needs no new version.
"""

from collections.abc import Container, Iterable
from typing import Any, NamedTuple, get_args

from slurm_profile.slurm.environment import Request

FORMAT_VERSION = 1
APPLICATION_ID = 0x50726F66  # "Prof"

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


class Usage(NamedTuple):
    """Use over a span of time: one sample's, or the whole recording's. None is unknown."""

    cpu_user_s: float | None = None
    cpu_system_s: float | None = None
    cpu_wait_s: float | None = None
    blocked_s: float | None = None
    context_switches: int | None = None
    major_faults: int | None = None
    read_bytes: int | None = None
    written_bytes: int | None = None
    read_calls: int | None = None
    write_calls: int | None = None
    disk_read_bytes: int | None = None
    disk_written_bytes: int | None = None
    oom_kills: int | None = None
    node_iowait_s: float | None = None
    node_cpu_pressure_s: float | None = None
    node_memory_pressure_s: float | None = None
    node_io_pressure_s: float | None = None
    node_net_received_bytes: int | None = None
    node_net_sent_bytes: int | None = None
    node_ib_received_bytes: int | None = None
    node_ib_sent_bytes: int | None = None
    node_energy_j: float | None = None
    cpu_peak_cores: float | None = None
    mem_bytes: int | None = None
    swap_bytes: int | None = None
    processes: int | None = None
    threads: int | None = None
    node_load: float | None = None

    @property
    def cpu_s(self) -> float | None:
        if self.cpu_user_s is None or self.cpu_system_s is None:
            return None
        return self.cpu_user_s + self.cpu_system_s


# Over a longer span a level keeps its peak, and an amount adds up.
LEVELS = ("cpu_peak_cores", "mem_bytes", "swap_bytes", "processes", "threads", "node_load")
AMOUNTS = tuple(field for field in Usage._fields if field not in LEVELS)


class CommandUse(NamedTuple):
    """All processes of one name."""

    name: str
    cpu_s: float
    processes: int
    threads: int
    mem_bytes: int | None


class ProcessUse(NamedTuple):
    """One of the busiest processes. `start_s` counts from the start of the first of them."""

    pid: int
    parent: int
    name: str
    start_s: float
    cpu_s: float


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
    """A named text. `kind` is `parameter`, `environment`, `machine`, `source` or `problem`.

    While the agent records, `resume` holds what it would need after a restart.
    """

    kind: str
    key: str
    value: str


def details_of(kinds: dict[str, dict[str, str]]) -> list[Detail]:
    return [Detail(kind, *pair) for kind, named in kinds.items() for pair in named.items()]


GPU_PROBLEM, RATE_PROBLEM = "the GPUs", "the rate"  # Keys of details.

EXCLUSIVE, TIME_SLICED, MPS, MIG = "exclusive", "time_sliced", "mps", "mig"


def main_sharing(seen: Container[str | None]) -> str | None:
    """Of the ways in which a GPU was shared, the one that names the run."""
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


class GpuUse(NamedTuple):
    """One GPU over a span of time. A figure is the whole card's unless it is called `own`."""

    gpu: int
    t_s: float
    dt_s: float
    utilization: float | None = None
    own_utilization: float | None = None
    mem_activity: float | None = None
    sm_activity: float | None = None
    sm_occupancy: float | None = None
    power_w: float | None = None
    sm_clock_hz: float | None = None
    mem_clock_hz: float | None = None
    throttled_by_power: float | None = None
    throttled_by_heat: float | None = None
    throttled_by_hardware: float | None = None
    throttled_by_setting: float | None = None
    pcie_received_bytes: float | None = None
    pcie_sent_bytes: float | None = None
    energy_j: float | None = None
    mem_bytes: int | None = None
    own_mem_bytes: int | None = None
    temperature_c: int | None = None
    own_processes: int | None = None
    job_processes: int | None = None
    other_processes: int | None = None


# Over a longer span these add up and those keep their peak. The rest are means over time.
GPU_AMOUNTS = ("pcie_received_bytes", "pcie_sent_bytes", "energy_j")
GPU_LEVELS = GpuUse._fields[GpuUse._fields.index("mem_bytes") :]
GPU_FIGURES = GpuUse._fields[3:]


class GpuCommand(NamedTuple):
    """The recorded processes of one name, on one GPU."""

    gpu: int
    name: str
    processes: int
    mem_bytes: int | None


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


# Who told us of the work. Where several did, the earlier one here counts.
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
    """One recording, without its samples. One from the site's store has an `owner`."""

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
    gpu_totals: list[GpuUse]
    gpu_commands: list[GpuCommand]
    phases: list[Phase]
    marks: list[Mark]
    work: list[Work]
    steps: list[StepUse]
    processes: list[ProcessUse]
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


TABLES: dict[type[Any], str] = {
    Header: "header",
    Request: "request",
    Status: "status",
    Usage: "totals",
    CommandUse: "commands",
    CoreUse: "cores",
    Demand: "demand",
    Detail: "details",
    Gpu: "gpus",
    GpuUse: "gpu_totals",
    GpuCommand: "gpu_commands",
    Phase: "phases",
    Mark: "marks",
    Work: "work",
    StepUse: "steps",
    ProcessUse: "processes",
}
SAMPLE_COLUMNS = ("t_s", "dt_s", *Usage._fields)

_SQL_TYPES = {str: "TEXT", int: "INTEGER", float: "REAL"}


def column_types(row_type: type[Any]) -> dict[str, tuple[type, ...]]:
    """The Python types that each column may hold, the stored one first."""
    return {name: get_args(kind) or (kind,) for name, kind in row_type.__annotations__.items()}


def create_table(table: str, row_type: type[Any], first: Iterable[str] = ()) -> str:
    rest = (f"{name} {_SQL_TYPES[kinds[0]]}" for name, kinds in column_types(row_type).items())
    return f"CREATE TABLE {table} ({', '.join([*first, *rest])});"


def merged(table: str, name: str) -> str:
    """SQL for a column of several samples as one."""
    if name in ("gpu", "t_s", *(LEVELS if table == "samples" else GPU_LEVELS)):
        return f"max({name})"
    if table == "samples" or name in ("dt_s", *GPU_AMOUNTS):
        return f"sum({name})"
    return f"sum({name} * dt_s) / sum(({name} NOT NULL) * dt_s)"


def spans(table: str, width_s: float) -> str:
    """SQL for what the samples have in common that merge into one of that width."""
    return f"{'gpu, ' * (table != 'samples')}CAST(t_s / {float(width_s)} AS INTEGER)"


def schema() -> str:
    tables = [create_table(table, row_type) for row_type, table in TABLES.items()]
    samples = create_table("samples", Usage, ["t_s REAL", "dt_s REAL"])
    return "\n".join([*tables, samples, create_table("gpu_samples", GpuUse)])
