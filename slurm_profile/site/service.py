"""What the agent and the mailer share: a hook starts each, under a lock, and it ends when idle."""

import fcntl
import logging
import logging.handlers
import os
import signal
from collections.abc import Callable

# The hook's shell has opened and locked this descriptor.
_LOCK = 9
# The agent's exit status if it was told to stop while it had jobs. Its hook then starts another.
STOPPED_EARLY = 75
_LOG_BYTES = 1 << 20


def begin(log_file: str | None, on_stop: Callable[[], None]) -> None:
    """Set up a daemon's signals and log. Without a `log_file` it logs to systemd's journal."""
    os.set_inheritable(_LOCK, False)
    # Slurm's daemons block and ignore signals, and a hook inherits that.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # Death by a second signal would look like a crash.
        on_stop()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    handler: logging.Handler = logging.StreamHandler()
    if log_file:
        handler = logging.handlers.RotatingFileHandler(
            log_file, maxBytes=_LOG_BYTES, backupCount=1, delay=True, errors="backslashreplace"
        )
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.raiseExceptions = False  # A full disk loses the line, and nothing more.
    logger = logging.getLogger("slurm_profile")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)


def keep_lock(path: str, make_folder: Callable[[], None]) -> bool:
    """Whether the lock is still ours. If its file has been removed, try to lock a new one."""
    if os.fstat(_LOCK).st_nlink:
        return True
    make_folder()
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.dup2(descriptor, _LOCK, inheritable=False)
    except BlockingIOError:
        return False
    finally:
        os.close(descriptor)
    return True


def may_end(has_work: Callable[[], bool]) -> bool:
    """Release the lock, and return whether the daemon may end.

    A hook that has just left work and found the lock taken counts on this daemon. So it looks for
    work once more, and takes the lock again if there is any.
    """
    fcntl.flock(_LOCK, fcntl.LOCK_UN)
    if not (has_work() and os.fstat(_LOCK).st_nlink):
        return True
    try:
        fcntl.flock(_LOCK, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:  # Its successor has it.
        return True
    return False
