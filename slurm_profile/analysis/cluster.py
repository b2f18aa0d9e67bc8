"""A cluster's use and waste, from a row for each job."""

import math
import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from slurm_profile.analysis.cost import hourly_price
from slurm_profile.analysis.slow_nodes import SlowNode, slow_nodes
from slurm_profile.model.row import JobRow
from slurm_profile.settings.loading import Settings
from slurm_profile.text.units import DAY_S, HOUR_S, UNKNOWN

_TEXTS = (
    *("label", "cluster", "user", "account", "name", "partition", "state", "node_list", "work"),
    *("program", "stage"),
)
_COLUMNS = [*JobRow._fields[: JobRow._fields.index("job_id")], "stage"]
_SUMS = (
    *("core_hours", "measured_core_hours", "wasted_core_hours", "gpu_hours", "measured_gpu_hours"),
    *("wasted_gpu_hours", "measured_byte_hours", "used_byte_hours", "cost"),
    "mpi_core_hours",
)
# The trend takes the first of these widths that gives at most this many points.
_WIDTHS_S, _MOST_POINTS = (10, 60, 600, HOUR_S, 6 * HOUR_S, DAY_S, 7 * DAY_S, 30 * DAY_S), 100
# A job that has only just begun is still loading.
LEAST_AGE_S = 10
# For ranking only. A GPU's hour commonly costs as much as some tens of a core's.
CORES_PER_GPU = 20


class Use(NamedTuple):
    """A set of jobs. Efficiencies and waste are of those jobs for which they were measured."""

    key: str
    jobs: int
    core_hours: float | None
    measured_core_hours: float | None
    wasted_core_hours: float | None
    cpu_efficiency: float | None
    gpu_hours: float | None
    measured_gpu_hours: float | None
    wasted_gpu_hours: float | None
    gpu_utilization: float | None
    mem_efficiency: float | None
    cost: float | None
    queue_wait_s: float | None = None
    long_queue_wait_s: float | None = None
    # Of the wasted ones, those that profiled jobs spent in MPI.
    mpi_core_hours: float | None = None


class Point(NamedTuple):
    """The trend over one span of time."""

    start_time: float
    end_time: float
    core_hours: float
    measured_core_hours: float
    wasted_core_hours: float
    gpu_hours: float
    measured_gpu_hours: float
    wasted_gpu_hours: float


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


@dataclass(frozen=True)
class ClusterReview:
    """A cluster's use in one period.

    Users, accounts and workloads come with the most wasteful first. `recorded_cpu_s` is what the
    recorded jobs held in all, beside what their recorders used.
    """

    since: float | None
    until: float | None
    recorded: int
    recorded_cpu_s: float
    recorder_cpu_s: float | None
    total: Use
    partitions: list[Use]
    users: list[Use]
    accounts: list[Use]
    workloads: list[Use]
    trend: list[Point]
    wasting_now: list[Waster]
    running: int
    slow_nodes: list[SlowNode]


def review_cluster(
    rows: list[JobRow], settings: Settings, since: float | None = None, until: float | None = None
) -> ClusterReview:
    """A job that crosses an end of the period counts for its time inside."""
    jobs = _within(_frame(rows, settings), since, until)
    several = jobs["cluster"].nunique() > 1
    partition = jobs["partition"].fillna(UNKNOWN)
    user = jobs["user"].fillna(UNKNOWN)
    partition = jobs["cluster"].fillna(UNKNOWN) + "/" + partition if several else partition
    total = _uses(jobs, pd.Series("all", jobs.index), waits=True)
    running = [row for row in rows if row.cpu_efficiency_now is not None and until is None]
    recorded = jobs[jobs["recorded"] > 0]
    return ClusterReview(
        since=since or _known(jobs["began"].min()),
        until=until or _known(jobs["ended"].max()),
        recorded=len(recorded),
        recorded_cpu_s=float((recorded["elapsed_s"] * recorded["cpus"]).sum()),
        recorder_cpu_s=_known(recorded["recorder_cpu_s"].sum(min_count=1)),
        total=total[0] if total else Use("all", 0, *[None] * 10),
        partitions=sorted(_uses(jobs, partition, True), key=lambda use: -(use.core_hours or 0)),
        users=_uses(jobs, user),
        accounts=_uses(jobs, jobs["account"].fillna(UNKNOWN)),
        workloads=_uses(jobs, jobs["stage"].fillna(jobs["name"]) + " (" + user + ")"),
        trend=_trend(jobs),
        wasting_now=_wasters(running),
        running=len(running),
        slow_nodes=slow_nodes(jobs),
    )


def _frame(rows: list[JobRow], settings: Settings) -> pd.DataFrame:
    cells = map(operator.attrgetter(*_COLUMNS), rows)
    jobs = pd.DataFrame(list(cells), columns=_COLUMNS, dtype=object)
    jobs = jobs.astype({name: float for name in _COLUMNS if name not in _TEXTS})
    prices = (settings.prices.get(row.partition or "") for row in rows)
    threads = jobs["threads_per_core"]
    jobs = jobs.assign(
        cores=jobs["cpus"] / threads.fillna(1), core_efficiency=jobs["cpu_efficiency"] * threads
    )
    hourly = [
        each and hourly_price(each, row.nodes, row.cores, row.gpus, row.mem_bytes)
        for each, row in zip(prices, rows, strict=True)
    ]
    return jobs.assign(hourly=np.array(hourly, dtype=float))


def _within(jobs: pd.DataFrame, since: float | None, until: float | None) -> pd.DataFrame:
    start, end = jobs["started"], jobs["started"] + jobs["elapsed_s"].fillna(0)
    jobs = jobs.assign(began=start.clip(since, until), ended=end.clip(since, until))
    if since is not None or until is not None:
        jobs = jobs[(end >= (since or 0)) & (start < (until or math.inf))]
    inside_s = (jobs["ended"] - jobs["began"]).fillna(jobs["elapsed_s"])
    hours = inside_s.where(jobs["elapsed_s"].notna()) / HOUR_S
    core_hours, gpu_hours = hours * jobs["cores"], hours * jobs["gpus"]
    byte_hours = (hours * jobs["mem_bytes"]).where(jobs["mem_peak_bytes"].notna())
    busy = jobs["core_efficiency"].clip(upper=1)
    mpi_hours = core_hours * busy * jobs["mpi_share"]
    return jobs.assign(
        mpi_core_hours=mpi_hours,
        core_hours=core_hours,
        measured_core_hours=core_hours.where(jobs["core_efficiency"].notna()),
        wasted_core_hours=core_hours * (1 - busy) + mpi_hours.fillna(0),
        gpu_hours=gpu_hours,
        measured_gpu_hours=gpu_hours.where(jobs["gpu_utilization"].notna()),
        wasted_gpu_hours=gpu_hours * (1 - jobs["gpu_utilization"].clip(upper=1)),
        measured_byte_hours=byte_hours,
        used_byte_hours=byte_hours * (jobs["mem_peak_bytes"] / jobs["mem_bytes"]).clip(upper=1),
        cost=hours * jobs["hourly"],
    )


def _uses(jobs: pd.DataFrame, key: "pd.Series[Any]", waits: bool = False) -> list[Use]:
    groups = jobs.groupby(key.rename("key"), sort=False)
    sums = groups[list(_SUMS)].sum(min_count=1)
    sums = sums.assign(
        key=sums.index,
        jobs=groups.size(),
        cpu_efficiency=1
        - (sums["wasted_core_hours"] - sums["mpi_core_hours"].fillna(0))
        / sums["measured_core_hours"],
        gpu_utilization=1 - sums["wasted_gpu_hours"] / sums["measured_gpu_hours"],
        mem_efficiency=sums["used_byte_hours"] / sums["measured_byte_hours"],
        queue_wait_s=groups["queue_wait_s"].median() if waits else None,
        long_queue_wait_s=groups["queue_wait_s"].quantile(0.9) if waits else None,
    )
    rows = sums[list(Use._fields)].itertuples(index=False, name=None)
    uses = [Use(name, count, *map(_known, figures)) for name, count, *figures in rows]
    return sorted(
        uses,
        key=lambda use: (
            -_weight(use.wasted_core_hours, use.wasted_gpu_hours),
            -(use.core_hours or 0),
        ),
    )


def _trend(jobs: pd.DataFrame) -> list[Point]:
    """Each job's hours are spread evenly over its time."""
    jobs = jobs[jobs["ended"] > jobs["began"]]
    if jobs.empty:
        return []
    began, ended = jobs["began"].to_numpy(), jobs["ended"].to_numpy()
    first, span_s = began.min(), ended.max() - began.min()
    width_s = next((w for w in _WIDTHS_S if span_s / w <= _MOST_POINTS), span_s / _MOST_POINTS)
    edges = np.minimum(first + width_s * np.arange(math.ceil(span_s / width_s) + 1), first + span_s)
    hours = np.nan_to_num(jobs[list(Point._fields[2:])].to_numpy(float))
    points = []
    for start, end in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
        share = (np.minimum(ended, end) - np.maximum(began, start)).clip(0) / (ended - began)
        points.append(Point(start, end, *(share @ hours).tolist()))
    return points


def _wasters(running: list[JobRow]) -> list[Waster]:
    def idle(held: int | None, busy: float | None, threads: int = 1) -> float | None:
        return None if held is None or busy is None else held * max(1 - busy * threads, 0)

    found = [
        Waster(
            *(row.label, row.user, row.name, row.partition, row.elapsed_s),
            *(row.cores, idle(row.cores, row.cpu_efficiency_now, row.threads_per_core or 1)),
            *(row.gpus, idle(row.gpus, row.gpu_utilization_now)),
        )
        for row in running
        if (row.elapsed_s or 0) >= LEAST_AGE_S
    ]
    found = [job for job in found if max(job.idle_cores or 0, job.idle_gpus or 0) >= 0.5]
    return sorted(found, key=lambda job: -_weight(job.idle_cores, job.idle_gpus))


def _weight(cores: float | None, gpus: float | None) -> float:
    return (cores or 0) + CORES_PER_GPU * (gpus or 0)


def _known(value: float | None) -> float | None:
    return None if value is None or not math.isfinite(value) else float(value)
