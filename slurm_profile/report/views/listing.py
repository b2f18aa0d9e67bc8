"""Jobs as the lines of a list. It also shows the figure by which it is sorted."""

import time

from slurm_profile.model.figures import PUBLIC
from slurm_profile.model.row import JobRow
from slurm_profile.query.tables.listing import Listed
from slurm_profile.report.views.job.ending import show_memory
from slurm_profile.report.views.parts import Columns, Table, named, table_of
from slurm_profile.slurm import states
from slurm_profile.text.units import (
    UNKNOWN,
    show_coarse,
    show_count,
    show_duration,
    show_percent,
)
from slurm_profile.text.words import shortened

# The columns that hold words come first.
WORDS = ("Job", "User", "Name", "Partition", "State", "Started")
# In a narrow window these are left out, in this order.
OPTIONAL = ("Partition", "Memory", "Started", "Cores", "Time", "GPU")
# The column by which each heading sorts.
SORTED_BY = {
    "Job": "job",
    "User": "user",
    "Name": "name",
    "Partition": "partition",
    "State": "state",
    "Cores": "cores",
    "Started": "start_time",
    "Time": "elapsed_s",
    "CPU": "core_efficiency",
    "Memory": "mem_peak_bytes",
    "GPU": "gpu_utilization",
    "Wasted core-h": "wasted_core_hours",
}
# A list that is sorted by one of these needs no further column.
_ALWAYS_SHOWN = {*SORTED_BY.values(), "cpus", "cpu_efficiency", "start_date"}


def job_list(jobs: list[Listed], sorted_by: str, caller: str) -> Table:
    users = {job.row.user for job in jobs if job.row.user}
    gpus = any(job.row.gpus or job.row.gpu_utilization is not None for job in jobs)
    all_run = all(job.row.state in states.ACTIVE for job in jobs)
    all_run = all_run and any(job.row.cpu_efficiency_now is not None for job in jobs)
    columns: Columns[Listed] = {
        "Job": lambda job: named("job", job.row.label),
        "User": (lambda job: named("user", job.row.user, job.row.user or "-"))
        if users - {caller}
        else None,
        "Name": lambda job: shortened(job.row.name, 40),
        "Partition": lambda job: job.row.partition or "-",
        "State": lambda job: job.row.state,
        "Started": lambda job: _started(job.row),
        "Time": lambda job: show_duration(job.row.elapsed_s),
        "Cores": lambda job: show_count(job.row.cores),
        "CPU": lambda job: show_percent(job.row.core_efficiency),
        "CPU now": (lambda job: show_percent(_busy_now(job.row))) if all_run else None,
        "Memory": lambda job: _peak(job.row),
        "GPU": (lambda job: _gpus(job.row)) if gpus else None,
        "Wasted core-h": _waste,
    }
    if sorted_by in PUBLIC and sorted_by not in _ALWAYS_SHOWN:
        figure = PUBLIC[sorted_by]
        columns = {**columns, figure.label: lambda job: figure.unit.show(job.figures[sorted_by])}
    return table_of("", jobs, columns)


def _started(row: JobRow) -> str:
    return time.strftime("%m-%d %H:%M", time.localtime(row.started)) if row.started else "-"


def _busy_now(row: JobRow) -> float | None:
    return row.cpu_efficiency_now and min(row.cpu_efficiency_now * (row.threads_per_core or 1), 1)


def _peak(row: JobRow) -> str:
    return show_memory(row.mem_peak_bytes, row.mem_is_estimate, row.mem_may_be_low)


def _gpus(row: JobRow) -> str:
    return "-" if row.gpus == 0 else show_percent(row.gpu_utilization)


def _waste(job: Listed) -> str:
    if (hours := job.figures["wasted_core_hours"]) is None:
        return "slowed" if job.figures["slowed_by_others"] else UNKNOWN
    return show_coarse(hours)
