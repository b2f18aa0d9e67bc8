"""List, replace and remove files."""

import contextlib
import io
import os
from collections.abc import Iterator

PARTIAL = ".partial"


def list_folder(path: str) -> list[str]:
    """Empty if the folder is gone or forbidden."""
    try:
        return os.listdir(path)
    except OSError:
        return []


@contextlib.contextmanager
def replacing(
    path: str, mode: int | None = None, staging: str = "", durable: bool = False
) -> Iterator[io.BufferedWriter]:
    """A new file that takes the place of `path` once it is whole, so no reader sees a part.

    Until then it lies beside `path`, or has a name that begins with `staging`. Raises OSError.
    One that is `durable` is on the disk first.
    """
    staged = f"{staging or f'{path}.'}{os.urandom(8).hex()}{PARTIAL}"
    try:
        with open(staged, "xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(staged, path)
    except BaseException:
        remove(staged)
        raise


def sync_folder(path: str) -> None:
    """Put its names on the disk, where its file system takes such a request."""
    descriptor = os.open(path, os.O_RDONLY)
    with contextlib.suppress(OSError):
        os.fsync(descriptor)
    os.close(descriptor)


@contextlib.contextmanager
def locked(path: str, wait: bool = True) -> Iterator[None]:
    """POSIX's lock, which holds between hosts on more file systems than `flock` does.

    It goes with its process. Raises BlockingIOError if another has it, and it is not to `wait`.
    """
    import fcntl

    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o660)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB * (not wait))
        yield
    finally:
        os.close(descriptor)


def remove(*paths: str) -> None:
    """Those that are there, and can be removed."""
    for path in paths:
        with contextlib.suppress(OSError):
            os.unlink(path)
