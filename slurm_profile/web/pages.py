"""The portal's pages."""

import io
from collections.abc import Sequence
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response

from slurm_profile.analysis.cluster.review import ClusterReview, NodeChecks
from slurm_profile.analysis.compare.keys import parameters_of, varying
from slurm_profile.errors import ProfjobError
from slurm_profile.model.figures import PUBLIC
from slurm_profile.query.tables.listing import listed_jobs, rises, sort_column
from slurm_profile.query.tables.search import names_like
from slurm_profile.report.cluster_review import review_use
from slurm_profile.report.render.cluster_page import cluster_page
from slurm_profile.report.render.comparison_page import comparison_page
from slurm_profile.report.render.page import array_page, job_page
from slurm_profile.report.render.records import write_records
from slurm_profile.report.render.templating import render_page
from slurm_profile.report.render.workflow_page import workflow_page
from slurm_profile.report.views.cluster.gaps import gap_notes
from slurm_profile.report.views.cluster.summary import verdict_of
from slurm_profile.report.views.cluster.tables import node_tables
from slurm_profile.report.views.listing import SORTED_BY, job_list
from slurm_profile.report.views.parts import Name, named
from slurm_profile.report.views.workflow.array import array_view
from slurm_profile.text.units import show_time
from slurm_profile.web.cluster_state import MOST_WORKLOADS, with_usual_period
from slurm_profile.web.filters import Compared, Filters, Listing
from slurm_profile.web.frame import PAGES, Frame, path_of
from slurm_profile.web.visit import Visit, Visiting

_LATEST_JOBS = 10
_MOST_NODES = 100
_MOST_CSV_JOBS = 100_000
_KEYS = ("partition", "nodes", "cpus", "gpus", "gpu_model", "name")
_OWN_TITLES = {"user": "Your jobs", "coordinator": "Your jobs and your accounts'"}

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)
Filtered = Annotated[Filters, Query()]
Listed = Annotated[Listing, Query()]


@router.get("/")
def overview(request: Request, visit: Visiting, asked: Filtered) -> str:
    if not visit.tables.rows("SELECT 1 FROM stored WHERE on_slurm LIMIT 1"):
        return jobs(request, visit, Listing.model_validate(asked.given))
    title = _OWN_TITLES.get(visit.viewer.role, "Overview")
    return _overview(visit, _frame(request, visit, "/", asked.given), asked, title)


@router.get("/accounts/{name:path}")
def account(request: Request, visit: Visiting, name: str, asked: Filtered) -> str:
    return _overview_of("account", name, request, visit, asked)


@router.get("/users/{name:path}")
def user(request: Request, visit: Visiting, name: str, asked: Filtered) -> str:
    return _overview_of("user", name, request, visit, asked)


@router.get("/nodes/{name:path}")
def node(request: Request, visit: Visiting, name: str, asked: Filtered) -> str:
    return _overview_of("node", name, request, visit, asked)


@router.get("/nodes")
def nodes(request: Request, visit: Visiting) -> str:
    if not visit.viewer.sees_all:
        raise HTTPException(403, "The checks of nodes use everyone's jobs, so they are for admins.")
    review = visit.state.review.get()
    choice = review.choice
    checks = review.nodes or NodeChecks()
    about = f"From the jobs since {show_time(choice.since)[:10]}." if choice.since else ""
    tables = [table for table in node_tables(checks, _MOST_NODES) if table.rows or table.remark]
    frame = _frame(request, visit, "/nodes")
    return render_page("portal_nodes.html", None, None, "", frame, about=about, tables=tables)


@router.get("/jobs")
def jobs(request: Request, visit: Visiting, asked: Listed) -> str:
    return _list(visit, _frame(request, visit, "/jobs", _query(asked)), asked, "Jobs")


@router.get("/running")
def running(request: Request, visit: Visiting, asked: Listed) -> str:
    frame = _frame(request, visit, "/running", _query(asked))._replace(is_live=True)
    return _list(visit, frame, asked.model_copy(update={"state": "running"}), "Running jobs")


@router.get("/search")
def search(request: Request, visit: Visiting, asked: Listed) -> Response:
    text = asked.q.strip()
    frame = _frame(request, visit, "/search", _query(asked))
    if text and visit.rows(text):
        return RedirectResponse(frame.bare(path_of("job", text)), 303)
    found = [named(kind, name) for kind, name in names_like(visit.tables, text)] if text else []
    exact = [
        name for name in found if name == text and isinstance(name, Name) and name.kind in PAGES
    ]
    if len(exact) == 1 and not visit.listed(asked, 1):
        return RedirectResponse(frame.bare(path_of(exact[0].kind, text)), 303)
    return HTMLResponse(_list(visit, frame, asked, f"Search for “{text}”", found))


@router.get("/jobs.csv")
def jobs_as_csv(visit: Visiting, asked: Listed) -> Response:
    if len(found := visit.listed(asked, _MOST_CSV_JOBS + 1)) > _MOST_CSV_JOBS:
        raise ProfjobError(
            f"more than {_MOST_CSV_JOBS:,} jobs match\n"
            "Narrow the filters, or use `profjob list --csv`, which has no limit."
        )
    text = io.StringIO()
    write_records(list(PUBLIC), (job.figures.values() for job in found), text)
    headers = {"Content-Disposition": 'attachment; filename="jobs.csv"'}
    return Response(text.getvalue(), media_type="text/csv", headers=headers)


@router.get("/jobs/{label}")
def job(request: Request, visit: Visiting, label: str, attempt: int | None = None) -> str:
    found, tasks = visit.job(label, attempt)
    frame = _frame(request, visit)
    path = path_of("job", label)
    array, is_task, _ = found.label.partition("_")
    names = [("user", found.user), ("account", found.request.account)]
    names += [("node", None if tasks else found.request.node_list)]
    actions = [
        (f"{kind.title()} {name[:40]}", frame.bare(path_of(kind, name)))
        for kind, name in names
        if name and found.on_slurm
    ]
    if is_task and not tasks:
        actions.append(("The whole array", frame.bare(path_of("job", array))))
    if found.attempt and not tasks:
        actions.append(("The attempt before", frame.bare(path, attempt=str(found.attempt - 1))))
    if found.other_runs or found.imported_from:
        runs = frame.bare("/compare", name=found.name, user=found.user)
        actions.append(("Compare its runs", runs))
    if found.on_slurm and not found.imported_from and visit.may_see_workflow(found):
        actions.append(("Its workflow", frame.bare(f"{path}/workflow")))
    actions.append(("JSON", frame.bare(f"/api{path}", attempt=request.query_params.get("attempt"))))
    frame = frame._replace(actions=actions, is_live=any(each.running for each in [found, *tasks]))
    if tasks:
        return array_page(array_view(label, found.name, tasks, None, visit.settings), tasks, frame)
    return job_page(found, visit.settings, portal=frame)


@router.get("/jobs/{label}/workflow")
def workflow(request: Request, visit: Visiting, label: str) -> str:
    return workflow_page(*visit.workflow(label), _frame(request, visit))


@router.get("/compare")
def compare(request: Request, visit: Visiting, asked: Annotated[Compared, Query()]) -> str:
    found = visit.comparison(asked)
    frame = _frame(request, visit)
    runs = [run for group in found.groups for run in (*group.runs, *group.left_out)]
    query = [
        pair for pair in request.query_params.multi_items() if pair[0] in ("job", "name", "user")
    ]
    actions = [
        (f"By {key}", f"{frame.bare('/compare')}?{urlencode([*query, ('by', key)])}")
        for key in dict.fromkeys([*varying(runs, [*_KEYS, *parameters_of(runs)]), "job"])
        if key != found.by
    ]
    return comparison_page(found, portal=frame._replace(actions=actions))


@router.get("/api")
def routes(request: Request, visit: Visiting) -> str:
    frame = _frame(request, visit, "/api/")
    paths = request.app.openapi()["paths"]
    return render_page("portal_api.html", None, None, "", frame, paths=paths)


def _frame(
    request: Request, visit: Visit, path: str = "", query: dict[str, str] | None = None
) -> Frame:
    return Frame(
        request.app.state.prefix,
        visit.viewer,
        visit.is_site,
        path,
        {name: text for name, text in (query or {}).items() if text},
    )


def _query(asked: Listing) -> dict[str, str]:
    chosen = asked.model_dump(exclude_defaults=True, exclude=set(Filters.model_fields))
    return asked.given | {name: str(int(v) if v is True else v) for name, v in chosen.items()}


def _overview_of(kind: str, name: str, request: Request, visit: Visit, asked: Filters) -> str:
    frame = _frame(request, visit, path_of(kind, name), asked.given | {kind: ""})
    asked = asked.model_copy(update={kind: name})
    return _overview(visit, frame, asked, f"{kind.title()} {name}", kind)


def _overview(visit: Visit, frame: Frame, asked: Filters, title: str, kind: str = "") -> str:
    settings = visit.settings
    review = _review(visit, asked)
    verdict = verdict_of(review, visit.known.gaps, settings.currency)
    latest = list(listed_jobs(visit.tables, review.choice, "start_time", False, _LATEST_JOBS))
    return cluster_page(
        review,
        verdict if review.total.jobs else verdict._replace(notes=[]),
        settings.currency,
        frame,
        "portal_overview.html",
        title=title,
        fixed=kind,
        jobs=job_list(latest, "", visit.viewer.name),
        all_jobs=frame.url("/jobs", **asked.given),
    )


def _review(visit: Visit, asked: Filters) -> ClusterReview:
    """The review of the chosen jobs. Checks of nodes are slow, so only the usual period's show."""
    state = visit.state
    choice = asked.choice()
    is_whole = visit.viewer.sees_all
    if is_whole and not asked.given:
        return state.review.get()
    choice = choice if asked.has_period else with_usual_period(visit.tables, choice)
    review = review_use(visit.known, choice, visit.settings, MOST_WORKLOADS, state.slurm)
    checks = state.review.get().nodes if is_whole and list(asked.given) == ["node"] else None
    return review._replace(nodes=checks and _of_nodes(checks, choice.nodes))


def _of_nodes(checks: NodeChecks, names: Sequence[str]) -> NodeChecks:
    slow = [each for each in checks.slow if each.node in names]
    failing = [each for each in checks.failing if each.name in names]
    return NodeChecks(checks.since, slow, failing, [a for a in checks.stopped if a.name in names])


def _list(visit: Visit, frame: Frame, asked: Listing, title: str, names: Sequence[str] = ()) -> str:
    found = visit.listed(asked, asked.limit + 1)
    column = sort_column(asked.sort)
    return render_page(
        "portal_jobs.html",
        None,
        None,
        "",
        frame,
        title=title,
        names=names,
        jobs=job_list(found[: asked.limit], column, visit.viewer.name),
        asked=asked,
        sorted_by=SORTED_BY,
        column=column,
        rises=rises(column) != asked.reverse,
        has_more=len(found) > asked.limit,
        notes=gap_notes(visit.known.gaps) if visit.viewer.sees_all else [],
    )
