"""One line for each job of every user whose jobs the caller may read."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Callable
from typing import NamedTuple

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.model.arithmetic import grouped, sum_of_all
from slurm_profile.model.job import Job
from slurm_profile.model.usage import GPUS
from slurm_profile.query.accounted import UNNAMED, is_same_job
from slurm_profile.query.cache import Progress, folder_times, settled, with_cache
from slurm_profile.query.loader import jobs_from, read_folders
from slurm_profile.query.owners import is_readable, own_folders
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states
from slurm_profile.slurm.accounting import AccountedJob
from slurm_profile.store import history, layout
from slurm_profile.store.reader import UnreadableRecording, read_samples
from slurm_profile.store.user_folders import UserFolder, all_user_folders
from slurm_profile.text.units import DAY_S

# What a running job does "now" is what it did over this long.
NOW_S = 600
_SCHEMA = """CREATE TABLE IF NOT EXISTS lines (
    shelf TEXT, folder TEXT, changed TEXT, lines TEXT, PRIMARY KEY (shelf, folder)) WITHOUT ROWID"""


class JobRow(NamedTuple):
    """None is unknown. Only a recorded job that is running has the figures for now."""

    job: str
    cluster: str | None
    attempt: int
    user: str | None
    account: str | None
    name: str
    partition: str | None
    state: str
    start_time: float | None
    elapsed_s: float | None
    queue_wait_s: float | None
    nodes: int | None
    node_list: str | None
    cpus: int | None
    gpus: int | None
    mem_bytes: int | None
    cpu_efficiency: float | None
    mem_peak_bytes: float | None
    recorded: bool = False
    gpu_utilization: float | None = None
    work: str = ""
    rate: float | None = None
    recorder_cpu_s: float | None = None
    cpu_efficiency_now: float | None = None
    gpu_utilization_now: float | None = None


class ClusterJobs(NamedTuple):
    """`closed` counts the users whose recordings the caller may not read."""

    lines: list[JobRow]
    closed: int


def read_cluster_jobs(
    settings: Settings, skip: Callable[[str], None], progress: Progress, since: float | None = None
) -> ClusterJobs:
    """Finished jobs are read once, and then come from a cache. None before `since` need be."""
    root = settings.site.store
    try:
        others = [s for s in (all_user_folders(root) if root else []) if s.owner != os.geteuid()]
    except OSError as error:
        raise ProfjobError(f"cannot read the site's store {root}: {cause(error)}") from error
    readable = list(filter(is_readable, others))
    groups = [
        own_folders(settings),
        *grouped(readable, lambda user_folder: user_folder.owner).values(),
    ]
    # A day allows for a file server whose clock is wrong.
    since_ns = ((since or 0) - DAY_S) * 1e9

    def read(database: sqlite3.Connection) -> list[JobRow]:
        return _recorded(database, groups, since_ns, skip, progress)

    lines = with_cache(settings.store, "ledger-2", read)
    entries = history.recent(settings.store, skip, None)
    return ClusterJobs(
        _once_each(lines, [entry.job for entry in entries]), len(others) - len(readable)
    )


def _once_each(recorded: list[JobRow], accounted: list[AccountedJob]) -> list[JobRow]:
    """A recording knows better what a job used, but Slurm knows better whose job it was."""
    by_id = grouped(recorded, lambda line: (line.job, line.attempt))
    lines, forged = [], set()
    for job in accounted:
        same = by_id.get((job.job, job.attempt), ())
        same = [n for n in same if is_same_job(job, n.cluster or "", n.start_time or 0)]
        # A narrow column cuts a name off, and without `User` there may be only a number.
        named = job.user and not (job.user.endswith("+") or job.user.isdecimal())
        foreign = [line for line in same if named and line.user != job.user]
        forged |= set(foreign)
        if len(same) == len(foreign):
            lines.append(_accounted_line(job))
    return [line for line in recorded if line not in forged] + lines


def _recorded(
    database: sqlite3.Connection,
    groups: list[list[UserFolder]],
    since_ns: float,
    skip: Callable[[str], None],
    progress: Progress,
) -> list[JobRow]:
    database.execute(_SCHEMA)
    lines: list[JobRow] = []
    unread: dict[str, tuple[list[UserFolder], str, str]] = {}
    for user_folders in groups:
        name = user_folders[0].path
        rows = database.execute("SELECT folder, changed, lines FROM lines WHERE shelf = ?", [name])
        cached = {folder: (changed, text) for folder, changed, text in rows}
        for key, times in _folders(user_folders, skip).items():
            before, text = cached.pop(key, ("", ""))
            if max(times) < since_ns:
                continue
            changed = str(times) if all(map(settled, times)) else ""
            if changed and before == changed:
                lines += [JobRow(*row) for row in json.loads(text)]
            else:
                unread[os.path.join(name, key)] = user_folders, key, changed
        gone = [(name, key) for key in cached]
        database.executemany("DELETE FROM lines WHERE shelf = ? AND folder = ?", gone)
    for folder in progress(list(unread), "Reading recordings"):
        user_folders, key, changed = unread[folder]
        try:
            jobs = jobs_from(read_folders(user_folders, [key], skip), ask_slurm=False)
            found = [_recorded_line(job) for job in jobs if job.on_slurm]
        except (UnreadableRecording, ArithmeticError, ValueError, TypeError) as error:
            skip(f"{folder} makes no sense ({cause(error)})")  # One user's file spoils no page.
            continue
        lines += found
        if not any(job.running for job in jobs):
            row = [user_folders[0].path, key, changed, json.dumps(found)]
            database.execute("REPLACE INTO lines VALUES (?, ?, ?, ?)", row)
    return lines


def _folders(user_folders: list[UserFolder], skip: Callable[[str], None]) -> dict[str, list[int]]:
    """When each job's folder last changed, on each shelf that has it."""
    times: dict[str, list[int]] = {}
    for root in (layout.recordings_root(user_folder.path) for user_folder in user_folders):
        try:
            for shard in folder_times(root, ""):
                for key, time_ns in folder_times(root, shard).items():
                    times.setdefault(key, []).append(time_ns)
        except OSError as error:
            skip(f"{root} can't be read ({cause(error)})")
    return times


def _recorded_line(job: Job) -> JobRow:
    line = JobRow(
        *(job.job, job.cluster, job.attempt, job.user, job.request.account, job.name),
        *(job.partition, job.state, job.start_time, job.elapsed_s, job.queue_wait_s, job.nodes),
        *(job.request.node_list or job.node_uses[0].name, job.cpus, job.gpus),
        *(job.mem_requested_bytes, job.cpu_efficiency, job.mem_peak_bytes),
        recorded=True,
        gpu_utilization=job.gpu_utilization,
        work=f"{job.command} {sorted(job.parameters.items())}",
        rate=job.rate,
        recorder_cpu_s=job.recorder_cpu_s,
    )
    if not job.running or job.unmeasured:
        return line
    return line._replace(cpu_efficiency_now=_cpus_now(job), gpu_utilization_now=_gpus_now(job))


def _cpus_now(job: Job) -> float | None:
    cores = []
    for recording in (r for r in job.recordings if r.status.state == states.RUNNING):
        rows = _latest(read_samples(recording, ("t_s", "dt_s", "cpu_user_s", "cpu_system_s")))
        span_s = sum(row[1] or 0 for row in rows)
        used_s = sum_of_all(value for row in rows for value in row[2:])
        cores.append(used_s / span_s if span_s and used_s is not None else None)
    busy = sum_of_all(cores)
    return busy / job.cpus if job.cpus and busy is not None else None


def _gpus_now(job: Job) -> float | None:
    if job.gpu_utilization is None:
        return None
    columns = ("t_s", "dt_s", "own_utilization")
    running = (r for r in job.recordings if r.status.state == states.RUNNING and r.gpus)
    rows = [row for r in running for row in _latest(read_samples(r, columns, GPUS))]
    known = [(dt_s, busy) for _, dt_s, busy in rows if dt_s and busy is not None]
    with contextlib.suppress(ZeroDivisionError):
        return sum(dt_s * busy for dt_s, busy in known) / sum(dt_s for dt_s, _ in known)
    return None


def _latest(rows: list[tuple[float | None, ...]]) -> list[tuple[float | None, ...]]:
    since_s = ((rows[-1][0] or 0) if rows else 0) - NOW_S
    return [row for row in rows if (row[0] or 0) > since_s]


def _accounted_line(job: AccountedJob) -> JobRow:
    return JobRow(
        *(job.job, job.cluster, job.attempt, job.user, job.account, job.name or UNNAMED),
        *(job.partition, job.state or states.ENDED, job.start_time, job.elapsed_s),
        *(job.request.queue_wait_s, job.nodes, job.node_list),
        *(job.cpus, job.gpus, job.mem_bytes),
        *(job.cpu_efficiency, job.mem_peak_bytes),
    )
