"""Send a notice and log it, or in a dry run, only tell of it."""

import os
from collections.abc import Callable

from slurm_profile.errors import ProfjobError
from slurm_profile.mail.addresses import checked_addresses
from slurm_profile.mail.outbox import Outbox, addressed
from slurm_profile.report.render.mail import Email, as_message
from slurm_profile.settings.loading import Mail
from slurm_profile.site.notify.log import Entry, NoticeLog


class Post:
    """`done` has an entry for each thing that was done, or would be."""

    def __init__(self, folder: str, mail: Mail, dry_run: bool, warn: Callable[[str], None]) -> None:
        self.log, self.dry_run, self.warn = NoticeLog(folder), dry_run, warn
        self.done: list[Entry] = []
        self._mail, self._is_down = mail, False
        self._outbox = Outbox(os.path.join(folder, f"outbox-{os.geteuid()}"), mail, warn)
        if not dry_run:
            self._outbox.flush()

    def send(self, user: str, mail: Email, entry: Entry) -> None:
        """One that can't go now is kept for later runs, and is logged as not `delivered`."""
        entry = {**entry, "user": user, "subject": mail.subject}
        try:
            recipients = checked_addresses(user)
        except ProfjobError:
            self.warn(f"no mail can go to the user {user}")
            return
        if not self.dry_run:
            message = addressed(as_message(mail), recipients, self._mail)
            if self._is_down:  # Each mail would wait for it again.
                self._outbox.put(*message)
                entry["delivered"] = False
            else:
                refused = self._outbox.send(*message)
                self._is_down = any(not refusal.for_good for refusal in refused.values())
                entry["delivered"] = not refused
        self.note(entry)

    def note(self, entry: Entry) -> None:
        self.done.append(entry)
        if not self.dry_run:
            self.log.add(entry)
