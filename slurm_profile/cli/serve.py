"""Browse jobs in a web browser. It only reads. As root, it shows only the demo.

For one user it listens on this computer alone, and prints an address with a token in it.
For a site it listens on a socket, behind a proxy that names the user in a header.
"""

import argparse
import contextlib
import grp
import logging
import os
import re
import secrets
import signal
import socket
import sys

from slurm_profile.cli.demo import DEMO_FOLDER, store_in
from slurm_profile.cli.support import output
from slurm_profile.errors import ProfjobError
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.settings.loading import Settings
from slurm_profile.system.files import remove
from slurm_profile.system.privilege import own_name
from slurm_profile.text.words import printable
from slurm_profile.web import listening

EXAMPLES = (
    "profjob serve",
    "profjob serve --demo",
    "profjob serve --socket /run/profjob-portal/socket --prefix /profjob",
)
_TOKEN_VARIABLE = "PROFJOB_TOKEN"
_LEAST_TOKEN = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group().add_argument
    where("--port", type=int, metavar="N", help=f"default: {listening.USUAL_PORT}, or any free one")
    where("--socket", metavar="PATH", help="for a site: listen there, and trust the proxy's header")
    add = parser.add_argument
    add("--prefix", metavar="PATH", default="", help="the path under which a proxy shows it")
    add("--host", metavar="ADDRESS", help="listen there and not on loopback, for Open OnDemand")
    add("--demo", metavar="FOLDER", nargs="?", const=DEMO_FOLDER, help="browse the demo's runs")


def run(args: argparse.Namespace) -> None:
    # A container's only user is often root, and the demo holds nobody's jobs.
    if os.geteuid() == 0 and (args.socket or not args.demo):
        raise ProfjobError(
            "`serve` never runs as root, but for the demo's runs: `profjob serve --demo`\n"
            "Run it as yourself, or for a site as an account that is in the site's admin group."
        )
    if args.socket and args.host:
        raise ProfjobError("--host goes with a port, not with --socket")
    prefix = _prefix(args.prefix)
    secret = _secret()
    settings = _with_store(*output.open_store(), args)
    host = args.host or listening.LOOPBACK
    listener = listening.on_file(args.socket) if args.socket else listening.on_port(host, args.port)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        with contextlib.suppress(KeyboardInterrupt):
            _serve(listener, settings, prefix, None if args.socket else secret, args.host)
    finally:
        remove(*filter(None, [args.socket]))


def _serve(
    listener: socket.socket, settings: Settings, prefix: str, secret: str | None, host: str | None
) -> None:
    with output.working("Reading the jobs"):
        import uvicorn

        from slurm_profile.web.app import portal
        from slurm_profile.web.cluster_state import ClusterState
        from slurm_profile.web.gate import ProxyHeader, Token

        logging.basicConfig(format="profjob: %(message)s")
        state = ClusterState(settings)
        state.review.get()
    access: Token | ProxyHeader = ProxyHeader(settings.portal.user_header)
    if secret:
        access = Token(secret, f"profjob-{listener.getsockname()[1]}")
        _tell_user(listener, f"{prefix}/?token={secret}", host)
    else:
        _tell_admin(listener.getsockname(), settings, state.known.get().gaps.closed)
    options = uvicorn.Config(
        portal(state, access, prefix),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,  # An address may have the token.
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    uvicorn.Server(options).run([listener])


def _tell_user(listener: socket.socket, path: str, host: str | None) -> None:
    address, port = listener.getsockname()[:2]
    name = socket.gethostname() if address in ("0.0.0.0", "::") else host or address
    print(f"http://{f'[{name}]' if ':' in name else name}:{port}{path}", flush=True)
    said = ["Open that address in a browser. Its token lets anyone see your jobs. Ctrl-C stops."]
    if not host:
        tunnel = f"ssh -L {port}:{address}:{port} {own_name()}@{socket.gethostname()}"
        said.append(f"From another computer, first run there: {tunnel}")
    print(*said, sep="\n", file=sys.stderr, flush=True)


def _tell_admin(path: str, settings: Settings, closed: int) -> None:
    group = str(gid := os.stat(path).st_gid)
    with contextlib.suppress(KeyError):
        group = grp.getgrgid(gid).gr_name
    if closed:
        output.warn(f"{own_name()} is not in the site's admin group, so others' jobs are missing")
    print(
        f"Listening on {printable(path)}. It trusts the header {settings.portal.user_header} from "
        f"anyone in the group {group}, so only the proxy may be in that.",
        flush=True,
    )


def _with_store(settings: Settings, finder: Finder, args: argparse.Namespace) -> Settings:
    """The settings, with the demo's store for someone who has only run the demo so far."""
    folder = args.demo or DEMO_FOLDER
    is_new = not (args.socket or settings.site.store or finder.recent(1))
    if not (args.demo or (is_new and os.path.isdir(store_in(folder)))):
        return settings
    if not os.path.isdir(store_in(folder)):
        raise ProfjobError(f"{printable(folder)} has no demo\nRun `profjob demo` first.")
    print(f"These are the demo's runs, in {printable(folder)}.", file=sys.stderr)
    return settings._replace(store=store_in(folder), site=settings.site._replace(store=None))


def _prefix(text: str) -> str:
    parts = [part for part in text.split("/") if part]
    if not all(re.fullmatch(r"[\w.~-]+", part, re.ASCII) and part.strip(".") for part in parts):
        raise ProfjobError(f"--prefix needs a path such as /profjob, not `{printable(text)}`")
    return "".join(f"/{part}" for part in parts)


def _secret() -> str:
    secret = os.environ.get(_TOKEN_VARIABLE) or secrets.token_hex(24)
    if len(secret) < _LEAST_TOKEN or not (secret.isascii() and secret.isalnum()):
        raise ProfjobError(f"{_TOKEN_VARIABLE} needs at least {_LEAST_TOKEN} letters or digits")
    return secret
