"""The portal as one application: its routes, and how it tells of what went wrong."""

import asyncio
import http
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from slurm_profile.errors import ProfjobError
from slurm_profile.report.render.templating import render_page
from slurm_profile.text.words import printable
from slurm_profile.version import __version__
from slurm_profile.web import api, pages
from slurm_profile.web.cluster_state import ClusterState
from slurm_profile.web.frame import Frame
from slurm_profile.web.gate import Gate, ProxyHeader, Token

# More at once would be no quicker, and each takes memory.
_AT_ONCE = 6
_ABOUT = "Read-only. Every answer has only the jobs that you may see. Unknown figures are null."


def portal(state: ClusterState, access: Token | ProxyHeader, prefix: str) -> ASGIApp:
    app = FastAPI(
        title="profjob",
        description=_ABOUT,
        version=__version__,
        servers=[{"url": prefix or "/"}],
        openapi_url="/api/openapi.json",
        docs_url=None,  # These pages would load scripts from other hosts.
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.cluster = state
    app.state.prefix = prefix
    app.include_router(pages.router)
    app.include_router(api.router)
    app.add_api_route("/openapi.json", app.openapi, include_in_schema=False)
    for kind in (HTTPException, RequestValidationError, ProfjobError, Exception):
        app.add_exception_handler(kind, _refusal)
    turns = asyncio.Semaphore(_AT_ONCE)

    async def in_turn(scope: Scope, receive: Receive, send: Send) -> None:
        async with turns:
            await app(scope, receive, send)

    return Gate(in_turn, access, prefix)


def _refusal(request: Request, error: Exception) -> Response:
    status = 500
    text = "The portal has a fault. Its log says more."
    headers = None
    if isinstance(error, HTTPException):
        status = error.status_code
        text = error.detail
        headers = error.headers
    elif isinstance(error, RequestValidationError):
        status = 400
        text = "\n".join(map(_fault, error.errors()))
    elif isinstance(error, ProfjobError):
        status = 400
        text = str(error)
    lines = [printable(line) for line in text.split("\n")]
    if request.scope["path"].startswith("/api/"):
        return JSONResponse({"detail": "\n".join(lines)}, status, headers)
    frame = Frame(request.app.state.prefix, None, False)
    title = http.HTTPStatus(status).phrase
    page = render_page("portal_error.html", None, None, "", frame, title=title, lines=lines)
    return HTMLResponse(page, status, headers)


def _fault(error: dict[str, Any]) -> str:
    why = "there is no such filter here" if error["type"] == "extra_forbidden" else error["msg"]
    return f"`{error['loc'][-1]}`: {why}"
