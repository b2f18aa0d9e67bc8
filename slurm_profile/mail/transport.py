"""Hand one mail to an SMTP server or to sendmail, within a bounded time."""

import contextlib
import os
import shutil
import signal
import smtplib
import ssl
from collections.abc import Iterator
from email.utils import parseaddr
from typing import NamedTuple, NoReturn

from slurm_profile.errors import cause
from slurm_profile.settings.loading import Mail
from slurm_profile.system.privilege import user_name
from slurm_profile.system.programs import run_bounded

_TLS_PORT = 465
_SUBMISSION_PORT = 587
# A whole mail may take this many timeouts. A server that answers a byte at a time would never trip
# a socket's own timeout.
_TIMEOUTS_PER_MAIL = 3
_NO_SUCH_ADDRESS = (os.EX_NOUSER, os.EX_NOHOST)


class Unreachable(Exception):
    """No mail can be sent for now. The message says why."""


class Refusal(NamedTuple):
    why: str
    for_good: bool


def sender_of(settings: Mail) -> str:
    domain = settings.domain or os.uname().nodename
    return settings.sender or f"profjob <{user_name(os.geteuid())}@{domain}>"


def completed(address: str, settings: Mail) -> str:
    """Add a domain to a bare user name. An SMTP server needs one, while sendmail does not."""
    if "@" in address or not (settings.domain or settings.host):
        return address
    domain = settings.domain or parseaddr(sender_of(settings))[1].partition("@")[2]
    return f"{address}@{domain or os.uname().nodename}"


def send(data: bytes, recipients: list[str], settings: Mail) -> dict[str, Refusal]:
    """Send a mail, and return the recipients that did not get it. Raises Unreachable."""
    if not settings.host:
        return _by_sendmail(data, recipients, settings)
    with _session(settings) as server:
        try:
            refused = server.sendmail(parseaddr(sender_of(settings))[1], recipients, data)
        except smtplib.SMTPRecipientsRefused as error:
            refused = error.recipients
        except smtplib.SMTPDataError as error:
            refused = dict.fromkeys(recipients, (error.smtp_code, os.fsencode(error.smtp_error)))
    return {to: Refusal(_reply(code, text), code >= 500) for to, (code, text) in refused.items()}


def probe(settings: Mail) -> str:
    """Test the mail system without sending, and return its address or path. Raises Unreachable."""
    if not settings.host:
        return _sendmail(settings)
    with _session(settings):
        return f"{settings.host}:{settings.port}"


@contextlib.contextmanager
def _session(settings: Mail) -> Iterator[smtplib.SMTP]:
    host = settings.host or ""
    timeout_s = _timeout_s(settings)
    name = os.uname().nodename  # Left to itself, smtplib asks DNS for this, which may hang.
    try:
        with _deadline(_TIMEOUTS_PER_MAIL * timeout_s):
            implicit = settings.port == _TLS_PORT
            upgrade = settings.starttls
            if upgrade is None:  # A password never goes in the clear unless the settings say so.
                upgrade = bool(settings.user) or settings.port == _SUBMISSION_PORT
            tls = (
                ssl.create_default_context(cafile=settings.ca_file) if implicit or upgrade else None
            )
            server = (
                smtplib.SMTP_SSL(host, settings.port, name, timeout=timeout_s, context=tls)
                if implicit
                else smtplib.SMTP(host, settings.port, name, timeout_s)
            )
            with contextlib.closing(server):
                if upgrade and not implicit:
                    server.starttls(context=tls)
                if settings.user:
                    server.login(settings.user, _password(settings))
                server.ehlo_or_helo_if_needed()
                yield server
                with contextlib.suppress(OSError):  # The mail has gone, and must not go twice.
                    server.quit()
    except smtplib.SMTPResponseException as error:
        why = _reply(error.smtp_code, os.fsencode(error.smtp_error))
        raise Unreachable(f"{host}:{settings.port} says {why}") from error
    except (OSError, ValueError, OverflowError) as error:
        raise Unreachable(f"{host}:{settings.port}: {cause(error)}") from error


@contextlib.contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    def expire(*_: object) -> NoReturn:
        raise TimeoutError("timed out")

    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _password(settings: Mail) -> str:
    if settings.password or not settings.password_file:
        return settings.password or ""
    try:
        with open(os.path.expanduser(settings.password_file), encoding="utf-8-sig") as file:
            return file.readline(4096).rstrip("\r\n")
    except OSError as error:
        raise Unreachable(f"password_file {settings.password_file}: {cause(error)}") from error


def _sendmail(settings: Mail) -> str:
    folders = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/usr/lib"])
    if path := shutil.which(settings.sendmail or "sendmail", path=folders):
        return path
    raise Unreachable(f"there is no {settings.sendmail or 'sendmail'}, and no [mail] host is set")


def _by_sendmail(data: bytes, recipients: list[str], settings: Mail) -> dict[str, Refusal]:
    origin = ["-f", parseaddr(settings.sender)[1]] if settings.sender else []
    path = _sendmail(settings)
    command = [path, "-i", *origin, "--", *recipients]
    done = run_bounded(command, _timeout_s(settings), data=data.replace(b"\r\n", b"\n"))
    if done is None:
        raise Unreachable(f"{path} does not answer")
    why = f"{path} exited with {done.status}: {done.errors.strip()[-200:]}".rstrip(": ")
    if done.status and done.status not in _NO_SUCH_ADDRESS:
        raise Unreachable(why)
    return dict.fromkeys(recipients if done.status else [], Refusal(why, True))


def _timeout_s(settings: Mail) -> float:
    return min(max(settings.timeout_s, 0.1), 180)


def _reply(code: int, text: bytes) -> str:
    return f"{code} {' '.join(text.decode('utf-8', 'replace').split())[:200]}"
