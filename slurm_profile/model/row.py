"""A job as one flat row, for questions about very many. Its fields come from `figures.py`."""

import contextlib
import functools
import time
from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from slurm_profile.model import costs
from slurm_profile.model.figures import FIELDS, FLAG, PUBLIC, STORED, Figure, Origin
from slurm_profile.model.job import Job, core_efficiency_of, cores_of
from slurm_profile.model.recording import LOCAL_CLUSTER
from slurm_profile.slurm import states
from slurm_profile.slurm.hostlist import expand_hosts

# What a running job does "now" is what it did over this long.
NOW_S = 600
# These findings say that others slowed the job.
SLOWED_BY_OTHERS = ("contention", "gpu_contention")
# A calendar can show no later time.
_LAST_TIME = 10**11
_MOST_HOSTS = 20_000


class RowFinding(NamedTuple):
    """A finding in brief, with what is at stake if that was measured."""

    finding: str
    severity: str
    summary: str
    fix: str
    core_hours: float | None
    gpu_hours: float | None
    gb_hours: float | None


class Judge(NamedTuple):
    """Gives a job's findings. `stamp` changes with the settings that they depend on."""

    findings: Callable[[Job], list[RowFinding]]
    stamp: str


if TYPE_CHECKING:

    class _Fields(tuple[Any, ...]):
        """What the type checker knows of a row. A figure that is not named here has any type."""

        _fields: ClassVar[tuple[str, ...]]
        label: str
        attempt: int
        name: str
        state: str
        cluster: str | None
        user: str | None
        started: float | None
        elapsed_s: float | None
        begun: float | None
        ended: float | None
        cpus: int | None
        cpu_efficiency: float | None
        recorded: bool
        accounted: bool
        findings: tuple[RowFinding, ...]

        def __new__(cls, **fields: Any) -> Self: ...
        def __getattr__(self, name: str) -> Any: ...
        @classmethod
        def _make(cls, values: Iterable[Any]) -> Self: ...
        def _replace(self, **fields: Any) -> Self: ...
        def _asdict(self) -> dict[str, Any]: ...

else:
    _DEFAULTS = {each.name: False if each.unit is FLAG else None for each in FIELDS}
    _Fields = namedtuple("JobRow", [*_DEFAULTS, "findings"], defaults=[*_DEFAULTS.values(), ()])


class JobRow(_Fields):
    """A job's figures, and its findings. None is unknown.

    A row may be `recorded`, `accounted` by Slurm, or both.
    """

    __slots__ = ()

    @property
    def cores(self) -> int | None:
        return cores_of(self.cpus, self.threads_per_core)

    @property
    def charged_cores(self) -> int | None:
        return costs.charged_cores(self.cores, self.cpus)

    @property
    def core_efficiency(self) -> float | None:
        return core_efficiency_of(self.cpu_efficiency, self.threads_per_core)

    @property
    def end_time(self) -> float | None:
        return self.started and self.started + (self.elapsed_s or 0)

    @property
    def start_date(self) -> str | None:
        return date_of(self.started)

    @property
    def hosts(self) -> str | None:
        return _hosts_in(self.node_list) if self.node_list else None

    @property
    def on_slurm(self) -> bool:
        return self.cluster != LOCAL_CLUSTER

    @property
    def running(self) -> bool:
        return self.state in states.ACTIVE

    @property
    def slowed_by_others(self) -> bool:
        return bool(self.findings) and any(
            each.finding in SLOWED_BY_OTHERS for each in self.findings
        )


def _getter(figure: Figure) -> Callable[[Job], Any]:
    if isinstance(figure.of, Origin):
        return lambda _: None
    return figure.of


_GETTERS = [_getter(each) for each in FIELDS]


def row_of(job: Job, findings: Iterable[RowFinding] = ()) -> JobRow:
    if job.archived_row:
        return JobRow(**job.archived_row)
    values = [value_of(job) for value_of in _GETTERS]
    values.append(tuple(findings))
    return JobRow._make(values)


def judged_row(job: Job, judge: Judge | None) -> JobRow:
    """The job's row, with its findings if there is a `judge`."""
    return row_of(job, judge.findings(job) if judge else ())


def public_figures(row: JobRow, prices: Mapping[str, costs.HourlyPrices]) -> dict[str, Any]:
    """The job's line of the table `jobs`, worked out without a database."""
    columns = {each.name: getattr(row, each.name) for each in STORED}
    columns["hours"] = costs.WHOLE_HOURS.value(columns)
    for name, formula in (costs.USE | costs.money(prices)).items():
        columns[name] = formula.value(columns)
    return {key: columns[figure.name] for key, figure in PUBLIC.items()}


def date_of(unix_time: float | None) -> str | None:
    """The local date, as in `2025-03-01`."""
    if unix_time is None:
        return None
    return time.strftime("%Y-%m-%d", time.localtime(min(unix_time, _LAST_TIME)))


@functools.lru_cache(4096)
def _hosts_in(node_list: str) -> str | None:
    if "[" not in node_list:
        return f",{node_list},"
    with contextlib.suppress(ValueError):
        return f",{','.join(expand_hosts(node_list)[:_MOST_HOSTS])},"
    return None
