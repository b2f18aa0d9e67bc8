"""`--mail`, for the verbs that have it."""

import argparse
import contextlib
import os
import sys
import time
from typing import TYPE_CHECKING

from slurm_profile.errors import ProfjobError
from slurm_profile.mail.addresses import checked_addresses
from slurm_profile.settings.loading import Settings
from slurm_profile.text.words import listed, printable

if TYPE_CHECKING:
    from slurm_profile.report.render.mail import Email

_LOG_BYTES = 1 << 20


def add_mail_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mail", metavar="ADDRESS", action="append", help="mail it; several, with commas"
    )


def recipients(given: list[str] | None) -> list[str]:
    return checked_addresses(",".join(given)) if given else []


def send(mail: "Email", to: list[str], settings: Settings) -> None:
    """Raises ProfjobError unless all have it."""
    from slurm_profile.mail.outbox import Outbox, addressed
    from slurm_profile.report.render.mail import as_message

    with contextlib.suppress(OSError):
        os.makedirs(settings.store, 0o700, exist_ok=True)
    outbox = Outbox(_outbox(settings), settings.mail, lambda line: _log(settings, line))
    if refused := outbox.send(*addressed(as_message(mail), to, settings.mail)):
        problem = "; ".join(dict.fromkeys(refusal.why for refusal in refused.values()))
        problem += f" (for {listed(list(refused))})" if len(to) > 1 else ""
        again = outbox.next_due() and not all(refusal.for_good for refusal in refused.values())
        kept = "\nIt is kept, and later profjob commands try again." if again else ""
        raise ProfjobError(f"the mail was not sent: {problem}{kept}")


def retry_kept(settings: Settings) -> None:
    """Send the mails that are kept, in a process that no command waits for."""
    try:
        if not os.listdir(_outbox(settings)):
            return
    except OSError:
        return
    from slurm_profile.mail.outbox import Outbox

    outbox = Outbox(_outbox(settings), settings.mail, lambda line: _log(settings, line))
    if (outbox.next_due() or 0) > time.time():
        return
    sys.stdout.flush()
    if pid := os.fork():
        os.waitpid(pid, 0)
        return
    try:
        os.setsid()
        if os.fork() == 0:
            for stream in range(3):
                os.dup2(os.open(os.devnull, os.O_RDWR), stream)
            os.closerange(3, os.sysconf("SC_OPEN_MAX"))
            outbox.flush()
    finally:
        os._exit(0)


def _outbox(settings: Settings) -> str:
    return os.path.join(settings.store, "outbox")


def _log(settings: Settings, line: str) -> None:
    path = os.path.join(settings.store, "mail.log")
    full = os.path.exists(path) and os.path.getsize(path) > _LOG_BYTES
    with contextlib.suppress(OSError), open(path, "w" if full else "a", encoding="utf-8") as file:
        print(time.strftime("%Y-%m-%d %H:%M:%S"), printable(line), file=file)
