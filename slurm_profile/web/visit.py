"""One request's view of the jobs. Its tables have only those that the viewer may see."""

import contextlib
import time
from collections.abc import Iterator
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from slurm_profile.analysis.comparison import Comparison
from slurm_profile.analysis.workflow.review import Workflow
from slurm_profile.errors import ProfjobError
from slurm_profile.model.choice import Choice
from slurm_profile.model.job import Job
from slurm_profile.model.row import JobRow
from slurm_profile.query.finder import Finder
from slurm_profile.query.known import Gaps, Known
from slurm_profile.query.listing import Listed, listed_jobs, sort_column
from slurm_profile.query.merge.job import runs_of
from slurm_profile.query.search import matching, rows_with_id
from slurm_profile.query.whole_jobs import whole_jobs, with_own_runs
from slurm_profile.report.comparison import comparison_of
from slurm_profile.report.views.parts import Verdict
from slurm_profile.report.workflow import workflow_of
from slurm_profile.slurm import states
from slurm_profile.system.privilege import own_name
from slurm_profile.text.words import natural_order, printable, shortened
from slurm_profile.web.cluster_state import ClusterState, warn_once
from slurm_profile.web.filters import MOST_COMPARED, Compared, Listing
from slurm_profile.web.viewer import Viewer, site_viewer


class Visit:
    """`user` is the one whom a site's proxy has named. Without one, the server's own is looking."""

    def __init__(self, state: ClusterState, user: str | None) -> None:
        self.state, self.settings, self.is_site = state, state.settings, user is not None
        self.viewer = Viewer(own_name(), sees_all=True)
        if user is not None:
            group = self.settings.site.admin_group
            self.viewer = site_viewer(user, group, state.coordinators.get())
        self._all, gaps = state.known.get()
        if not self.viewer.sees_all:
            gaps = Gaps(history=gaps.history, unread_since=gaps.unread_since)
        self.tables = self._all.only(self.viewer.condition)
        self.known = Known(self.tables, gaps)

    def listed(self, asked: Listing, limit: int) -> list[Listed]:
        choice, column = asked.choice(), sort_column(asked.sort)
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
        job, tasks = self._alone(label, attempt)
        return self._seen(self.finder(job.user).with_other_runs([job])[0]), tasks

    def _alone(self, label: str, attempt: int | None = None) -> tuple[Job, list[Job]]:
        rows = [row for row in self.rows(label) if attempt in (None, row.attempt)]
        if not rows:
            return self._from_slurm(label, attempt)
        if rows[0].label.startswith(f"{label}_"):
            tasks = self.tasks(label)
            return tasks[-1], tasks
        (job,) = whole_jobs(rows[:1], self.finder(), rows[0].state not in states.ACTIVE)
        return job, []

    def tasks(self, array: str) -> list[Job]:
        """The last attempt of each. An id comes round again, so an array is one user's."""
        rows = [row for row in self.rows(array) if row.label.startswith(f"{array}_")]
        rows = [row for row in rows if (row.user, row.cluster) == (rows[0].user, rows[0].cluster)]
        last = {row.label: row for row in reversed(rows)}
        return whole_jobs([last[each] for each in sorted(last, key=natural_order)], self.finder())

    def _seen(self, job: Job) -> Job:
        """Its user may have run the same work under an account that the viewer may not see."""
        runs = [run for run in job.other_runs if self.viewer.may_see(run.user, run.request.account)]
        return job._replace(other_runs=runs)

    def with_other_runs(self, jobs: list[Job]) -> list[Job]:
        """Of a list, in which only the viewer's own get theirs."""
        return list(map(self._seen, with_own_runs(jobs, self.finder(self.viewer.name))))

    def may_see_workflow(self, job: Job) -> bool:
        """A workflow may have jobs of any of its user's accounts."""
        return self.viewer.may_see(job.user, None)

    def workflow(self, label: str) -> tuple[Workflow, Verdict]:
        job, _ = self.job(label)
        if not self.may_see_workflow(job):
            raise HTTPException(403, "A workflow is shown only to its user, and to admins.")
        return workflow_of(job, label, self.finder(job.user))

    def comparison(self, asked: Compared) -> Comparison:
        name, user = asked.name, asked.user
        if not (asked.job or name):
            raise ProfjobError("nothing to compare\nTick some jobs in a list first.")
        chosen = [tasks or [job] for job, tasks in map(self._alone, asked.job)]
        choice = Choice(users=[user] * bool(user), names=[name])
        found = listed_jobs(self.tables, choice, "start_time", False, MOST_COMPARED) if name else ()
        jobs = whole_jobs([each.row for each in found][::-1], self.finder())
        if name and not jobs:
            raise HTTPException(404, f"No job that you may see is named `{_short(name)}`.")
        named = [run for job in jobs for run in runs_of(job, time.time(), name)]
        return comparison_of(chosen, named, self.settings, asked.by or None, asked.baseline or None)

    def _from_slurm(self, label: str, attempt: int | None) -> tuple[Job, list[Job]]:
        """A site's user gets one answer, whether the job is another's or does not exist."""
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


def _short(text: str) -> str:
    return printable(shortened(text, 80))


Visiting = Annotated[Visit, Depends(_visit)]
