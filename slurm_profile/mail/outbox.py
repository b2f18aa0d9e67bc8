"""Mails that are yet to be sent. Each is retried, ever less often, until it is given up.

A file's name says when it is next due. A sender claims a mail by renaming its file, so a folder
that several hosts share sends no mail twice.
"""

import json
import os
import time
from collections.abc import Callable
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from typing import NamedTuple

from slurm_profile.mail import transport
from slurm_profile.settings.loading import Mail
from slurm_profile.system.files import list_folder, replacing
from slurm_profile.text.units import HOUR_S, parse_count, show_duration
from slurm_profile.text.words import listed

FIRST_RETRY_S = 5
LAST_RETRY_S = 1800
# A sender that is killed leaves its mail to others after this long.
_CLAIM_S = 600
_ENDING = ".mail"
_LONGEST_LINE = 900


class Envelope(NamedTuple):
    """Who a mail is for and when it was made. It is the first line of the mail's file."""

    recipients: list[str]
    subject: str
    made_time: float


def addressed(
    message: EmailMessage, recipients: list[str], settings: Mail
) -> tuple[Envelope, bytes]:
    recipients = list(dict.fromkeys(transport.completed(to, settings) for to in recipients))
    message["From"] = transport.sender_of(settings)
    message["To"] = ", ".join(recipients)
    message["Date"] = formatdate(localtime=True)
    message["Message-ID"] = make_msgid("profjob", os.uname().nodename)
    message["Auto-Submitted"] = "auto-generated"
    subject = str(message["Subject"])
    # Python folds a subject that just fills a line so that it begins with a space.
    policy = message.policy.clone(max_line_length=_LONGEST_LINE) if subject.isascii() else None
    return Envelope(recipients, subject, time.time()), message.as_bytes(policy=policy)


def packed(envelope: Envelope, data: bytes) -> bytes:
    return json.dumps(envelope).encode() + b"\n" + data


def unpacked(whole: bytes) -> tuple[Envelope, bytes]:
    line, _, data = whole.partition(b"\n")
    return Envelope(*json.loads(line)), data


class Outbox:
    """A folder of unsent mails. `log` is called for each mail that is put off or given up."""

    def __init__(self, folder: str, settings: Mail, log: Callable[[str], None]) -> None:
        self._folder = folder
        self._settings = settings
        self._log = log

    def put(self, envelope: Envelope, data: bytes, due_time: float = 0) -> str:
        """Keep a mail until `due_time`, and return its path. Raises OSError."""
        os.makedirs(self._folder, 0o700, exist_ok=True)
        path = self._path(due_time)
        with replacing(path, 0o600) as file:
            file.write(packed(envelope, data))
        return path

    def send(self, envelope: Envelope, data: bytes) -> dict[str, transport.Refusal]:
        """Send a mail now, and keep it if a retry may succeed.

        Return who did not get it, and why.
        """
        try:
            path = self.put(envelope, data, time.time() + _CLAIM_S)
        except OSError:
            path = None
        return self._attempt(envelope, data, path, None)[0]

    def next_due(self) -> float | None:
        return min((due_time for due_time, _ in self._files()), default=None)

    def flush(self) -> None:
        """Send what is due. Once the server has failed, it is not waited for again."""
        failure = None
        for _, path in [file for file in self._files() if file[0] <= time.time()]:
            try:
                claimed = self._path(time.time() + _CLAIM_S)
                os.rename(path, claimed)
                with open(claimed, "rb") as file:
                    envelope, data = unpacked(file.read())
            except OSError:  # Another sender has claimed it.
                continue
            except (ValueError, TypeError):
                self._log(f"giving up on the damaged mail {path}")
                os.unlink(claimed)
            else:
                failure = self._attempt(envelope, data, claimed, failure)[1]

    def _attempt(
        self, envelope: Envelope, data: bytes, path: str | None, failure: str | None
    ) -> tuple[dict[str, transport.Refusal], str | None]:
        """Try to send a mail, unless the server is known to be out of reach by `failure`.

        Returns the recipients that did not get it, and why the server is out of reach, if it is.
        """
        refused = {}
        if failure is None:
            try:
                refused = transport.send(data, envelope.recipients, self._settings)
            except transport.Unreachable as error:
                failure = str(error)
        if failure:
            refused = dict.fromkeys(envelope.recipients, transport.Refusal(failure, False))
        age_s = time.time() - envelope.made_time
        expired = path is None or age_s >= self._settings.retry_hours * HOUR_S
        again = {to: r for to, r in refused.items() if not (r.for_good or expired)}
        pause_s = min(max(age_s, FIRST_RETRY_S), LAST_RETRY_S)
        if lost := {to: refusal for to, refusal in refused.items() if to not in again}:
            self._log(f"giving up on {_named(envelope, lost)}")
        if again:
            self._log(f"will retry in {show_duration(round(pause_s))} {_named(envelope, again)}")
        if path and list(again) == envelope.recipients:
            os.rename(path, self._path(time.time() + pause_s))
        elif path:
            if again:
                self.put(envelope._replace(recipients=list(again)), data, time.time() + pause_s)
            os.unlink(path)
        return refused, failure

    def _path(self, due_time: float) -> str:
        return os.path.join(
            self._folder, f"{int(due_time)}.{time.time_ns()}-{os.getpid()}{_ENDING}"
        )

    def _files(self) -> list[tuple[int, str]]:
        names = [name for name in list_folder(self._folder) if name.endswith(_ENDING)]
        due = ((parse_count(name.partition(".")[0]) or 0, name) for name in names)
        return sorted((due_time, os.path.join(self._folder, name)) for due_time, name in due)


def _named(envelope: Envelope, refused: dict[str, transport.Refusal]) -> str:
    why = next(iter(refused.values())).why
    return f'the mail "{envelope.subject}" to {listed(list(refused))}: {why}'
