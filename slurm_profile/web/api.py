"""The portal's JSON routes. Each gives what its command prints with `--json`."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import JSONResponse

from slurm_profile.report.cluster_review import review_cluster
from slurm_profile.report.render.json.array import with_array
from slurm_profile.report.render.json.cluster import cluster_summary
from slurm_profile.report.render.json.comparison import comparison_summary
from slurm_profile.report.render.json.job import job_summary
from slurm_profile.report.render.json.workflow import workflow_summary
from slurm_profile.report.views.cluster.summary import verdict_of
from slurm_profile.slurm.calls.site_queries import RunningJob
from slurm_profile.web.filters import Compared, Filters, Listing
from slurm_profile.web.visit import Visiting

_REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "A filter makes no sense. `detail` says why."},
    401: {"description": "The token is missing, or the site's proxy has named no user."},
    404: {"description": "There is no such job, or it is one that you may not see."},
}

router = APIRouter(prefix="/api", responses=_REFUSALS)


class AsPrinted(JSONResponse):
    """JSON as the commands print it, in which any text is escaped to ASCII."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


@router.get("/jobs", response_model=list[dict[str, Any]])
def jobs(visit: Visiting, asked: Annotated[Listing, Query()]) -> AsPrinted:
    """The jobs that match, as `profjob list --json` gives them."""
    found = visit.whole(each.row for each in visit.listed(asked, asked.limit))
    return AsPrinted([job_summary(job, visit.settings) for job in visit.with_other_runs(found)])


@router.get("/jobs/{id}", response_model=dict[str, Any])
def job(visit: Visiting, id: str, attempt: int | None = None) -> AsPrinted:
    """One job or a whole array, as `profjob show --json` gives it."""
    found, tasks = visit.job(id, attempt)
    array, is_task, _ = found.label.partition("_")
    if not is_task:
        return AsPrinted(job_summary(found, visit.settings))
    every = tasks or visit.tasks(array) or [found]
    return AsPrinted(with_array(found, every, bool(tasks), visit.settings))


@router.get("/jobs/{id}/workflow", response_model=dict[str, Any])
def workflow(visit: Visiting, id: str) -> AsPrinted:
    """The jobs that belong with one, as `profjob workflow --json` gives them."""
    found, verdict = visit.workflow(id)
    return AsPrinted(workflow_summary(found, list(verdict.findings)))


@router.get("/compare", response_model=dict[str, Any])
def compare(visit: Visiting, asked: Annotated[Compared, Query()]) -> AsPrinted:
    """Runs side by side, as `profjob compare --json` gives them."""
    return AsPrinted(comparison_summary(visit.comparison(asked)))


@router.get("/cluster", response_model=dict[str, Any])
def cluster(visit: Visiting, asked: Annotated[Filters, Query()]) -> AsPrinted:
    """Totals of the jobs that match, as `profjob cluster --json` gives them."""
    settings = visit.settings
    slurm = visit.state.slurm

    def running() -> list[RunningJob]:
        return [job for job in slurm.running() or [] if visit.viewer.may_see(job.user, job.account)]

    now = slurm._replace(running=running)
    review = review_cluster(visit.known, asked.choice(), settings, None, now)
    notes = verdict_of(review, visit.known.gaps, settings.currency).notes
    return AsPrinted(cluster_summary(review, settings.currency, notes))
