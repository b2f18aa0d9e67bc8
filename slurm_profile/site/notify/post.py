"""Send a notice and log it, or in a dry run, only tell of it."""

import os
from collections.abc import Callable

from slurm_profile.errors import ProfjobError
from slurm_profile.mail import transport
from slurm_profile.mail.addresses import checked_addresses
from slurm_profile.mail.outbox import Envelope, Outbox, addressed
from slurm_profile.mail.transport import Refusal
from slurm_profile.report.render.mail import Email, as_message
from slurm_profile.settings.loading import Mail
from slurm_profile.site.notify.log import Entry, NoticeLog


class Post:
    """Sends and logs notices. `done` has an entry for each that was sent, or would be."""

    def __init__(self, folder: str, mail: Mail, dry_run: bool, warn: Callable[[str], None]) -> None:
        self.log = NoticeLog(folder)
        self.dry_run = dry_run
        self.warn = warn
        self.done: list[Entry] = []
        self._mail = mail
        self._is_down = False
        self._outbox = Outbox(os.path.join(folder, f"outbox-{os.geteuid()}"), mail, warn)
        if not dry_run:
            self._outbox.flush()

    def send(self, user: str, mail: Email, entry: Entry, keep: bool = True) -> None:
        """Mail a user, and log it.

        A mail that can't go now is kept for a later run. If `keep` is false it is dropped instead,
        and is not logged.
        """
        entry = {**entry, "user": user, "subject": mail.subject}
        try:
            recipients = checked_addresses(user)
        except ProfjobError:
            self.warn(f"no mail can go to the user {user}")
            return
        if not self.dry_run:
            message = addressed(as_message(mail), recipients, self._mail)
            # Once the server has failed, it is not waited for again.
            refused = {} if self._is_down else self._hand_over(*message, keep)
            entry["delivered"] = not (self._is_down or refused)
            if self._is_down and keep:
                self._outbox.put(*message)
            self._is_down |= any(not refusal.for_good for refusal in refused.values())
            if self._is_down and not keep:
                self.done.append(entry)
                return
        self.note(entry)

    def _hand_over(self, envelope: Envelope, data: bytes, keep: bool) -> dict[str, Refusal]:
        if keep:
            return self._outbox.send(envelope, data)
        try:
            refused = transport.send(data, envelope.recipients, self._mail)
        except transport.Unreachable as error:
            refused = dict.fromkeys(envelope.recipients, Refusal(str(error), False))
        for to, refusal in refused.items():
            self.warn(f"could not warn {to}: {refusal.why}")
        return refused

    def note(self, entry: Entry) -> None:
        self.done.append(entry)
        if not self.dry_run:
            self.log.add(entry)
