"""What the verbs share: the store, the terminal, and files that are written whole or not at all."""

import argparse
import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, BinaryIO

from slurm_profile.analysis.findings import IDS, WORKFLOW_IDS
from slurm_profile.errors import ProfjobError, cause
from slurm_profile.mail import own_mail
from slurm_profile.mail.own_mail import retry_kept
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.report.views.parts import Table, Verdict
from slurm_profile.settings.loading import Settings, load_settings
from slurm_profile.system.files import replacing
from slurm_profile.text.words import listed, printable

if TYPE_CHECKING:
    from rich.console import Console

    from slurm_profile.report.render.mail import Email

# Work that is done sooner needs no progress bar.
_PATIENCE_S = 0.5


def open_store(user: str | None = None) -> tuple[Settings, Finder]:
    settings = load_settings()
    for message in settings.warnings:
        warn(message)
    if unknown := [f"`{name}`" for name in settings.findings.off if name not in IDS + WORKFLOW_IDS]:
        warn(f"the setting `findings.off` has {listed(unknown)}, which no finding is called")
    retry_kept(settings)
    return settings, Finder(settings, warn, progress, user)


def warn(message: str) -> None:
    print(f"profjob: warning: {printable(message)}", file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def conclude(
    args: argparse.Namespace, as_json: Callable[[], object], screen: Callable[[], None]
) -> None:
    """Print the result, and the path of its page, unless the page itself has been printed."""
    if args.output == "-":
        return
    if args.json:
        print_json(as_json())
    else:
        screen()
    if args.output:
        print(os.path.abspath(args.output), file=sys.stderr if args.json else sys.stdout)


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="replace")
    return Console(
        stderr=stderr,
        highlight=False,
        markup=False,
        emoji=False,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        # A pipe has no width, and a wrapped line is lost to grep.
        width=None if stream.isatty() else 200,
    )


def print_verdict(verdict: Verdict, tables: Sequence[Table] = (), stderr: bool = False) -> None:
    from slurm_profile.report.render.terminal import verdict_screen

    screen = console(stderr)
    screen.print(verdict_screen(verdict, tables, screen.width))


def progress(items: Sequence[str], doing: str) -> Iterator[str]:
    started = time.monotonic()
    for index, item in enumerate(items):
        if time.monotonic() - started > _PATIENCE_S and sys.stderr.isatty():
            from rich.progress import track

            yield from track(items[index:], doing, console=console(stderr=True), transient=True)
            return
        yield item


@contextlib.contextmanager
def working(doing: str) -> Iterator[None]:
    """A spinner, for work whose length is not known."""
    with console(stderr=True).status(doing) if sys.stderr.isatty() else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def output_file(path: str) -> Iterator[BinaryIO]:
    """Open a file for output, where `-` is stdout.

    If writing fails, an earlier file stays whole.
    """
    if path == "-":
        yield sys.stdout.buffer
        return
    try:
        with open(path, "wb") if _is_special(path) else replacing(os.path.realpath(path)) as file:
            yield file
    except OSError as error:
        raise ProfjobError(f"cannot write {printable(path)}: {cause(error)}") from error


def check_writable(path: str) -> None:
    """Refuse a path that can't be written, before the work whose result would go there."""
    folder = os.path.dirname(os.path.realpath(path))
    special = path == "-" or _is_special(path)
    if os.path.isdir(path) or not (special or os.access(folder, os.W_OK | os.X_OK)):
        why = "it is a folder" if os.path.isdir(path) else f"{folder} is missing or not yours"
        raise ProfjobError(f"cannot write {printable(path)}: {why}")


def write_page(path: str, html: str) -> None:
    with output_file(path) as file:
        file.write(html.encode("utf-8", "backslashreplace"))


def _is_special(path: str) -> bool:
    """Whether a path exists and is no plain file, as with /dev/stdout."""
    return os.path.exists(path) and not os.path.isfile(path)


def send_mail(mail: "Email", to: list[str], settings: Settings) -> None:
    from slurm_profile.report.render.mail import as_message

    own_mail.send(as_message(mail), to, settings)
