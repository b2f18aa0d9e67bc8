"""One request's view of the jobs. Its tables have only those that the viewer may see."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from slurm_profile.analysis.compare.comparison import Comparison
from slurm_profile.analysis.workflow.review import Workflow
from slurm_profile.errors import ProfjobError
from slurm_profile.model.choice import Choice
from slurm_profile.model.job import Job
from slurm_profile.model.row import JobRow
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.query.jobs.merge.job import runs_of
from slurm_profile.query.jobs.recorded import marked_if_part
from slurm_profile.query.jobs.whole_jobs import whole_jobs, with_own_runs
from slurm_profile.query.tables.listing import Listed, listed_jobs, sort_column
from slurm_profile.query.tables.search import matching, rows_with_id
from slurm_profile.query.tables.source import Known
from slurm_profile.report.comparison import comparison_of
from slurm_profile.report.peers import with_peers, with_tasks
from slurm_profile.report.views.parts import Verdict
from slurm_profile.report.workflow import workflow_of
from slurm_profile.slurm import states
from slurm_profile.system.privilege import own_name
from slurm_profile.text.words import natural_order, printable, shortened
from slurm_profile.web.cluster_state import ClusterState, warn_once
from slurm_profile.web.filters import MOST_COMPARED, Compared, Listing
from slurm_profile.web.viewer import Viewer, site_viewer


class Visit:
    """One request. `user` is whom a site's proxy has named, or None for the server's own user."""

    def __init__(self, state: ClusterState, user: str | None) -> None:
        self.state = state
        self.settings = state.settings
        self.is_site = user is not None
        self.viewer = Viewer(own_name(), sees_all=True)
        if user is not None:
            group = self.settings.site.admin_group
            self.viewer = site_viewer(user, group, state.coordinators.get())
        self._all, gaps = state.known.get()
        if not self.viewer.sees_all:
            gaps = gaps._replace(closed=0)
        self.tables = self._all.only(self.viewer.condition)
        self.known = Known(self.tables, gaps)

    def listed(self, asked: Listing, limit: int) -> list[Listed]:
        choice = asked.choice()
        column = sort_column(asked.sort)
        found = self._all.only(f"{self.viewer.condition} AND {matching(asked.q)}")
        with contextlib.closing(found):
            return list(listed_jobs(found, choice, column, asked.reverse, limit))

    def finder(self, user: str | None = None) -> Finder:
        is_own = not user or user == own_name() or not self.settings.site.store
        return Finder(self.settings, warn_once, user=None if is_own else user)

    def rows(self, label: str) -> list[JobRow]:
        """Every attempt of that job, or of that array's tasks, the newest first."""
        return rows_with_id(self.tables, label)

    def job(self, label: str, attempt: int | None = None) -> tuple[Job, list[Job]]:
        """The job, and if `label` is an array's id, all of its tasks. The job is then the last."""
        if not (rows := self._latest(label, attempt)):
            return self._from_slurm(label, attempt)
        is_array = rows[0].label.startswith(f"{label}_")
        jobs = whole_jobs(rows, self.finder(), _have_ended(rows) and not is_array)
        job = self.finder(jobs[-1].user).with_other_runs(jobs[-1:])[0]
        if is_array:
            return self._seen(job), self._marked_if_part(jobs)
        return self._with_peers(self._seen(job)), []

    def _with_peers(self, job: Job) -> Job:
        if "_" in job.label:
            return with_tasks(job, self.tasks(job.label.partition("_")[0]))
        return with_peers(job, self.finder(job.user)) if self.may_see_workflow(job) else job

    def whole(self, rows: Iterable[JobRow]) -> list[Job]:
        """The jobs of these rows. At a site Slurm is not asked, since the agent has asked it."""
        return whole_jobs(list(rows), self.finder(), ask_slurm=not self.is_site)

    def tasks(self, array: str) -> list[Job]:
        return self._marked_if_part(self.whole(self._latest(array)))

    def _marked_if_part(self, tasks: list[Job]) -> list[Job]:
        def with_runs(jobs: list[Job]) -> list[Job]:
            return list(map(self._seen, self.finder(jobs[0].user).with_other_runs(jobs)))

        return marked_if_part(tasks, with_runs)

    def _latest(self, label: str, attempt: int | None = None) -> list[JobRow]:
        """That job, or each task of that array. An id comes round again, so the newest counts."""
        rows = [row for row in self.rows(label) if attempt in (None, row.attempt)]
        if not (rows and rows[0].label.startswith(f"{label}_")):
            return rows[:1]
        first = rows[0].label.partition("_")[:2], rows[0].user, rows[0].cluster
        tasks = (r for r in rows[::-1] if (r.label.partition("_")[:2], r.user, r.cluster) == first)
        last = {row.label: row for row in tasks}
        return [last[each] for each in sorted(last, key=natural_order)]

    def _seen(self, job: Job) -> Job:
        """The job, without other runs under an account that the viewer may not see."""
        runs = [run for run in job.other_runs if self.viewer.may_see(run.user, run.request.account)]
        return job._replace(other_runs=runs)

    def with_other_runs(self, jobs: list[Job]) -> list[Job]:
        """The jobs of a list. Only the viewer's own get their other runs."""
        return list(map(self._seen, with_own_runs(jobs, self.finder(self.viewer.name))))

    def may_see_workflow(self, job: Job) -> bool:
        """Whether the viewer may see all of the user's jobs: a workflow spans accounts."""
        return self.viewer.may_see(job.user, None)

    def workflow(self, label: str) -> tuple[Workflow, Verdict]:
        job, _ = self.job(label)
        if not self.may_see_workflow(job):
            raise HTTPException(403, "A workflow is shown only to its user, and to admins.")
        return workflow_of(job, label, self.finder(job.user))

    def comparison(self, asked: Compared) -> Comparison:
        name = asked.name
        user = asked.user
        if not (asked.job or name):
            raise ProfjobError("nothing to compare\nTick some jobs in a list first.")
        rows = {label: self._latest(label) for label in asked.job}
        every = [row for same in rows.values() for row in same]
        loaded = iter(whole_jobs(every, self.finder(), _have_ended(every)))
        chosen = [
            [next(loaded) for _ in same] or [self._from_slurm(label, None)[0]]
            for label, same in rows.items()
        ]
        choice = Choice(users=[user] if user else [], names=[name])
        found = listed_jobs(self.tables, choice, "start_time", False, MOST_COMPARED) if name else ()
        jobs = self.whole(each.row for each in found)[::-1]
        if name and not jobs:
            raise HTTPException(404, f"No job that you may see is named `{_short(name)}`.")
        named = [run for job in jobs for run in runs_of(job, time.time(), name)]
        return comparison_of(chosen, named, self.settings, asked.by or None, asked.baseline or None)

    def _from_slurm(self, label: str, attempt: int | None) -> tuple[Job, list[Job]]:
        """A job that the tables lack. At a site, another's job and no job get the same answer."""
        if self.is_site:
            hint = "One that has only just started is here in a moment."
            raise HTTPException(
                404, f"No job that you may see has the id `{_short(label)}`.\n{hint}"
            )
        try:
            return self.finder().whole(label, attempt)
        except ProfjobError as error:
            raise HTTPException(404, str(error)) from error


def _visit(request: Request) -> Iterator[Visit]:
    visit = Visit(request.app.state.cluster, getattr(request.state, "user", None))
    with contextlib.closing(visit.tables):
        yield visit


def _have_ended(rows: list[JobRow]) -> bool:
    """Whether to ask Slurm how they ended. A page that follows a running job must not."""
    return not any(row.state in states.ACTIVE for row in rows)


def _short(text: str) -> str:
    return printable(shortened(text, 80))


Visiting = Annotated[Visit, Depends(_visit)]
