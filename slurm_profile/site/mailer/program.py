"""The mailer's program: one process that turns notices into mails, and sends them.

Its arguments are the site's settings file and the spool's folder for mail.
"""

import contextlib
import logging
import os
import resource
import sys
import time

from slurm_profile.errors import ProfjobError
from slurm_profile.mail.addresses import split_addresses
from slurm_profile.mail.outbox import Outbox, addressed, packed, unpacked
from slurm_profile.mail.transport import sender_of
from slurm_profile.report.render import page  # noqa: F401 - loaded once here, and not in every child
from slurm_profile.report.render.mail import Email, as_message
from slurm_profile.settings.loading import Settings, load_site_settings
from slurm_profile.site import service
from slurm_profile.site.install.paths import closed_folder
from slurm_profile.site.mailer import mails
from slurm_profile.site.mailer.notices import Notice, read_notice, waiting_notices
from slurm_profile.system.privilege import ChildFailed, Identity, call_in_child
from slurm_profile.text.units import GIB, HOUR_S
from slurm_profile.text.words import listed, printable

# A mail is made in a child with these limits, because it reads a user's files on a store that may
# hang.
MAKING_S = 90
MAKING_BYTES = 4 * GIB
# After a child has hung, its user's mails are made without the store for this long. If children of
# two users have hung, everybody's are.
STORE_REST_S = 300
_POLL_S = 0.2
_LOOK_AGAIN_S = 1.0
_IDLE_S = 30

log = logging.getLogger("slurm_profile.mailer")


class Mailer:
    def __init__(self, settings_file: str, folder: str) -> None:
        self.stopping = False
        self._file = settings_file
        self._folder = folder
        self._settings = load_site_settings(settings_file)
        self._due_s: dict[str, float] = {}
        self._hung_s: dict[Identity | None, float] = {}
        places = (sys.executable, sys.prefix, os.path.dirname(__file__))
        self._as_users = os.geteuid() == 0 and not any(map(closed_folder, places))

    def stop(self) -> None:
        self.stopping = True

    def has_work(self) -> bool:
        return bool(self._notices()) or self._outbox().next_due() is not None

    def run(self) -> None:
        """Answer notices until there has been nothing to do for a while, or the spool is gone."""
        busy_s = time.monotonic()
        while time.monotonic() - busy_s < _IDLE_S and os.path.isdir(self._folder):
            for path, notice in self._due_notices():
                if self.stopping:
                    return
                self._answer(path, notice)
            if self.stopping:
                return
            due_time = self._outbox().next_due()
            if due_time is not None and due_time <= time.time():
                self._reload()
                self._outbox().flush()
            if self.has_work():
                busy_s = time.monotonic()
            time.sleep(_POLL_S)

    def _notices(self) -> list[str]:
        return waiting_notices(os.path.join(self._folder, "notices"))

    def _outbox(self) -> Outbox:
        folder = os.path.join(self._folder, "outbox")
        return Outbox(folder, self._settings.mail, lambda line: log.warning(printable(line)))

    def _due_notices(self) -> list[tuple[str, Notice]]:
        due = []
        for path in self._notices():
            with contextlib.suppress(FileNotFoundError):
                if self._due_s.get(path, 0) <= time.monotonic():
                    due.append((path, read_notice(path)))
        if due:
            self._reload()
        return sorted(due, key=lambda pair: pair[1].time)

    def _answer(self, path: str, notice: Notice) -> None:
        subject = printable(notice.subject)
        recipients, bad = split_addresses(notice.recipients)
        if (
            recipients
            and time.time() - notice.time < max(self._settings.mail.retry_hours, 1) * HOUR_S
        ):
            if not (made := self._make(notice, recipients)):
                self._due_s[path] = time.monotonic() + _LOOK_AGAIN_S
                return
            self._post(made)
        else:
            log.warning('giving up on "%s": %s', subject, "too old" if recipients else "no address")
        if bad:
            log.warning('"%s": leaving out %s', subject, printable(listed(bad)))
        self._due_s.pop(path, None)
        os.unlink(path)

    def _make(self, notice: Notice, recipients: list[str]) -> bytes:
        """Make a notice's mail, packed with its envelope. It is empty if it is too early to."""
        # The sender is the mailer, even where a child becomes the job's user.
        mail = self._settings.mail._replace(sender=sender_of(self._settings.mail))
        settings = self._settings._replace(mail=mail)
        self._hung_s = {
            u: s for u, s in self._hung_s.items() if time.monotonic() < s + STORE_REST_S
        }
        if notice.user in self._hung_s or len(self._hung_s) > 1:
            settings = settings._replace(site=settings.site._replace(store=None))

        def make() -> bytes:
            resource.setrlimit(resource.RLIMIT_DATA, (MAKING_BYTES, MAKING_BYTES))
            mail = mails.mail_for(notice, settings)
            return _packed(mail, recipients, settings) if mail else b""

        user = notice.user if self._as_users else None
        try:
            return call_in_child(make, user, MAKING_S)
        except ChildFailed as error:
            log.warning(
                '"%s" goes without its report: %s', printable(notice.subject), printable(str(error))
            )
            if error.hung:
                self._hung_s[notice.user] = time.monotonic()
            return _packed(mails.bare_mail(notice), recipients, settings)

    def _post(self, made: bytes) -> None:
        envelope, data = unpacked(made)
        outbox = self._outbox()
        try:
            # If other mails wait for the server, this one joins them and holds up no notice.
            if outbox.next_due() is not None:
                outbox.put(envelope, data)
                return
        except OSError:
            pass
        outbox.send(envelope, data)

    def _reload(self) -> None:
        with contextlib.suppress(ProfjobError):  # The file may be half edited.
            self._settings = load_site_settings(self._file)


def _packed(mail: Email, recipients: list[str], settings: Settings) -> bytes:
    return packed(*addressed(as_message(mail), recipients, settings.mail))


def main(settings_file: str, folder: str) -> None:
    mailer = Mailer(settings_file, folder)
    service.begin(os.path.join(folder, "mailer.log"), mailer.stop)
    os.nice(10)  # It shares its host with the controller.
    while True:
        mailer.run()
        if mailer.stopping or service.may_end(mailer.has_work):
            return
