"""Decide on each held call of a trial.

Landlock alone keeps the content of the user's files safe. This adds what it can't do: it covers
modes, times, the older files in /dev/shm and the working folder below a --writable one. It copies
a linked input that is written to, and says which path was refused.
"""

import contextlib
import errno
import os
import signal

from slurm_profile.errors import cause
from slurm_profile.record.guard import calls, escapes, links
from slurm_profile.record.guard.bounds import Bounds, add_note
from slurm_profile.record.guard.calls import CHANGE, CREATE, ENTER, LINK, REMOVE, WRITE, Access
from slurm_profile.record.wrapper.command import say
from slurm_profile.system import landlock, seccomp
from slurm_profile.system.seccomp import HeldCall
from slurm_profile.text.words import printable

_MOST_MESSAGES = 20
# Python and Java try to write these, and work as well if they can't. So nobody is told.
_OPTIONAL = ("/__pycache__", "/hsperfdata_")
_REFUSED = -errno.EACCES


class Policy:
    """The decisions for the processes of one task."""

    def __init__(self, listener: int, bounds: Bounds, said: set[str]) -> None:
        """`said` has the subjects of the messages so far, which all tasks of a node share."""
        self._listener = listener
        self._bounds = bounds
        self._said = said
        self._abi = landlock.abi()
        self.delay_s = 0.0

    def close(self) -> None:
        add_note(self._bounds.delays, str(self.delay_s))
        os.close(self._listener)

    def result_of(self, call: HeldCall) -> int | None:
        """The result that the call returns, or None to let the kernel carry it out.

        Raises OSError for a call that will fail by itself.
        """
        name = calls.NAMES[call.number]
        if name == "socket":
            return self._socket(call)
        if name == "mount":
            self._tell(escapes.mount_refusal(call.thread))
            return None
        try:
            accesses = calls.accesses(call)
        except PermissionError:
            is_uncovered = self._abi < landlock.TRUNCATION_ABI and calls.truncates(call)
            return _REFUSED if is_uncovered else None
        return self._result_of_accesses(call, accesses)

    def _result_of_accesses(self, call: HeldCall, accesses: list[Access]) -> int | None:
        for access in accesses:
            if access.effect == ENTER:
                links.enter(access.path, self._bounds)
                return None
            if access.flags & os.O_TMPFILE == os.O_TMPFILE:
                return self._nameless_file(call, access)
            if access.effect == LINK:
                if not self._may_link(access):
                    return -errno.EXDEV  # As from Landlock. Most programs then make a copy.
            elif not self._permits(access, call):
                return _REFUSED
        if self._abi < landlock.MOVES_ABI and calls.NAMES[call.number].startswith("rename"):
            return _rename(call, *accesses)
        return None

    def _may_link(self, access: Access) -> bool:
        return self._bounds.allows(links.resolved(access.path, access.follows_link))

    def _permits(self, access: Access, call: HeldCall) -> bool:
        bounds, thread = self._bounds, call.thread
        path = links.resolved(access.path, access.follows_link)
        if bounds.owns(path) or _fails_anyway(access, path):
            return True
        if any(part in path for part in _OPTIONAL) and not bounds.allows(path):
            return False
        try:
            keeps_content = not access.flags & os.O_TRUNC
            links.make_own(access.path, access.follows_link, keeps_content, bounds)
        except FileExistsError:
            pass
        except OSError as error:
            self._tell(
                f"a write to {printable(path)} was refused, since the trial could not get a copy "
                f"of its own ({cause(error)}). Add --copy with its name to copy it before each "
                "trial, or --in-place to let trials change your own"
            )
            return False
        path = links.resolved(access.path, access.follows_link)
        moves_workdir = access.effect == REMOVE and bounds.holds_workdir(path)
        if bounds.allows(path) and not moves_workdir:
            return True
        if escapes.is_container_runtime(thread):
            self._tell(escapes.mount_refusal(thread))
        elif _is_users(path):
            self._tell(bounds.refusal(path, _maker(access, call)), path)
        return False

    def _socket(self, call: HeldCall) -> int | None:
        if escape := escapes.escape_of_process(call.thread, self._bounds):
            self._tell(escape)
            # Slurm's commands would take an error for a passing one, and try again for minutes.
            os.kill(call.thread, signal.SIGKILL)
            return _REFUSED
        return None

    def _nameless_file(self, call: HeldCall, access: Access) -> int | None:
        """Open a file without a name for the caller, wherever it asks for one.

        C's tmpfile() makes one in /tmp, whatever TMPDIR says, and that changes nobody's files.
        """
        if self._bounds.allows(links.resolved(access.path, True)):
            return None
        descriptor = os.open(access.path, access.flags | os.O_EXCL, 0o600)
        try:
            return seccomp.hand_over(self._listener, call, descriptor, access.flags & os.O_CLOEXEC)
        finally:
            os.close(descriptor)

    def _tell(self, message: str, subject: str | None = None) -> None:
        """Tell the user, but only once for each subject. By default that is the message itself."""
        subject = subject or message
        if subject not in self._said and len(self._said) < _MOST_MESSAGES:
            self._said.add(subject)
            add_note(self._bounds.refusals, message)
            say(f"profjob: {message}")


def _fails_anyway(access: Access, path: str) -> bool:
    """Whether the kernel would refuse the access anyway.

    Its own error then means more to the program, as it does to `mkdir -p` and `rm -f`.
    """
    if access.effect == CREATE:
        return os.path.lexists(path)
    if access.effect in (REMOVE, CHANGE):
        return not os.path.lexists(path)
    if access.effect == WRITE and not access.flags & os.O_CREAT:
        return not os.path.lexists(path)
    return False


def _maker(access: Access, call: HeldCall) -> str | None:
    """The command that would create the refused path, for the message of `Bounds.refusal`."""
    if access.effect in (WRITE, CHANGE):
        return "touch"
    return "mkdir" if calls.NAMES[call.number].startswith("mkdir") else None


def _is_users(path: str) -> bool:
    """Whether the write would have worked outside a trial."""
    if path.startswith("/sys/"):
        return False
    with contextlib.suppress(OSError):
        if os.lstat(path).st_uid == os.geteuid():
            return True
    return os.access(path, os.W_OK) or os.access(os.path.dirname(path), os.W_OK)


def _rename(call: HeldCall, source: Access, target: Access) -> int | None:
    """Carry out an allowed move ourselves. Landlock's first version forbids all between folders."""
    if calls.NAMES[call.number] == "renameat2" and call.arguments[4]:
        # `mv` passes flags, and copies the file if the call is refused.
        return None
    try:
        os.rename(source.path, target.path)
    except OSError as error:
        return -(error.errno or errno.EIO)
    return 0
