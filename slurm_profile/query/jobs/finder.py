"""Find one user's jobs by id or name: recorded, imported, or known only to Slurm."""

import contextlib
import difflib
import os
import time
from collections.abc import Callable, Iterator

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.model.job import Job
from slurm_profile.query.jobs.attempts import knowing_attempts
from slurm_profile.query.jobs.cache import Progress, no_progress
from slurm_profile.query.jobs.index import Found, JobIndex
from slurm_profile.query.jobs.loader import jobs_from, read_folders
from slurm_profile.query.jobs.merge import coverage
from slurm_profile.query.jobs.merge.job import runs_of
from slurm_profile.query.jobs.owners import (
    closed_count,
    closed_note,
    folders_of_user,
    folders_with_job,
    own_folders,
)
from slurm_profile.query.jobs.recorded import EARLIER_RUNS, RecordedJobs, marked_if_part
from slurm_profile.query.jobs.unrecorded import (
    accounted_job,
    from_history,
    imported_job,
    is_same_job,
    job_from_row,
)
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states
from slurm_profile.slurm.accounting.jobs import JOB_LABEL
from slurm_profile.slurm.calls import client
from slurm_profile.store import history, imports, packs, spool
from slurm_profile.store.archive import usable_archive
from slurm_profile.store.user_folders import UserFolder, looks_unmounted
from slurm_profile.system.retrying import attempts
from slurm_profile.text.units import DAY_S
from slurm_profile.text.words import listed, natural_order, printable

# The agent publishes a moment after a job's end. Whoever asks at once waits this long for it.
ARRIVAL_WAIT_S = 4.0
_SAME_ARRAY_S = 90 * DAY_S


class NotRecorded(ProfjobError):
    """An unknown job. If it is `expected`, Slurm has it and a recording may yet come."""

    def __init__(self, message: str, expected: bool = False) -> None:
        super().__init__(message)
        self.expected = expected


class Finder:
    """Finds the caller's jobs, or with a `user`, that user's in the site's store.

    `warn` hears of each recording that has to be skipped. Lists have the newest job first.
    """

    def __init__(
        self,
        settings: Settings,
        warn: Callable[[str], None],
        progress: Progress = no_progress,
        user: str | None = None,
    ) -> None:
        self.settings = settings
        self._warn = warn
        self.progress = progress
        self._user = user
        self._skipped: list[str] = []
        self._borrowed: list[UserFolder] = []

    def recent(self, limit: int | None = None, name: str | None = None) -> list[Job]:
        keys = self._keys(lambda index: index.recent(limit, name))
        jobs = self.load(keys[:limit])
        entries = history.recent(
            self.settings.store, self.skip, None if self._user else limit, name
        )
        jobs += self._from_history(entries, jobs) + self._imported(name=name, limit=limit)
        return sorted(jobs, key=lambda job: -job.start_time)[:limit]

    def named(self, name: str, limit: int | None = None) -> list[Job]:
        if jobs := self.recent(limit, name):
            return jobs
        names = {*self._keys(lambda c: dict.fromkeys(c.names(), 0.0))}
        names |= {run.name for run in self._imported()}
        close = [f"`{printable(n)}`" for n in difflib.get_close_matches(name, names)]
        hint = f"Similar names: {listed(close)}." if close else "`profjob list` shows the names."
        raise ProfjobError(f"no job named `{printable(name)}` in {self._where()}\n{hint}")

    def runs(self, name: str, limit: int | None = None) -> list[Job]:
        """The runs of the workload with that name, the oldest first. A job may hold several."""
        jobs = reversed(self.named(name, limit))
        return [run for job in jobs for run in runs_of(job, time.time(), name)]

    def one(self, label: str, attempt: int | None = None) -> Job:
        """The newest job of this id, or the newest of all for `last`, with its other runs."""
        return self.with_other_runs([self._settled(label, attempt)])[0]

    def _settled(self, label: str, attempt: int | None) -> Job:
        """The job, after a short wait if the agent is still publishing its end."""
        for _ in attempts(ARRIVAL_WAIT_S if self.settings.site.store else 0, 0.4):
            job = self._last(attempt) if label == "last" else self._labelled(label, attempt)
            if not coverage.still_arriving(job, time.time()):
                break
        return job

    def with_parts(self, label: str) -> list[Job]:
        """All tasks of an array or parts of a heterogeneous job, else the one job."""
        jobs = self.load(self._keys(lambda index: index.parts_of(label)))
        entries = history.parts_of(self.settings.store, self.skip, label)
        jobs = jobs + self._from_history(entries, jobs) or self._accounted(label)
        return jobs if any(job.label != label for job in jobs) else [self._settled(label, None)]

    def array_tasks(self, label: str) -> list[Job]:
        """The started tasks of the array with this id. Empty if there is no such array."""
        recorded = self.load(self._keys(lambda index: index.parts_of(label)))
        entries = history.parts_of(self.settings.store, self.skip, label)
        jobs = recorded + self._from_history(entries, recorded)
        if not jobs or any(job.recordings or job.running for job in jobs):
            # A task may have failed before it reached profjob.
            known = {(job.label, job.attempt) for job in jobs if job.recordings or not job.running}
            fresh = [job for job in self._accounted(label) if (job.label, job.attempt) not in known]
            jobs = [job for job in jobs if job.recordings] + fresh + jobs
        newest = max(jobs, key=lambda job: job.start_time, default=None)
        latest: dict[str, Job] = {}
        for job in sorted(jobs, key=lambda job: -job.attempt):
            if "_" in job.label and newest and _is_same_array(job, newest):
                latest.setdefault(job.label, job)
        tasks = sorted(latest.values(), key=lambda job: natural_order(job.label))
        return marked_if_part(tasks, self.with_other_runs)

    def whole(self, label: str, attempt: int | None = None) -> tuple[Job, list[Job]]:
        """The job, and if `label` is an array's id, all of its tasks. The job is then the last."""
        may_be_array = label.isdecimal() and attempt is None
        try:
            job = self.one(label, attempt)
        except ProfjobError:
            if not (tasks := self.array_tasks(label) if may_be_array else []):
                raise
            return tasks[-1], tasks
        is_array = may_be_array and job.label.partition("_")[:2] == (label, "_")
        return job, self.array_tasks(label) or [job] if is_array else []

    def with_ids(self, job_ids: list[str]) -> list[Job]:
        """The recorded jobs with these plain numbers of Slurm's."""
        return self.load(
            self._keys(lambda c: {k: t for i in job_ids for k, t in c.with_id(i).items()})
        )

    def with_other_runs(self, jobs: list[Job], most: int | None = None) -> list[Job]:
        """Each job, knowing the runs of its name, from recordings and from imported accounts."""

        def imported(name: str, known: list[Job]) -> list[Job]:
            entries = history.recent(self.settings.store, self.skip, EARLIER_RUNS, name)
            return self._from_history(entries, known)

        with self._recorded_jobs() as recorded:
            return recorded.with_other_runs(jobs, most, imported)

    def load(self, keys: list[str], fatal: bool = False, ask_slurm: bool = True) -> list[Job]:
        """The jobs in these folders. If `fatal`, finding nothing but damage is an error."""
        recordings = read_folders(self.user_folders(), keys, self.skip, self.progress, fatal)
        return jobs_from(recordings, ask_slurm)

    def recover(self) -> None:
        spool.recover(self.settings.spool, self.settings.store)

    def _last(self, attempt: int | None) -> Job:
        batches = (self.load([key]) for key in self._keys(lambda index: index.recent(20)))
        recorded = next(filter(None, batches), [])
        jobs = [_attempt_of(recorded, attempt)] if recorded else []
        entries = history.recent(self.settings.store, self.skip, None if self._user else 1)
        jobs += self._from_history(entries, recorded)[:1] + self._imported(limit=1)
        if not jobs:
            hint = "Record one with `profjob -- COMMAND`, or try `profjob demo`."
            raise NotRecorded(f"no jobs in {self._where()} yet\n{hint}")
        return max(jobs, key=lambda job: job.start_time)

    def _labelled(self, label: str, attempt: int | None) -> Job:
        if label.startswith(imports.ID_PREFIX) and (runs := self._imported(job=label)):
            return runs[0]
        jobs = self._recorded(label)
        site = self.settings.site.store
        if not jobs and site and not (self._user or self._borrowed) and JOB_LABEL.fullmatch(label):
            # An admin may ask for anyone's job.
            self._borrowed = folders_with_job(site, label)
            jobs = self._recorded(label) if self._borrowed else []
            self._borrowed = self._borrowed if jobs else []
        if not any(attempt in (None, job.attempt) for job in jobs):
            jobs += map(self._with_refusal, self._without_recording(label))
        if not jobs:
            raise self._not_recorded(label)
        job = _attempt_of(jobs, attempt)
        if job.by_agent and job.cpu_s is None and not job.running:  # The agent has missed it.
            same = (
                e for e in self._accounted(label) if e.cpu_s is not None and is_same_job(e, job)
            )
            return next((each for each in same if each.attempt == job.attempt), job)
        return job

    def _recorded(self, label: str) -> list[Job]:
        if keys := self._keys(lambda index: index.with_label(label) or index.with_id(label)):
            return self.load(keys, fatal=True)
        if parts := self.load(self._keys(lambda index: index.parts_of(label))[:3]):
            raise _several_parts(label, parts[0])
        # The index knows nothing of the jobs in a damaged pack.
        keys = [key for each in self.user_folders() for key in packs.job_keys(each.path, label)]
        return self.load([key for key in keys if packs.is_pack(os.path.dirname(key))], fatal=True)

    def _unrecorded(self, label: str) -> list[Job]:
        store = self.settings.store
        entries = history.with_label(store, self.skip, label)
        kept = self._from_history(entries or history.parts_of(store, self.skip, label), [])
        jobs = kept if kept and not kept[0].running else self._accounted(label) or kept
        exact = [job for job in jobs if job.label == label]
        if not exact and len(jobs) > 1 and not any(job.job_id == label for job in kept):
            raise _several_parts(label, jobs[0])
        return exact or jobs

    def _without_recording(self, label: str) -> list[Job]:
        """The attempts with that label that the archive, an import or Slurm knows of.

        Only the archive still has what a removed recording said.
        """
        rows = []
        if JOB_LABEL.fullmatch(label) and (archive := usable_archive(self.settings.site.store)):
            from slurm_profile.query.archive.days import archived_rows
            from slurm_profile.query.tables.database import NoDuckDB

            with contextlib.suppress(NoDuckDB):
                rows = archived_rows(archive, label, self.skip)
        rows = [row for row in rows if self._user in (None, row.user)]
        known = [] if rows and rows[0].recorded else self._unrecorded(label)
        threads = self.settings.threads_per_core
        return known or knowing_attempts([job_from_row(row, threads) for row in rows])

    def _with_refusal(self, job: Job) -> Job:
        """If the caller may not read the job's recording, say that, and not that it has none."""
        if not (note := closed_note(self.settings.site.store, job.user)):
            return job
        note += " These figures are Slurm's accounting data: totals, with no curves."
        return job._replace(notes=[note, *job.notes[1:]])

    def _accounted(self, label: str) -> list[Job]:
        known = client.ask_usage(label) if JOB_LABEL.fullmatch(label) else None
        threads = self.settings.threads_per_core
        jobs = [accounted_job(job, time.time(), None, threads) for job in reversed(known or [])]
        return knowing_attempts([job for job in jobs if self._user in (None, job.user)])

    def _from_history(self, entries: list[history.Entry], recorded: list[Job]) -> list[Job]:
        own = [entry for entry in entries if self._user in (None, entry.job.user)]
        return from_history(own, recorded, self.settings.threads_per_core)

    def _imported(
        self, name: str | None = None, job: str | None = None, limit: int | None = None
    ) -> list[Job]:
        runs = imports.read_runs(self.settings.store, self.skip, name, job, limit)
        return [] if self._user else [imported_job(run) for run in runs]

    def skip(self, problem: str) -> None:
        if problem not in self._skipped:
            self._skipped.append(problem)
            self._warn(f"{problem}; skipping it")

    def user_folders(self) -> list[UserFolder]:
        """The folders to look in. The agent may make one while a command waits, so none is kept."""
        if self._user:
            return folders_of_user(self.settings.site.store, self._user)
        return self._borrowed or own_folders(self.settings)

    def _where(self) -> str:
        return (
            " or ".join(user_folder.path for user_folder in self.user_folders())
            or f"{self.settings.site.store}"
        )

    def _keys(self, question: Callable[[JobIndex], Found]) -> list[str]:
        with self._recorded_jobs() as recorded:
            return recorded.keys(question)

    @contextlib.contextmanager
    def _recorded_jobs(self) -> Iterator[RecordedJobs]:
        self.recover()
        try:
            yield RecordedJobs(self.user_folders(), self.settings.store, self.progress)
        except OSError as error:
            raise ProfjobError(f"cannot read the store {self._where()}: {cause(error)}") from error

    def _not_recorded(self, label: str) -> NotRecorded:
        message = f"no recording of job {printable(label)} in {self._where()}"
        known = (client.ask_controller([label]) if JOB_LABEL.fullmatch(label) else None) or []
        found = {job.state for job in known}
        site = self.settings.site.store
        if note := closed_note(site, known[0].user) if known else None:
            return NotRecorded(f"you may not read job {printable(label)}\n{note}")
        if states.PENDING in found:
            hint = f"It is still pending. Run `profjob watch {label}` to follow it."
        elif found & states.ACTIVE:
            hint = "It is running, but has not started profjob so far."
        elif site and os.path.isdir(site) and looks_unmounted(site):
            hint = f"The site's store, {site}, looks unmounted on this computer."
        elif found:
            hint = "Slurm knows the job, but it did not run under profjob with this store."
        elif site and not os.path.isdir(site):
            hint = f"The site's store, {site}, is missing on this computer."
        elif closed_count(site):
            message = f"no recording of job {printable(label)} that you may read"
            hint = "If it is another user's, only that user and the site's admin group may."
        else:
            hint = "`profjob list` shows the recorded jobs."
        return NotRecorded(f"{message}\n{hint}", bool(found - states.FINAL))


def _is_same_array(task: Job, other: Job) -> bool:
    """Whether two tasks are of one array. Ids repeat between clusters, and over time."""
    return task.may_be_on(other.cluster) and abs(task.start_time - other.start_time) < _SAME_ARRAY_S


def _attempt_of(jobs: list[Job], attempt: int | None) -> Job:
    if job := next((job for job in jobs if attempt in (None, job.attempt)), None):
        return job
    raise ProfjobError(f"job {printable(jobs[0].label)} has no recording of attempt {attempt}")


def _several_parts(label: str, example: Job) -> ProfjobError:
    return ProfjobError(
        f"job {label} has several parts\nName one, such as {example.label}, "
        f"or see them all with `profjob compare {label}`."
    )
