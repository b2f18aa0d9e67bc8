"""A job, as plain values. None is unknown."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from slurm_profile.model import costs
from slurm_profile.model.arithmetic import sum_of_all
from slurm_profile.model.failure_cause import FailureCause
from slurm_profile.model.recording import (
    ALL_STEPS,
    LOCAL_CLUSTER,
    MIG,
    CommandUse,
    FileSystem,
    Gpu,
    GpuCommand,
    Mark,
    Phase,
    Recording,
    main_sharing,
)
from slurm_profile.model.usage import GpuUse, LabelledUse, Usage
from slurm_profile.model.wall import MemoryLine
from slurm_profile.slurm import states
from slurm_profile.slurm.environment import Request
from slurm_profile.slurm.script.engines import Stage, stage_of
from slurm_profile.text.units import HOUR_S

if TYPE_CHECKING:
    from slurm_profile.model.job_profile import Profile
    from slurm_profile.model.job_wall import Stall, Wall

# Where a job's figures come from.
RECORDING = "recording"
ACCOUNTING = "accounting"
TABLE = "table"
WHOLE_NODES = "whole nodes"
BY_SLURM = "nodes, with any other jobs on them"
# The clocks of a job's nodes may differ by this much.
_CLOCK_SLACK_S = 60
# A program that lacks its input fails within this time.
_AT_ONCE_S = 30


def cores_of(cpus: int | None, threads_per_core: int | None) -> int | None:
    """The physical cores behind so many of Slurm's CPUs, which count hardware threads."""
    if cpus is None or threads_per_core is None:
        return None
    return math.ceil(cpus / threads_per_core)


def core_efficiency_of(cpu_efficiency: float | None, threads_per_core: int | None) -> float | None:
    """How busy the cores were. One thread keeps a core fully busy, and more do not add to that.

    It is above 1 for a job that was not confined to its cores, and used others too.
    """
    if cpu_efficiency is None or threads_per_core is None:
        return None
    if threads_per_core == 1:
        return cpu_efficiency
    return min(cpu_efficiency * threads_per_core, 1.0)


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


class JobGpu(NamedTuple):
    """The job on one card or MIG slice. `use` has the whole card's figures too."""

    node: str
    gpu: Gpu
    use: GpuUse
    alone: bool
    commands: list[GpuCommand]

    @property
    def name(self) -> str | None:
        model = self.gpu.model
        profile = self.gpu.mig_profile
        return f"{model} MIG {profile}" if model and profile else model

    @property
    def energy_j(self) -> float | None:
        """A card has one meter, so its energy can't be split among slices or neighbours."""
        return self.use.energy_j if self.alone and self.gpu.sharing != MIG else None


class Throughput(NamedTuple):
    """Work done. Rates are units a second, and `parts` are those of processes that ran together."""

    source: str
    unit: str | None
    rate: float | None
    amount: float | None = None
    compute_rate: float | None = None
    end_to_end_rate: float | None = None
    parts: tuple[float, ...] = ()


class Projection(NamedTuple):
    """What a probe says of its whole run. `doubt` is the standard deviation of its logarithm."""

    rate: float
    unit: str
    start_s: float
    total: float | None
    whole_s: float | None
    doubt: float

    @property
    def range_s(self) -> tuple[float, float] | None:
        """The range in which the whole run's time should lie, four times in five."""
        factor = math.exp(1.2816 * self.doubt)
        return (self.whole_s / factor, self.whole_s * factor) if self.whole_s else None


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
    phases: list[Phase]
    marks: list[Mark]
    recordings: list[Recording]

    @property
    def end_time(self) -> float:
        return max(recording.end_time for recording in self.recordings)

    @property
    def line(self) -> "StepLine":
        return StepLine(
            step=self.step,
            command=self.command,
            state=self.state,
            exit_code=self.exit_code,
            tasks=self.tasks,
            elapsed_s=self.elapsed_s,
            cpu_s=self.usage.cpu_s,
            mem_bytes=self.usage.mem_bytes,
            nested=self.nested,
        )

    def has_started(self, other: "Step") -> bool:
        """Whether `other` is a step that this command started with srun."""
        pid = other.recordings[0].header.outer_pid
        during = self.start_time - _CLOCK_SLACK_S <= other.start_time <= self.end_time
        return during and any(recording.header.pid == pid for recording in self.recordings)


class StepLine(NamedTuple):
    """A step in brief: a wrapped command, or one of Slurm's steps as the agent saw it."""

    step: str
    command: str | None
    state: str | None
    exit_code: int | None
    tasks: int
    elapsed_s: float
    cpu_s: float | None
    mem_bytes: float | None
    nested: bool = False


class Attempt(NamedTuple):
    attempt: int
    state: str
    elapsed_s: float | None
    # How long it went on after its last checkpoint, if that is known.
    unsaved_s: float | None = None
    has_saved: bool = False


class Job(NamedTuple):
    """One attempt at a job: recorded, known from Slurm's accounting, or imported from a table.

    Whatever its `source`, it has the same fields, and what that source lacks is empty or None.
    """

    # Its id as users write it, such as `123_4`, and Slurm's plain number for it.
    label: str
    job_id: str
    cluster: str
    attempt: int
    name: str
    state: str
    source: str
    request: Request
    elapsed_s: float | None
    # `started` is its start, if known. `start_time` is that, or else a time to sort it by.
    start_time: float
    started: float | None = None
    user: str = ""
    command: str = ""
    # The application that did the work, as in `bwa`, and with its subcommand or its interpreter.
    program: str | None = None
    main_command: str | None = None
    # Whether its name was given with `--name`, if that is known.
    is_named: bool | None = False
    parameters: Mapping[str, str] = {}
    exit_code: int | None = None
    failure_cause: FailureCause | None = None
    cut_short: bool = False
    recorded_s: float = 0.0
    allocated_s: float = 0.0
    suspended_s: float = 0.0
    # What was recorded: all of the job, unless `unmeasured` says what is missing.
    usage: Usage = Usage()
    unmeasured: str | None = None
    labelled: Mapping[str, list[LabelledUse]] = {}
    # Its CPU time, where that is not known as user and system time.
    unsplit_cpu_s: float | None = None
    cpu_efficiency: float | None = None
    # The fullest node's peak and the largest node's limit, because `--mem` is per node.
    node_peak_bytes: float | None = None
    node_limit_bytes: int | None = None
    # Slurm gave it twice the CPUs that it asked for, which may or may not be hardware threads.
    cores_in_doubt: bool = False
    # What only Slurm's accounting says: the nodes on which its steps ran, and its GPUs and energy.
    used_nodes: int | None = None
    accounted_steps: int | None = None
    killed_steps: int = 0
    busiest_step_cores: float | None = None
    has_interactive_step: bool = False
    # Whether Slurm ran some of its steps at the same time, so that they shared out what it held.
    has_steps_side_by_side: bool = False
    # If it was resized: the mean share of its first size that it held.
    held_share: float | None = None
    # Slurm keeps the busiest sample of the GPUs. That tells their mean only if they were idle.
    gpu_peak_utilization: float | None = None
    known_gpu_utilization: float | None = None
    slurm_gpu_mem_bytes: int | None = None
    slurm_gpu_model: str | None = None
    slurm_energy_j: float | None = None
    mem_is_estimate: bool = False
    # Why its peak may be too low, if it may.
    mem_doubt: str | None = None
    # Whether its peak is Slurm's figure. That is sampled rarely, and may include page cache.
    mem_is_slurms: bool = False
    node_uses: Sequence[NodeUse] = ()
    gpu_uses: Sequence[JobGpu] = ()
    steps: Sequence[Step] = ()
    slurm_steps: Sequence[StepLine] = ()
    commands: Sequence[CommandUse] = ()
    recordings: Sequence[Recording] = ()
    throughput: Throughput | None = None
    # Where its CPU time went, and the recordings that say so.
    profile: "Profile | None" = None
    profiled: Sequence[Recording] = ()
    # Where its wall time went, and the recordings that say so.
    wall: "Wall | None" = None
    walled: Sequence[Recording] = ()
    memory_lines: Sequence[MemoryLine] = ()
    stalls: Sequence["Stall"] = ()
    notes: Sequence[str] = ()
    imported_from: str | None = None
    # Only a probe has one. Its `elapsed_s` is then the projected time of the whole run.
    projection: Projection | None = None
    # The jobs of the same name, if they have been looked up.
    other_runs: Sequence["Job"] = ()
    # All known attempts at this job, the first first. Empty if this is the only one.
    attempts: Sequence[Attempt] = ()
    # If it shares its request with an array's tasks or a stage's jobs: those that decide the
    # request, once they have been looked up, and whether all of them have run to their end.
    peers: Sequence["Job"] | None = None
    peers_have_ended: bool = False
    # The states and indices of the tasks of its array that an import has as not started.
    unstarted_tasks: Sequence[tuple[str, str]] = ()
    # The fields of its `JobRow`, if that row is all that is left of the job.
    archived_row: Mapping[str, Any] | None = None

    def __repr__(self) -> str:
        return f"<Job {self.label} {self.name!r} {self.state}>"

    @property
    def job(self) -> str:
        """Its `label`, under the name that the JSON and the Python API give it."""
        return self.label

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
    def nodes(self) -> int | None:
        return self.request.nodes or len(self.node_uses) or None

    @property
    def stage(self) -> Stage | None:
        """Its place in a run of Snakemake or Nextflow, if it has one."""
        request = self.request
        return stage_of(request.job_name, request.comment, request.workdir)

    @property
    def shares_request(self) -> bool:
        """Whether one request serves it and other jobs: those of its array, or of its stage."""
        return "_" in self.label or self.stage is not None

    @property
    def every_attempt(self) -> Sequence[Attempt]:
        if self.source == TABLE:
            return []
        return self.attempts or [Attempt(self.attempt, self.state, self.held_s)]

    @property
    def by_agent(self) -> bool:
        return any(recording.by_agent for recording in self.recordings)

    @property
    def stepless(self) -> bool:
        """Whether the agent watched all of its nodes, and saw no step on any."""
        quiet = all(
            r.by_agent and not (r.header.tasks or r.status.steps_lost) for r in self.recordings
        )
        return quiet and len(self.node_uses) >= (self.nodes or 1)

    @property
    def identity(self) -> tuple[str, str, str, int]:
        """What tells it from other jobs, until Slurm's ids come round again."""
        return self.label, self.job_id, self.cluster, self.attempt

    @property
    def has_result(self) -> bool:
        """Whether it tells how long the work takes."""
        return (self.state == states.COMPLETED and not self.cut_short) or bool(self.projection)

    def may_be_on(self, cluster: str | None) -> bool:
        return cluster == self.cluster or not (cluster and self.cluster)

    def went_well_within(self, seconds: float) -> bool:
        completed = self.state == states.COMPLETED and not self.usage.oom_kills
        return completed and self.recorded_s < seconds

    @property
    def held_s(self) -> float | None:
        """How long it held its nodes. A table of runs does not say."""
        return None if self.elapsed_s is None or self.source == TABLE else self.allocated_s

    @property
    def span_s(self) -> float | None:
        """From its first sample to its last, as charts count time. None without samples."""
        ends_s = (
            r.header.start_time - self.start_time + r.status.elapsed_s for r in self.recordings
        )
        return max(ends_s, default=None)

    @property
    def last_failed_steps(self) -> list[Step]:
        """The last step that failed by itself, and those that then failed at once."""
        own = [step for step in self.steps if not step.nested]
        while own and own[-1].state != states.FAILED:
            own.pop()
        found = own[-1:]
        for step in reversed(own[:-1]):
            is_before = step.state == states.FAILED and step.end_time <= found[0].start_time
            if not is_before or found[0].elapsed_s > min(step.elapsed_s, _AT_ONCE_S):
                break
            found.insert(0, step)
        return found

    @property
    def step_lines(self) -> list[StepLine]:
        """Slurm's steps, and the wrapped commands. A step that is both is listed once."""
        wrapped = [step.line for step in self.steps if step.step != ALL_STEPS]
        named = {line.step for line in wrapped if line.step.isdecimal()}
        return [*(line for line in self.slurm_steps if line.step not in named), *wrapped]

    @property
    def cpus(self) -> int | None:
        return self.request.cpus

    @property
    def threads_per_core(self) -> int:
        return self.request.threads_per_core or 1

    @property
    def known_threads_per_core(self) -> int | None:
        return None if self.cores_in_doubt else self.threads_per_core

    @property
    def usable_cpus(self) -> int | None:
        """Its CPUs, without the hardware threads that it asked to leave alone."""
        return self.cpus and max(self.cpus // self.request.spare_threads, 1)

    @property
    def cores(self) -> int | None:
        """Physical cores. Slurm's `cpus` count hardware threads."""
        return cores_of(self.request.cpus, self.known_threads_per_core)

    @property
    def charged_cores(self) -> int | None:
        return costs.charged_cores(self.cores, self.request.cpus)

    @property
    def cores_needed(self) -> int:
        """The cores that its recorded nodes needed in all. Each node needs at least one."""
        return sum(node.cores_needed or 1 for node in self.node_uses)

    @property
    def core_efficiency(self) -> float | None:
        return core_efficiency_of(self.cpu_efficiency, self.known_threads_per_core)

    @property
    def billing_hours(self) -> float | None:
        billing = self.request.billing
        held_s = self.held_s
        if billing is None or held_s is None:
            return None
        return billing * held_s * (self.held_share or 1) / HOUR_S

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
        return self.whole.cpu_s if self.unsplit_cpu_s is None else self.unsplit_cpu_s

    @property
    def mem_peak_bytes(self) -> float | None:
        return self.whole.mem_bytes

    @property
    def read_bytes(self) -> float | None:
        return self.whole.read_bytes

    @property
    def written_bytes(self) -> float | None:
        return self.whole.written_bytes

    @property
    def io_may_be_low(self) -> bool:
        """Whether a wrapper recorded other tasks, whose last I/O only slurmstepd could read."""
        return any(r.header.tasks > 1 and not r.by_agent for r in self.recordings)

    @property
    def has_whole_nodes(self) -> bool:
        """Whether it held all CPUs of its nodes, so that a node's counters are the job's."""
        held = all(str(node.cpus) == node.machine.get("cpus") for node in self.node_uses)
        return held and self.on_slurm and bool(self.node_uses)

    @property
    def cpu_energy_j(self) -> float | None:
        """Its CPUs' energy, from RAPL. Unknown if its GPU is on the same chip, and includes it."""
        is_apart = not any(gpu.gpu.integrated for gpu in self.gpu_uses)
        return self.whole.node_energy_j if self.has_whole_nodes and is_apart else None

    @property
    def node_energy_j(self) -> float | None:
        """The energy of its nodes as a whole, from a Cray's meters or from Slurm's."""
        if not self.has_whole_nodes:
            return self.slurm_energy_j
        # Slurm's figure is of the whole job, of which a recording may cover only a part.
        is_all = not self.unmeasured and self.recorded_s > 0.9 * self.allocated_s
        return self.whole.node_whole_energy_j or (self.request.energy_j if is_all else None)

    @property
    def gpu_energy_j(self) -> float | None:
        return sum_of_all(gpu.energy_j for gpu in self._all_gpus)

    @property
    def energy_j(self) -> float | None:
        """The energy of the parts that `energy_of` names.

        A GPU job's is unknown without that of its GPUs, which is the larger part.
        """
        if not self.recordings:
            return self.slurm_energy_j or None
        if self.projection and self.elapsed_s:
            probed_j = self._replace(projection=None).energy_j
            return probed_j and probed_j * self.elapsed_s / self.recorded_s
        if self._is_by_nodes:
            return self.node_energy_j
        if not self.gpus:
            return self.cpu_energy_j
        return self.gpu_energy_j and self.gpu_energy_j + (self.cpu_energy_j or 0)

    @property
    def energy_of(self) -> str | None:
        """The parts of the machine that were measured."""
        if self.energy_j is None:
            return None
        if not self.recordings:
            return BY_SLURM
        if self._is_by_nodes:
            return WHOLE_NODES
        parts = []
        if self.cpu_energy_j is not None or any(each.gpu.integrated for each in self.gpu_uses):
            parts.append("CPUs")
        if self.gpus:
            parts.append("GPUs")
        return " and ".join(parts)

    @property
    def _is_by_nodes(self) -> bool:
        """Whether its energy is that of whole nodes, as its CPUs or GPUs lack a meter."""
        has_parts = self.cpu_energy_j is not None and (self.gpu_energy_j or not self.gpus)
        return bool(self.node_energy_j) and not has_parts

    @property
    def gpu_utilization(self) -> float | None:
        """The share of its GPUs' time in which a kernel of the job's ran."""
        if not self.recordings:
            return self.known_gpu_utilization
        uses = [gpu.use for gpu in self._all_gpus]
        return self._share_of_gpu_time([use.own_utilization for use in uses], uses)

    @property
    def gpu_tensor_activity(self) -> float | None:
        """The share of its GPUs' time in which tensor cores worked. Unknown beside another job."""
        gpus = self._all_gpus
        if not all(gpu.alone for gpu in gpus):
            return None
        uses = [gpu.use for gpu in gpus]
        return self._share_of_gpu_time([use.tensor_activity for use in uses], uses)

    def _share_of_gpu_time(self, shares: list[float | None], uses: list[GpuUse]) -> float | None:
        """The mean over the whole run of each GPU's share of the time for which it was followed."""
        pairs = zip(shares, uses, strict=True)
        busy_s = sum_of_all(share and share * use.dt_s for share, use in pairs)
        # While it runs, the GPUs' last reading is a moment older than the last sample.
        span_s = max((u.dt_s for u in uses), default=0) if self._unfinished else self.recorded_s
        if busy_s is None or not span_s:
            return None
        return min(busy_s / (span_s * len(uses)), 1.0)

    @property
    def gpu_mem_peak_bytes(self) -> int | None:
        """The sum of its GPUs' peaks."""
        if not self.gpu_uses:
            return self.slurm_gpu_mem_bytes
        size_bytes = sum_of_all(gpu.use.own_mem_bytes for gpu in self._all_gpus)
        return self.slurm_gpu_mem_bytes if size_bytes is None else round(size_bytes)

    @property
    def gpu_model(self) -> str | None:
        if not self.gpu_uses:
            return self.slurm_gpu_model
        names = dict.fromkeys(gpu.name for gpu in self.gpu_uses if gpu.name)
        return ", ".join(names) or None

    @property
    def gpu_sharing(self) -> str | None:
        return main_sharing({gpu.gpu.sharing for gpu in self.gpu_uses})

    @property
    def rate(self) -> float | None:
        return self.throughput.rate if self.throughput else None

    @property
    def unit(self) -> str | None:
        return self.throughput.unit if self.throughput else None

    @property
    def _all_gpus(self) -> Sequence[JobGpu]:
        """Its GPUs, or none of them unless all were measured."""
        complete = len(self.gpu_uses) >= (self.gpus or 0) and not self.unmeasured
        return self.gpu_uses if complete else []

    @property
    def _unfinished(self) -> bool:
        return (len(self.steps) == 1 or self.by_agent) and (self.running or self.cut_short)

    @property
    def queue_wait_s(self) -> float | None:
        return self.request.queue_wait_s

    @property
    def file_systems(self) -> dict[str, FileSystem]:
        return {each.mount: each for r in self.recordings for each in r.file_systems}

    @property
    def recorder_cpu_s(self) -> float | None:
        return sum_of_all(recording.status.recorder_cpu_s for recording in self.recordings)

    @property
    def samples(self) -> int:
        return sum(recording.samples for recording in self.recordings)
