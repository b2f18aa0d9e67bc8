"""Give up root for good, in a child that is to touch a user's files."""

import os
import pwd
import select
import signal
import time
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from slurm_profile.errors import cause

NOBODY = 65534
_DONE = b"+"
_FAILED = b"-"


class Identity(NamedTuple):
    """A user's ids and name, which a process needs in order to become that user."""

    uid: int
    gid: int
    name: str


class ChildFailed(Exception):
    def __init__(self, message: str, hung: bool = False) -> None:
        super().__init__(message)
        self.hung = hung


def call_in_child(work: Callable[[], bytes], user: Identity | None, timeout_s: float) -> bytes:
    """What `work` returns, in a child that has become `user`. Raises ChildFailed."""
    receive, send = os.pipe()
    pid = os.fork()
    if pid == 0:
        _work(work, user or Identity(os.getuid(), os.getgid(), ""), send)
    os.close(send)
    chunks = []
    deadline = time.monotonic() + timeout_s
    try:
        while select.select([receive], [], [], max(deadline - time.monotonic(), 0))[0]:
            if not (chunk := os.read(receive, 1 << 16)):
                break
            chunks.append(chunk)
        else:
            raise ChildFailed("it does not answer", hung=True)
    finally:
        os.close(receive)
        _end(pid)
    answer = b"".join(chunks)
    if not answer.endswith(_DONE):
        failed = answer.endswith(_FAILED)
        raise ChildFailed(answer[:-1].decode("utf-8", "replace") if failed else "it was killed")
    return answer[:-1]


def _work(work: Callable[[], bytes], user: Identity, send: int) -> NoReturn:
    try:
        try:
            become(user, send)
            answer = work() + _DONE
        except Exception as error:  # noqa: BLE001 - the parent tells of it
            answer = cause(error).encode("utf-8", "backslashreplace") + _FAILED
        with open(send, "wb") as pipe:
            pipe.write(answer)
    finally:
        os._exit(0)


def _end(pid: int) -> None:
    """Kill and reap a child. One that is stuck in a dead file system is left behind."""
    os.kill(pid, signal.SIGKILL)
    for pause_s in (0.001, 0.004, 0.02, 0.1, 0.4, 1.5):
        time.sleep(pause_s)
        if os.waitpid(pid, os.WNOHANG)[0]:
            return


def become(user: Identity, keep: int | None = None) -> None:
    """Become `user`, and close every descriptor but the standard ones and `keep`.

    Raises OSError.
    """
    os.closerange(3, keep or 3)
    os.closerange((keep or 2) + 1, os.sysconf("SC_OPEN_MAX"))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    if user.uid != os.getuid():
        os.initgroups(user.name, user.gid)
        os.setgid(user.gid)
        os.setuid(user.uid)


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def own_name() -> str:
    return user_name(os.geteuid())
