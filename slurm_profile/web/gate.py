"""What every request passes first: it must have the token, or the proxy must name its user."""

import hmac
from typing import NamedTuple

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from slurm_profile.report.render.templating import content_policy

_NEEDS_TOKEN = "This needs the token. Open the whole address that `profjob serve` printed."
_NEEDS_USER = "The site's proxy did not name one user."


class Token(NamedTuple):
    """For one user. Cookies know no ports, so each server's `cookie` has a name of its own."""

    secret: str
    cookie: str

    def is_among(self, *given: str | None) -> bool:
        return any(
            hmac.compare_digest((each or "").encode(), self.secret.encode()) for each in given
        )


class ProxyHeader(NamedTuple):
    """For a site. Only a socket that nobody but the proxy can reach may be given this."""

    name: str


class Gate:
    """Puts the name of a site's user in the request's state, and takes `prefix` off its path."""

    def __init__(self, app: ASGIApp, access: Token | ProxyHeader, prefix: str) -> None:
        self._app, self._access, self._prefix = app, access, prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, access, cookie = HTTPConnection(scope), self._access, None
        if f"{scope['path']}/".startswith(f"{self._prefix}/"):  # Some proxies take it off.
            scope["path"] = scope["path"].removeprefix(self._prefix)
        scope["path"] = scope["path"].rstrip("/") or "/"
        if isinstance(access, Token):
            bearer = request.headers.get("authorization", "").partition(" ")[2]
            if access.is_among(request.query_params.get("token")):
                cookie = f"{access.cookie}={access.secret}; Path={self._prefix or '/'}; "
                cookie += "HttpOnly; SameSite=Lax"
            pairs = scope["query_string"].split(b"&")
            scope["query_string"] = b"&".join(p for p in pairs if not p.startswith(b"token="))
            refusal = _NEEDS_TOKEN * (
                not (cookie or access.is_among(bearer, request.cookies.get(access.cookie)))
            )
        else:
            names = request.headers.getlist(access.name)
            refusal = _NEEDS_USER * (len(names) != 1 or not names[0].strip())
            request.state.user = "".join(names).encode("latin-1").decode(errors="replace").strip()

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_headers(cookie))
            await send(message)

        app = self._app
        if refusal:
            is_api = scope["path"].startswith("/api/")
            app = (
                JSONResponse({"detail": refusal}, 401)
                if is_api
                else PlainTextResponse(refusal, 401)
            )
        await app(scope, receive, send_with_headers)


def _headers(cookie: str | None) -> dict[str, str]:
    return {
        "Content-Security-Policy": f"{content_policy(True)}; frame-ancestors 'self'",
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
        **({"Set-Cookie": cookie} if cookie else {}),
    }
