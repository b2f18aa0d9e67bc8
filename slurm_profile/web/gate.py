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
    """Access for one user. A host's ports share cookies, so each server names its own."""

    secret: str
    cookie: str

    def is_among(self, *given: str | None) -> bool:
        return any(
            hmac.compare_digest((each or "").encode(), self.secret.encode()) for each in given
        )


class ProxyHeader(NamedTuple):
    """Access for a site. Use it only on a socket that nobody but the proxy can reach."""

    name: str


class Gate:
    """Puts the name of a site's user in the request's state, and takes `prefix` off its path."""

    def __init__(self, app: ASGIApp, access: Token | ProxyHeader, prefix: str) -> None:
        self._app = app
        self._access = access
        self._prefix = prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPConnection(scope)
        if f"{scope['path']}/".startswith(f"{self._prefix}/"):  # Some proxies take it off.
            scope["path"] = scope["path"].removeprefix(self._prefix)
        scope["path"] = scope["path"].rstrip("/") or "/"
        app = self._app
        cookie = None
        if isinstance(self._access, Token):
            cookie = self._cookie_for(request, self._access)
            pairs = scope["query_string"].split(b"&")
            scope["query_string"] = b"&".join(p for p in pairs if not p.startswith(b"token="))
            if not (cookie or _has_token(request, self._access)):
                app = _refusal(_NEEDS_TOKEN, scope["path"])
        elif user := _user_named(request, self._access):
            request.state.user = user
        else:
            app = _refusal(_NEEDS_USER, scope["path"])

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_headers(cookie))
            await send(message)

        await app(scope, receive, send_with_headers)

    def _cookie_for(self, request: HTTPConnection, token: Token) -> str | None:
        """A request whose address has the token gets a cookie, so that later ones need not."""
        if not token.is_among(request.query_params.get("token")):
            return None
        return f"{token.cookie}={token.secret}; Path={self._prefix or '/'}; HttpOnly; SameSite=Lax"


def _has_token(request: HTTPConnection, token: Token) -> bool:
    bearer = request.headers.get("authorization", "").partition(" ")[2]
    return token.is_among(bearer, request.cookies.get(token.cookie))


def _user_named(request: HTTPConnection, header: ProxyHeader) -> str:
    """The user whom the proxy has named. Empty unless it has named exactly one."""
    names = request.headers.getlist(header.name)
    if len(names) != 1:
        return ""
    return names[0].encode("latin-1").decode(errors="replace").strip()


def _refusal(message: str, path: str) -> ASGIApp:
    if path.startswith("/api/"):
        return JSONResponse({"detail": message}, 401)
    return PlainTextResponse(message, 401)


def _headers(cookie: str | None) -> dict[str, str]:
    return {
        "Content-Security-Policy": f"{content_policy(True)}; frame-ancestors 'self'",
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
        **({"Set-Cookie": cookie} if cookie else {}),
    }
