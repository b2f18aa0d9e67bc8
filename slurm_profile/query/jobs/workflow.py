"""The jobs among which a job's workflow is looked for: its user's, of the weeks around it."""

import time
from collections.abc import Sequence

from slurm_profile.model.job import Job
from slurm_profile.model.row import JobRow, row_of
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.query.jobs.recorded import REACH_S
from slurm_profile.query.jobs.unrecorded import accounted_job, is_same_job
from slurm_profile.query.jobs.unstarted import imported_unstarted, unstarted_after
from slurm_profile.query.tables.source import Reading, rows_recorded_since
from slurm_profile.slurm import states
from slurm_profile.slurm.calls import client
from slurm_profile.slurm.calls.unstarted import Unstarted
from slurm_profile.store import history

_TIMES = ("submitted", "eligible", "begun", "ended")
_LINKS = ("dependency", "engine", "engine_run", "stage", "tag", "time_limit_s")
_Key = tuple[str, int]


class NearbyJobs:
    """The jobs around one job. `rows` has each once, from recordings, imports and Slurm."""

    def __init__(self, job: Job, finder: Finder) -> None:
        self._finder = finder
        settings = finder.settings
        self.since = job.start_time - REACH_S
        self.until = job.start_time + REACH_S
        entries = history.between(settings.store, finder.skip, job.user, self.since, self.until)
        known = [(entry.job, entry.origin.file or None) for entry in entries]
        self._user = None if job.imported_from else job.user
        # Why Slurm's accounting could not be asked, if it could not.
        self.refusals: list[str] = []
        if self._user:
            until = min(self.until, time.time() + 60)
            asked = client.ask_period(job.user, self.since, until, refused=self.refusals.append)
            known += [(each, None) for each in asked or []]
        jobs = (
            accounted_job(e, job.start_time, file, settings.threads_per_core) for e, file in known
        )
        self._accounted = {
            (each.label, each.attempt): each for each in jobs if job.may_be_on(each.cluster)
        }
        if not job.recordings:
            self._accounted[job.label, job.attempt] = job
        rows = {key: row_of(each) for key, each in self._accounted.items()}
        reading = Reading(settings, finder.skip, progress=finder.progress)
        recorded = rows_recorded_since(reading, finder.user_folders(), self.since)
        if job.recordings:
            recorded.append(row_of(job))
        for row in recorded:
            near = self.since <= (row.begun or 0) <= self.until and job.may_be_on(row.cluster)
            if near and row.on_slurm and row.user == (job.user or row.user):
                other = self._accounted.get(key := (row.label, row.attempt))
                is_same = other and is_same_job(other, row)
                rows[key] = _joined(row, row_of(other)) if other and is_same else row
        self.rows = [row for row in rows.values() if row.begun and row.ended]

    def unstarted_after(self, labels: list[str]) -> list[Unstarted]:
        if self._user:
            return unstarted_after(labels, self._user)
        arrays = {label.partition("_")[0] for label in labels if "_" in label}
        tasks = [job for job in self._accounted.values() if job.label.partition("_")[0] in arrays]
        return imported_unstarted(tasks)

    def load(self, rows: Sequence[JobRow]) -> dict[_Key, Job]:
        """The whole jobs, by their label and attempt."""
        wanted = {(row.label, row.attempt): row for row in rows}
        ids = sorted({row.job_id for row in rows if row.recorded and row.job_id})
        found = {key: self._accounted[key] for key in wanted.keys() & self._accounted.keys()}
        for job in self._finder.with_ids(ids) if ids else ():
            row = wanted.get((job.label, job.attempt))
            if row and row.started == job.started:
                found[job.label, job.attempt] = job
        return found


def _joined(recorded: JobRow, accounted: JobRow) -> JobRow:
    """One row of both. Slurm knows better when a job ran, and a recording what it used."""
    values = {name: getattr(recorded, name) or getattr(accounted, name) for name in _LINKS}
    values |= {name: getattr(accounted, name) or getattr(recorded, name) for name in _TIMES}
    hid_failure = states.hides_failure(accounted.state, recorded.state)
    return recorded._replace(state=recorded.state if hid_failure else accounted.state, **values)
