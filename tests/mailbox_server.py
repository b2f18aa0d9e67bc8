"""A real SMTP server on loopback, and one that takes a connection and never says a word."""

import contextlib
import email
import email.policy
import socket

from aiosmtpd.controller import Controller

from support import wait_for


def free_port():
    with socket.socket() as each:
        each.bind(("127.0.0.1", 0))
        return each.getsockname()[1]


class MailServer:
    """`replies` has the answer to some recipients. Each mail gets SMTP's `recipients`."""

    def __init__(self, port=None, **options):
        self.port, self.mails, self.replies = port or free_port(), [], {}
        self._controller = Controller(
            self, "127.0.0.1", self.port, server_hostname="test", ready_timeout=30, **options
        )

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.replies:
            envelope.rcpt_tos.append(address)
        return self.replies.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        mail.recipients = envelope.rcpt_tos
        self.mails.append(mail)
        return "250 OK"

    def settings(self, *more):
        lines = ["[mail]", 'host = "127.0.0.1"', f"port = {self.port}", *more]
        return "\n".join([*lines, 'sender = "profjob@example.org"', ""])

    def about(self, words):
        return [mail for mail in self.mails if words in mail["Subject"]]

    def wait_for(self, words, count=1):
        return wait_for(lambda: len(found := self.about(words)) >= count and found, 120)


@contextlib.contextmanager
def silent_server():
    with socket.create_server(("127.0.0.1", 0), backlog=64) as listener:
        yield listener.getsockname()[1]


def text_of(mail):
    """On one line, so that a phrase is found wherever it was wrapped."""
    return " ".join(mail.get_body(["plain"]).get_content().split())


def parts_of(mail):
    return [part.get_content_type() for part in mail.walk() if not part.is_multipart()]
