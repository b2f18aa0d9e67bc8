"""List, replace and remove files, and name those that a process has open."""

import contextlib
import io
import os
from collections.abc import Iterator
from typing import NamedTuple

PARTIAL = ".partial"
# File systems round a file's times, so a second change this soon may leave them as they were.
SETTLED_NS = 5 * 10**9
_MOST_DESCRIPTORS = 128


class Streams(NamedTuple):
    """The files that a process's standard output and errors go to. None for a pipe or a device."""

    output: str | None = None
    errors: str | None = None

    def or_else(self, other: "Streams") -> "Streams":
        return Streams(self.output or other.output, self.errors or other.errors)


def streams_of(pid: int) -> Streams:
    return Streams(_file_of(pid, 1), _file_of(pid, 2))


def opened_as(pid: int, descriptor: int) -> str:
    """What /proc calls a process's descriptor, or nothing. The file itself is not touched."""
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    return ""


def open_files(pid: int) -> dict[int, str]:
    """The first of the files that a process has open, beside its standard streams."""
    numbers = map(int, list_folder(f"/proc/{pid}/fd")[:_MOST_DESCRIPTORS])
    return {number: opened_as(pid, number) for number in numbers if number > 2}


def socket_protocol(pid: int, descriptor: int) -> bytes | None:
    """The protocol of a process's socket, such as `TCP`. Empty if unknown, and None once closed."""
    try:
        return os.getxattr(f"/proc/{pid}/fd/{descriptor}", "system.sockprotoname")
    except FileNotFoundError:
        return None
    except OSError:
        return b""


def _file_of(pid: int, descriptor: int) -> str | None:
    name = opened_as(pid, descriptor)
    is_file = name.startswith("/") and not name.startswith(("/dev/", "/proc/", "/memfd:"))
    return name if is_file and not name.endswith(" (deleted)") else None


def list_folder(path: str) -> list[str]:
    """The names in a folder, or none if it is gone or forbidden."""
    try:
        return os.listdir(path)
    except OSError:
        return []


@contextlib.contextmanager
def replacing(
    path: str, mode: int | None = None, staging: str = "", durable: bool = False
) -> Iterator[io.BufferedWriter]:
    """Open a new file that takes the place of `path` once it is whole, so no reader sees a part.

    Until then it lies beside `path`, or has a name that begins with `staging`. If `durable`, it is
    synced to the disk before it is renamed. Raises OSError.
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
    """Sync a folder's entries to the disk, if its file system takes such a request."""
    descriptor = os.open(path, os.O_RDONLY)
    with contextlib.suppress(OSError):
        os.fsync(descriptor)
    os.close(descriptor)


@contextlib.contextmanager
def locked(path: str, wait: bool = True) -> Iterator[None]:
    """Hold a POSIX lock, which works between hosts on more file systems than `flock` does.

    The lock ends with its process. If `wait` is false and another holds it, raises BlockingIOError.
    """
    import fcntl

    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o660)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def remove(*paths: str) -> None:
    """Remove files, passing over any that are missing or can't be removed."""
    for path in paths:
        with contextlib.suppress(OSError):
            os.unlink(path)
