"""The table of a job's figures. Each is declared here once.

A job's row, the archive's columns, the table `jobs`, CSV and JSON all follow from it.
CONTRIBUTING.md says how to add one.
"""

import enum
import zlib
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from slurm_profile.model.job import ACCOUNTING, Job
from slurm_profile.model.metrics import BYTES, ESTIMATED_BYTES, JOULES, NUMBER, SECONDS, SHARE, Unit
from slurm_profile.model.profile import MPI
from slurm_profile.text.units import UNKNOWN, show_coarse, show_count, show_time


def _show_text(value: object) -> str:
    return UNKNOWN if value is None else str(value)


TEXT = Unit("", str, _show_text)
FLAG = Unit("", bool, _show_text)
COUNT = Unit("", int, show_count)
TIME = Unit("Unix time", float, show_time)
HOURS = Unit("h", float, show_coarse)
MONEY = Unit("", float, show_coarse)
# Parts the names in `step_names`.
NAME_MARK = "\x1f"


class Prefer(enum.Enum):
    """Which source counts, where a job has both a recording and Slurm's accounting."""

    # The recording's value, or Slurm's if the recording has none.
    RECORDING = enum.auto()
    # The same, unless the recording misses much of the job. For totals and means over the job.
    WHOLE_RECORDING = enum.auto()
    # Slurm's value, or the recording's if Slurm has none.
    SLURM = enum.auto()
    # Slurm's value, even if it is unknown. For what is billed: users can alter their recordings.
    ONLY_SLURM = enum.auto()


class Shown(enum.Enum):
    """Where users see a figure."""

    # In the table `jobs`, in CSV, in JSON, and under its label on the job's page.
    EVERYWHERE = enum.auto()
    # In the table `jobs`, in CSV and in JSON. Pages have their own words for it.
    AS_DATA = enum.auto()
    # In the table `jobs` and in CSV.
    IN_TABLE = enum.auto()
    NOWHERE = enum.auto()


class Origin(enum.Enum):
    """Where a figure comes from, if not from a `Job`."""

    # The property of its name in `JobRow`, which follows from the row's fields. It is stored too.
    ROW_PROPERTY = enum.auto()
    # The formula of its name in `costs.py`. It is never stored.
    FORMULA = enum.auto()
    # The code that reads a job's recordings puts it into the row.
    READER = enum.auto()


class Figure(NamedTuple):
    """`name` is that of its field in `JobRow`, and of its column in the archive.

    `of` gives its value for a job, or None if that is unknown. Users know it by `key`, if that
    differs from its name. Neither name may change once it has been released.
    """

    name: str
    unit: Unit
    label: str
    of: Callable[[Job], Any] | Origin
    prefer: Prefer = Prefer.RECORDING
    shown: Shown = Shown.EVERYWHERE
    key: str = ""

    @property
    def public_name(self) -> str:
        return self.key or self.name


def _node_list(job: Job) -> str | None:
    if job.request.node_list:
        return job.request.node_list
    return job.node_uses[0].name if job.node_uses else None


def _mpi_share(job: Job) -> float | None:
    return job.profile.shares.get(MPI) if job.profile else None


def _begun(job: Job) -> float | None:
    return job.request.start_time or job.started


def _ended(job: Job) -> float | None:
    begun = _begun(job)
    held_s = job.held_s
    if begun is None or held_s is None:
        return None
    return begun + held_s + job.suspended_s


def _placed_time(job: Job) -> float | None:
    return job.start_time if job.started is None else None


def _work(job: Job) -> str:
    if not job.recordings:
        return ""
    work = f"{job.command} {sorted(job.parameters.items())}"
    return f"{zlib.crc32(work.encode(errors='replace')):08x}"


def _step_names(job: Job) -> str | None:
    if not job.steps:
        return None
    return NAME_MARK.join(sorted({step.name for step in job.steps} - {job.name})) or None


def _had_oom_kill(job: Job) -> bool:
    return bool(job.usage.oom_kills)


def _stepless(job: Job) -> bool:
    if job.source == ACCOUNTING:
        return job.accounted_steps == 0
    return bool(job.recordings) and job.stepless


def _of_stage(field: str) -> Callable[[Job], Any]:
    return lambda job: getattr(job.stage, field, None)


def _if_accounted(attribute: str) -> Callable[[Job], Any]:
    value_of = attrgetter(attribute)
    return lambda job: value_of(job) if job.source == ACCOUNTING else None


def _if_recorded(attribute: str) -> Callable[[Job], Any]:
    value_of = attrgetter(attribute)
    return lambda job: value_of(job) if job.recordings else None


def _data(
    name: str,
    unit: Unit,
    label: str,
    of: Callable[[Job], Any] | Origin | None = None,
    prefer: Prefer = Prefer.RECORDING,
    key: str = "",
) -> Figure:
    """A figure for which pages have their own words. By default it is the `Job`'s of its name."""
    return Figure(name, unit, label, of or attrgetter(name), prefer, Shown.AS_DATA, key)


def _hidden(
    name: str,
    unit: Unit,
    meaning: str,
    of: Callable[[Job], Any] | Origin | None = None,
    prefer: Prefer = Prefer.RECORDING,
) -> Figure:
    """A figure that only profjob uses. By default it is the `Job`'s of its name."""
    return Figure(name, unit, meaning, of or attrgetter(name), prefer, Shown.NOWHERE)


_SLURM = Prefer.SLURM
_ONLY_SLURM = Prefer.ONLY_SLURM
_WHOLE = Prefer.WHOLE_RECORDING
_PROPERTY = Origin.ROW_PROPERTY
_FORMULA = Origin.FORMULA
_IN_TABLE = Shown.IN_TABLE

_HIDDEN = (
    _hidden("job_id", TEXT, "Slurm's plain number for the job"),
    _hidden("on_slurm", FLAG, "Whether it was a job of Slurm's", _PROPERTY),
    _hidden("hosts", TEXT, "Its nodes, as `,n1,n2,`", _PROPERTY),
    _hidden("step_names", TEXT, "Its steps' names, other than its own", _step_names),
    _hidden("placed_time", TIME, "Its place in a list, if its start is unknown", _placed_time),
    _hidden("begun", TIME, "When it got its nodes", _begun, _SLURM),
    _hidden("ended", TIME, "When it gave its nodes back", _ended, _SLURM),
    _hidden("held_s", SECONDS, "How long it held its nodes", prefer=_SLURM),
    _hidden("held_share", SHARE, "Of its first size, if it was resized", prefer=_SLURM),
    _hidden("threads_per_core", COUNT, "CPUs to a core", attrgetter("known_threads_per_core")),
    _hidden("tasks", COUNT, "The tasks that it asked for", attrgetter("request.tasks")),
    _hidden("work", TEXT, "A digest of its command and its labels", _work),
    _hidden("rate", NUMBER, "Units of work a second", _if_recorded("rate")),
    _hidden("recorder_cpu_s", SECONDS, "What recording it cost", _if_recorded("recorder_cpu_s")),
    _hidden("mem_is_estimate", FLAG, "Whether its peak is an estimate"),
    _hidden("mem_may_be_low", FLAG, "Whether its peak may be low", lambda job: bool(job.mem_doubt)),
    _hidden("had_oom_kill", FLAG, "Whether a process was killed for memory", _had_oom_kill),
    # That alone does not prove a job idle: see `query/tables/same_job.py`.
    _hidden("stepless", FLAG, "Whether none of its sources knows of a step", _stepless),
    _hidden("cpu_efficiency_now", SHARE, "Of a running job, lately", Origin.READER),
    _hidden("gpu_utilization_now", SHARE, "Of a running job, lately", Origin.READER),
    _hidden("recordings", TEXT, "The recordings that the row was made of", Origin.READER),
    # What links the jobs of a workflow: see `Request` and `Stage`.
    _hidden("dependency", TEXT, "Its `--dependency`", attrgetter("request.dependency")),
    _hidden("submit_session", COUNT, "Who submitted it", attrgetter("request.submit_session")),
    _hidden("script_session", COUNT, "Its script's session", attrgetter("request.script_session")),
    _hidden("engine", TEXT, "Snakemake or Nextflow", _of_stage("engine")),
    _hidden("engine_run", TEXT, "The engine's run", _of_stage("run")),
    _hidden("stage", TEXT, "Its rule or process", _of_stage("name")),
    _hidden("tag", TEXT, "Its wildcards or tag", _of_stage("tag")),
    # What statements count.
    _hidden("billing", COUNT, "Slurm's `billing`", attrgetter("request.billing"), _ONLY_SLURM),
    _hidden("billed_cores", COUNT, "By Slurm", _if_accounted("charged_cores"), _ONLY_SLURM),
    _hidden("billed_gpus", COUNT, "By Slurm", _if_accounted("gpus"), _ONLY_SLURM),
    _hidden("billed_mem_bytes", BYTES, "By Slurm", _if_accounted("request.mem_bytes"), _ONLY_SLURM),
)

# Users' programs rely on the order of the columns, so a new figure goes at the end.
FIGURES = (
    *_HIDDEN,
    _data("label", TEXT, "Job", key="job"),
    _data("cluster", TEXT, "Cluster", lambda job: job.cluster or None, _SLURM),
    _data("attempt", COUNT, "Attempt"),
    _data("user", TEXT, "User", lambda job: job.user or None, _SLURM),
    _data("account", TEXT, "Account", attrgetter("request.account"), _SLURM),
    _data("name", TEXT, "Name"),
    _data("program", TEXT, "Program"),
    _data("partition", TEXT, "Partition", attrgetter("request.partition"), _SLURM),
    _data("state", TEXT, "State", prefer=_SLURM),
    _data("exit_code", COUNT, "Exit code", prefer=_SLURM),
    _data("submitted", TIME, "Submitted", attrgetter("request.submit_time"), _SLURM, "submit_time"),
    _data("started", TIME, "Started", prefer=_SLURM, key="start_time"),
    _data("end_time", TIME, "Ended", _PROPERTY),
    Figure("start_date", TEXT, "Day", _PROPERTY, shown=_IN_TABLE),
    _data("elapsed_s", SECONDS, "Time", prefer=_SLURM),
    _data("queue_wait_s", SECONDS, "Waited", attrgetter("request.queue_wait_s"), _SLURM),
    _data("time_limit_s", SECONDS, "Limit", attrgetter("request.time_limit_s"), _SLURM),
    _data("nodes", COUNT, "Nodes", prefer=_SLURM),
    _data("node_list", TEXT, "Node list", _node_list, _SLURM),
    _data("cpus", COUNT, "CPUs", attrgetter("request.cpus"), _SLURM),
    _data("cores", COUNT, "Cores", _PROPERTY),
    _data("gpus", COUNT, "GPUs", attrgetter("request.gpus"), _SLURM),
    _data(
        "mem_bytes",
        BYTES,
        "Requested",
        attrgetter("request.mem_bytes"),
        _SLURM,
        "mem_requested_bytes",
    ),
    _data("mem_peak_bytes", ESTIMATED_BYTES, "Memory"),
    _data("cpu_efficiency", SHARE, "CPU efficiency", prefer=_WHOLE),
    _data("core_efficiency", SHARE, "CPU", _PROPERTY),
    _data("gpu_utilization", SHARE, "GPU", prefer=_WHOLE),
    _data("mpi_share", SHARE, "In MPI", _mpi_share, _WHOLE),
    _data("energy_j", JOULES, "Energy", prefer=_WHOLE),
    _data("core_hours", HOURS, "Core-hours", _FORMULA),
    _data("gpu_hours", HOURS, "GPU-hours", _FORMULA),
    _data("billing_hours", HOURS, "Billing-hours", _FORMULA),
    _data("wasted_core_hours", HOURS, "Wasted core-h", _FORMULA),
    _data("wasted_gpu_hours", HOURS, "Idle GPU-h", _FORMULA),
    _data("wasted_gb_hours", HOURS, "Unused GiB-h", _FORMULA),
    _data("cost", MONEY, "Cost", _FORMULA),
    _data("wasted_cost", MONEY, "Waste", _FORMULA),
    _data("slowed_by_others", FLAG, "Slowed by others", _PROPERTY),
    Figure("recorded", FLAG, "Recorded", lambda job: bool(job.recordings), shown=_IN_TABLE),
    Figure(
        "accounted", FLAG, "Accounted", lambda job: job.source == ACCOUNTING, _ONLY_SLURM, _IN_TABLE
    ),
    _data("energy_of", TEXT, "Energy of", prefer=_WHOLE),
    _data("gpu_model", TEXT, "GPU model"),
    _data("gpu_mem_peak_bytes", BYTES, "GPU memory", prefer=_WHOLE),
    _data(
        "eligible", TIME, "Eligible", attrgetter("request.eligible_time"), _SLURM, "eligible_time"
    ),
    Figure("qos", TEXT, "QOS", of=lambda job: job.request.qos, prefer=Prefer.SLURM),
    Figure(
        "reservation",
        TEXT,
        "Reservation",
        of=lambda job: job.request.reservation,
        prefer=Prefer.SLURM,
    ),
    _data("gpu_peak_utilization", SHARE, "GPU at most", prefer=_SLURM),
    _data("gpu_tensor_activity", SHARE, "Tensor cores", prefer=_WHOLE),
)

# The figures that are stored, and those of them that are fields of `JobRow`.
STORED = tuple(each for each in FIGURES if each.of is not Origin.FORMULA)
FIELDS = tuple(each for each in STORED if each.of is not Origin.ROW_PROPERTY)
# The columns of the table `jobs`, by the names that users know.
PUBLIC = {each.public_name: each for each in FIGURES if each.shown is not Shown.NOWHERE}


def fields_that_prefer(*sources: Prefer) -> tuple[str, ...]:
    return tuple(each.name for each in FIELDS if each.prefer in sources)
