"""A user's own mails, which wait in the outbox of their store.

Every command imports this module, so it imports the mail libraries only when it needs them.
"""

import contextlib
import os
import sys
import time
from typing import TYPE_CHECKING

from slurm_profile.errors import ProfjobError
from slurm_profile.settings.loading import Settings
from slurm_profile.system.files import list_folder
from slurm_profile.text.words import listed, printable

if TYPE_CHECKING:
    from email.message import EmailMessage

    from slurm_profile.mail.outbox import Outbox

_LOG_BYTES = 1 << 20


class NotSent(ProfjobError):
    """A mail that some of its recipients lack. `reason` says why."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"the mail was not sent: {reason}")
        self.reason = reason


def send(message: "EmailMessage", to: list[str], settings: Settings) -> None:
    """Send a mail. Raises NotSent unless every recipient got it."""
    from slurm_profile.mail.outbox import addressed

    with contextlib.suppress(OSError):
        os.makedirs(settings.store, 0o700, exist_ok=True)
    outbox = _outbox(settings)
    if refused := outbox.send(*addressed(message, to, settings.mail)):
        problem = "; ".join(dict.fromkeys(refusal.why for refusal in refused.values()))
        if len(to) > 1:
            problem += f" (for {listed(list(refused))})"
        again = outbox.next_due() and not all(refusal.for_good for refusal in refused.values())
        raise NotSent(
            problem + ("\nIt is kept, and later profjob commands try again." if again else "")
        )


def retry_kept(settings: Settings) -> None:
    """Send the mails that are kept, in a process that no command waits for."""
    if not list_folder(os.path.join(settings.store, "outbox")):
        return
    outbox = _outbox(settings)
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


def _outbox(settings: Settings) -> "Outbox":
    from slurm_profile.mail.outbox import Outbox

    folder = os.path.join(settings.store, "outbox")
    return Outbox(folder, settings.mail, lambda line: _log(settings, line))


def _log(settings: Settings, line: str) -> None:
    path = os.path.join(settings.store, "mail.log")
    full = os.path.exists(path) and os.path.getsize(path) > _LOG_BYTES
    with contextlib.suppress(OSError), open(path, "w" if full else "a", encoding="utf-8") as file:
        print(time.strftime("%Y-%m-%d %H:%M:%S"), printable(line), file=file)
