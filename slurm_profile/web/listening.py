"""The portal's socket: a port for one user, or a file that only the site's proxy can open."""

import contextlib
import errno
import os
import socket
import stat

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.text.words import printable

LOOPBACK = "127.0.0.1"
USUAL_PORT = 8642


def on_port(host: str, port: int | None) -> socket.socket:
    """Listen on `port`, or else on the usual one or any that is free: login nodes are shared."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if port is None:
        with contextlib.suppress(OSError):
            return socket.create_server((host, USUAL_PORT), family=family)
    try:
        return socket.create_server((host, port or 0), family=family)
    except (OSError, OverflowError, TypeError) as error:
        is_taken = getattr(error, "errno", None) == errno.EADDRINUSE
        why = (
            "it is in use\nLeave out --port, and a free one is chosen."
            if is_taken
            else cause(error)
        )
        raise ProfjobError(
            f"cannot listen on port {port or 0} of {printable(host)}: {why}"
        ) from error


def on_file(path: str) -> socket.socket:
    """Listen on a file that only its owner and group may open. A stale one is replaced."""
    listener = socket.socket(socket.AF_UNIX)
    umask = os.umask(0o117)
    try:
        if os.path.lexists(path):
            _remove_stale(path)
        listener.bind(path)
    except OSError as error:
        raise ProfjobError(f"cannot listen on {printable(path)}: {cause(error)}") from error
    finally:
        os.umask(umask)
    listener.listen()
    return listener


def _remove_stale(path: str) -> None:
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise OSError("a file of that name is in the way")
    with socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(path) != errno.ECONNREFUSED:
            raise OSError("another server has it")
    os.unlink(path)
