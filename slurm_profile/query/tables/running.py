"""The jobs that Slurm runs now, with what the agents have published of them."""

import contextlib
import os
import pwd
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from slurm_profile.model.arithmetic import grouped, sum_of_all
from slurm_profile.model.metrics import GPU
from slurm_profile.model.pace import LONGEST_PUBLISH_INTERVAL_S
from slurm_profile.model.recording import ALL_STEPS, CPU_DOUBT, Recording
from slurm_profile.model.usage import GPUS
from slurm_profile.query.jobs.loader import read_folders
from slurm_profile.query.jobs.merge.state import OVERDUE_S
from slurm_profile.query.jobs.owners import is_readable
from slurm_profile.settings.loading import Site
from slurm_profile.slurm import states
from slurm_profile.slurm.calls.site_queries import RunningJob
from slurm_profile.store import layout
from slurm_profile.store.reader import UnreadableRecording, keeping_open, read_samples
from slurm_profile.store.user_folders import UserFolder, all_user_folders, is_for_recordings

# An agent that has published nothing of a job for this long has stopped, or can't reach the store.
SILENT_S = LONGEST_PUBLISH_INTERVAL_S + OVERDUE_S
# A span counts as measured if samples cover this much of it, on every node and card.
_COVERED_SHARE = 0.9


class Agent(NamedTuple):
    """The agent of a node that runs `jobs`. Its latest publication was at `heard`."""

    node: str
    heard: float | None
    jobs: int
    is_silent: bool


class Recent(NamedTuple):
    """What a job used over one span, on average. None is unknown.

    A GPU counts as busy whoever uses it, so `busy_gpus` errs on the high side.
    """

    busy_cores: float | None = None
    busy_gpus: float | None = None
    busiest_gpu: float | None = None


class Watched(NamedTuple):
    """A running job whose every node has an agent that has just published."""

    name: str
    heard: float
    cores: int
    mem_bytes: float | None
    stepless: bool
    # How many cores' worth of its threads waited for a core, as when others' processes have it.
    waiting_cores: float
    recent: list[Recent]
    # Each sample in which a GPU worked: its time, and that share of it.
    gpu_work: list[tuple[float, float]]

    def last_gpu_work(self, least_share: float) -> float:
        return max((time for time, share in self.gpu_work if share >= least_share), default=0)


class RunningStore:
    """The site's store, as far as the caller may read it."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._folders = grouped(all_user_folders(site.store or ""), lambda folder: folder.owner)
        self._uids: dict[str, int | None] = {}

    def agents(self, jobs: list[RunningJob]) -> list[Agent]:
        """The agents of the nodes that have a job which is recorded, or should be by now."""
        now = time.time()
        heard = dict[str, list[float]]()
        for job in jobs:
            closed = [folder for folder in self._of(job) if not is_readable(folder)]
            if any(map(is_for_recordings, closed)):
                continue
            times = self._published(job)
            is_due = self._site.records(job.partition, False) and now - job.start_time > SILENT_S
            for node in job.nodes:
                if (last := times.get(layout.safe_name(node), 0)) or is_due:
                    heard.setdefault(node, []).append(last)
        return [
            Agent(node, max(times) or None, len(times), now - max(times) > SILENT_S)
            for node, times in heard.items()
        ]

    def watched(self, job: RunningJob, spans_s: Sequence[float]) -> Watched | None:
        """What the job used over each of these last spans. None if a node's figures are stale."""
        with keeping_open(), contextlib.suppress(UnreadableRecording, ArithmeticError):
            keys = sorted({key for _, key in self._keys(job)})
            recordings = [
                r
                for r in read_folders(self._of(job), keys, lambda problem: None)
                if r.by_agent and r.header.attempt == job.attempt and r.end_time >= job.start_time
            ]
            by_node = grouped(recordings, lambda r: r.header.node)
            latest = [max(same, key=lambda r: r.end_time) for same in by_node.values()]
            if by_node.keys() == set(job.nodes) and all(map(_is_fresh, latest)):
                return _watched(job, latest, spans_s)
        return None

    def _of(self, job: RunningJob) -> list[UserFolder]:
        """The folders of the user whose job it is, according to Slurm."""
        if job.user not in self._uids:
            try:
                self._uids[job.user] = pwd.getpwnam(job.user).pw_uid
            except KeyError:
                self._uids[job.user] = None
        return self._folders.get(self._uids[job.user], [])

    def _keys(self, job: RunningJob) -> Iterator[tuple[UserFolder, str]]:
        return ((f, key) for f in self._of(job) for key in layout.job_keys(f.path, job.job_id))

    def _published(self, job: RunningJob) -> dict[str, float]:
        """When each node's agent last published the job."""
        times: dict[str, float] = {}
        for folder, key in self._keys(job):
            with contextlib.suppress(OSError, ValueError):
                place = os.path.join(layout.recordings_root(folder.path), key)
                for path in layout.recordings_in(place):
                    attempt, step, node = os.path.basename(path).split(".")[:3]
                    if (attempt, step) == (str(job.attempt), ALL_STEPS):
                        times[node] = max(times.get(node, 0), os.lstat(path).st_mtime)
        return times


def _is_fresh(recording: Recording) -> bool:
    is_running = recording.status.state == states.RUNNING
    return is_running and abs(time.time() - recording.heard_time) < SILENT_S


def _watched(job: RunningJob, latest: list[Recording], spans_s: Sequence[float]) -> Watched:
    columns = ("t_s", "dt_s", "cpu_user_s", "cpu_system_s", "cpu_wait_s", "mem_bytes")
    samples = [read_samples(r, columns) for r in latest]
    cards = [(r, rows) for r in latest for rows in _cards(r)]
    has_steps = any(r.header.tasks for r in latest)
    stepless = not (has_steps or job.has_steps)
    # Where Slurm knows of a step that the agent has not seen, the agent is at fault.
    is_seen = has_steps and not any(CPU_DOUBT in r.named("doubt") for r in latest)

    def cores(span_s: float, *places: int) -> float | None:
        return sum_of_all(
            _rate(r, rows, span_s, places) for r, rows in zip(latest, samples, strict=True)
        )

    def recent(span_s: float) -> Recent:
        busy = cores(span_s, 2, 3) if is_seen else None
        if stepless and time.time() - job.start_time >= span_s:
            busy = cores(span_s, 2, 3) or 0.0
        each = [_rate(r, rows, span_s, [2]) for r, rows in cards]
        gpus = sum_of_all(each) if len(each) >= job.gpus > 0 else None
        return Recent(busy, gpus, None if gpus is None else max(share or 0 for share in each))

    return Watched(
        name=latest[0].header.name,
        heard=min(r.heard_time for r in latest),
        cores=-(-job.cpus // (latest[0].request.threads_per_core or 1)),
        mem_bytes=sum_of_all(rows[-1][5] if rows else None for rows in samples),
        stepless=stepless,
        waiting_cores=cores(max(spans_s), 4) or 0,
        recent=[recent(span_s) for span_s in spans_s],
        gpu_work=[
            (r.heard_time - r.status.elapsed_s + t_s, busy_s / dt_s)
            for r, rows in cards
            for t_s, dt_s, busy_s in rows
            if t_s and busy_s
        ],
    )


def _cards(recording: Recording) -> list[list[tuple[Any, ...]]]:
    """For each GPU, its samples as times and busy seconds."""
    columns = ("t_s", "dt_s", GPU.name, "own_utilization", "utilization")
    rows = read_samples(recording, columns, GPUS) if recording.gpus else []
    by_card = grouped(rows, lambda row: row[2])
    return [
        [
            (t_s, dt_s, None if own is None or dt_s is None else max(own, whole or 0) * dt_s)
            for t_s, dt_s, _, own, whole in by_card.get(gpu.gpu, [])
        ]
        for gpu in recording.gpus
    ]


def _rate(
    recording: Recording, rows: list[tuple[Any, ...]], span_s: float, places: Sequence[int]
) -> float | None:
    """The sum of some columns per second, over the samples that reach into the last `span_s`."""
    end_s = recording.status.elapsed_s
    inside = [
        row
        for row in rows
        if (row[0] or 0) > end_s - span_s and row[1] and all(row[at] is not None for at in places)
    ]
    covered_s = sum(row[1] for row in inside)
    if not covered_s or covered_s < _COVERED_SHARE * span_s:
        return None
    return float(sum(row[at] for row in inside for at in places) / covered_s)
