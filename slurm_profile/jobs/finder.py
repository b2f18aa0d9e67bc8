"""Find jobs in the store by id or name, and load them."""

import contextlib
import difflib
import time
from collections.abc import Callable, Iterator

from slurm_profile.config import Settings
from slurm_profile.errors import ProfjobError, cause
from slurm_profile.jobs.catalog import Catalog, Progress, no_progress
from slurm_profile.jobs.combine import grouped
from slurm_profile.jobs.imported import imported_job
from slurm_profile.jobs.merge import merge
from slurm_profile.jobs.model import Job
from slurm_profile.jobs.outcomes import find_outcomes
from slurm_profile.slurm import client, states
from slurm_profile.store import imports, layout, spool
from slurm_profile.store.format import Recording
from slurm_profile.store.reader import UnreadableRecording, read_recording
from slurm_profile.text import listed, printable
from slurm_profile.units import DAY_S

# Without a submit time, recordings of one id that lie this far apart are of different jobs.
SAME_JOB_GAP_S = 30 * DAY_S


class NotRecorded(ProfjobError):
    """`expected` says that Slurm has the job queued or running, so a recording may yet come."""

    def __init__(self, message: str, expected: bool = False) -> None:
        super().__init__(message)
        self.expected = expected


class Finder:
    """`warn` hears of each recording that has to be skipped. Lists are newest first."""

    def __init__(
        self, settings: Settings, warn: Callable[[str], None], progress: Progress = no_progress
    ) -> None:
        self._settings, self._warn, self._progress = settings, warn, progress
        self._skipped: list[str] = []

    def recent(self, limit: int | None = None, name: str | None = None) -> list[Job]:
        with self._catalog() as catalog:
            folders = catalog.recent(limit) if name is None else catalog.with_name(name)[:limit]
        jobs = self.load(folders) + self._imported(name=name, limit=limit)
        return sorted(jobs, key=lambda job: -job.start_time)[:limit]

    def named(self, name: str) -> list[Job]:
        if jobs := self.recent(name=name):
            return jobs
        with self._catalog() as catalog:
            names = {*catalog.names(), *(run.name for run in self._imported())}
        close = [f"`{printable(n)}`" for n in difflib.get_close_matches(name, names)]
        hint = f"Similar names: {listed(close)}." if close else "`profjob list` shows the names."
        raise ProfjobError(f"no job named `{printable(name)}` in {self._settings.store}\n{hint}")

    def one(self, label: str, attempt: int | None = None) -> Job:
        """The newest job of this id, or the newest of all for `last`."""
        if label.startswith(imports.ID_PREFIX) and (found := self._imported(job=label)):
            return found[0]
        imported = self._imported(limit=1) if label == "last" else []
        with self._catalog() as catalog:
            if label == "last":
                folders = catalog.recent(20)
            else:
                folders = catalog.with_label(label) or catalog.with_id(label)
            parts = [] if folders else catalog.parts_of(label)
        for batch in [[folder] for folder in folders] if label == "last" else [folders]:
            jobs = self.load(batch, fatal=label != "last")
            if job := next((job for job in jobs if attempt in (None, job.attempt)), None):
                return max([job, *imported], key=lambda each: each.start_time)
            if jobs:
                raise ProfjobError(f"job {printable(label)} has no recording of attempt {attempt}")
        if imported:
            return imported[0]
        if parts and (jobs := self.load(parts[:3])):
            raise ProfjobError(
                f"job {label} has several parts\nName one, such as {jobs[0].job}, "
                f"or see them all with `profjob compare {label}`."
            )
        raise self._not_recorded(label)

    def with_parts(self, label: str) -> list[Job]:
        """All tasks of an array or parts of a heterogeneous job, else the one job."""
        with self._catalog() as catalog:
            folders = catalog.parts_of(label)
        return self.load(folders) or [self.one(label)]

    def load(self, folders: list[str], fatal: bool = False, ask_slurm: bool = True) -> list[Job]:
        """If `fatal`, finding nothing but damage is an error, and not a warning."""
        recordings, problems = [], []
        paths = [path for folder in folders for path in layout.recordings_in(folder)]
        for path in self._progress(paths, "Reading recordings"):
            try:
                recordings.append(read_recording(path))
            except UnreadableRecording as error:
                problems.append(str(error))
        if fatal and problems and not recordings:
            raise ProfjobError(problems[0])
        for problem in problems:
            self._skip(problem)
        by_id = grouped(recordings, lambda r: (r.header.cluster, r.header.job_id, r.header.attempt))
        attempts = [attempt for same_id in by_id.values() for attempt in _tell_apart(same_id)]
        outcomes = find_outcomes(attempts if ask_slurm else [], self._settings.store)
        jobs = [
            merge(attempt, outcomes[index] if ask_slurm else None, time.time())
            for index, attempt in enumerate(attempts)
        ]
        return sorted(_mark_requeued(jobs), key=lambda job: -job.start_time)

    def recover(self) -> None:
        spool.recover(self._settings.spool, self._settings.store)

    def _imported(
        self, name: str | None = None, job: str | None = None, limit: int | None = None
    ) -> list[Job]:
        runs = imports.read_runs(self._settings.store, self._skip, name, job, limit)
        return [imported_job(run) for run in runs]

    def _skip(self, problem: str) -> None:
        if problem not in self._skipped:
            self._skipped.append(problem)
            self._warn(f"{problem}; skipping it")

    @contextlib.contextmanager
    def _catalog(self) -> Iterator[Catalog]:
        store = self._settings.store
        self.recover()
        try:
            catalog = Catalog(store, self._progress)
        except OSError as error:
            raise ProfjobError(f"cannot read the store {store}: {cause(error)}") from error
        with contextlib.closing(catalog):
            yield catalog

    def _not_recorded(self, label: str) -> NotRecorded:
        store = self._settings.store
        if label == "last":
            hint = "Record one with `profjob -- COMMAND`, or try `profjob demo`."
            return NotRecorded(f"no jobs in {store} yet\n{hint}")
        message = f"no recording of job {printable(label)} in {store}"
        is_id = label[:1].isdecimal() and label.replace("_", "").replace("+", "").isdecimal()
        known = (client.ask_controller([label]) if is_id else None) or []
        found = {job.state for job in known}
        if states.PENDING in found:
            hint = f"It is still pending. Run `profjob watch {label}` to follow it."
        elif found & states.ACTIVE:
            hint = "It is running, but has not started profjob so far."
        elif found:
            hint = "Slurm knows the job, but it did not run under profjob with this store."
        else:
            hint = "`profjob list` shows the recorded jobs."
        return NotRecorded(f"{message}\n{hint}", bool(found - states.FINAL))


def _tell_apart(recordings: list[Recording]) -> list[list[Recording]]:
    """Split recordings of one id into jobs. Only each step's first node knows the submit time."""
    recordings = sorted(recordings, key=lambda r: r.header.start_time)
    anchors = [r for r in recordings if r.request.submit_time]
    if len({r.request.submit_time for r in anchors}) > 1:

        def submit_time(recording: Recording) -> float | None:
            start = recording.header.start_time
            return min(anchors, key=lambda a: abs(a.header.start_time - start)).request.submit_time

        return list(grouped(recordings, submit_time).values())
    jobs: list[list[Recording]] = []
    reached = 0.0
    for recording in recordings:
        if not jobs or recording.header.start_time - reached > SAME_JOB_GAP_S:
            jobs.append([])
        jobs[-1].append(recording)
        reached = max(reached, recording.end_time)
    return jobs


def _mark_requeued(jobs: list[Job]) -> Iterator[Job]:
    """To its recorder, a requeue looks like a cancellation."""
    attempts = {(job.cluster, job.job_id, job.attempt) for job in jobs}
    for job in jobs:
        again = (job.cluster, job.job_id, job.attempt + 1) in attempts
        ended = job.state in (states.CANCELLED, states.CUT_SHORT, states.RUNNING)
        yield job._replace(state=states.REQUEUED) if again and ended else job
