"""The changes that make a host's files what they should be. Each can be shown before it is made."""

import contextlib
import os
import stat
from collections.abc import Callable
from typing import NamedTuple

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.system.files import replacing


class Change(NamedTuple):
    action: str
    path: str
    make: Callable[[], None]


def file_with(path: str, data: bytes, mode: int) -> list[Change]:
    """The change that gives a file this content and mode, unless it has them already.

    The file is replaced in one step, since Slurm may run a hook at any moment.
    """
    target = os.path.realpath(path)
    with contextlib.suppress(OSError), open(target, "rb") as file:
        if file.read() == data and stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode:
            return []

    def write() -> None:
        _make_parents(target)
        with replacing(target, mode) as file:
            file.write(data)

    return [Change("update" if os.path.exists(path) else "write", path, write)]


def folder_with(path: str, mode: int, uid: int = -1, gid: int = -1) -> list[Change]:
    with contextlib.suppress(OSError):
        info = os.stat(path)
        owned = uid in (-1, info.st_uid) and gid in (-1, info.st_gid)
        if owned and stat.S_IMODE(info.st_mode) == mode:
            return []

    def make() -> None:
        _make_parents(path)
        with contextlib.suppress(FileExistsError):
            os.mkdir(path, 0o700)
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            os.fchown(descriptor, uid, gid)
            os.fchmod(descriptor, mode)
        finally:
            os.close(descriptor)

    return [Change("set the access to" if os.path.exists(path) else "make", path, make)]


def removal(path: str) -> list[Change]:
    return [Change("remove", path, lambda: os.unlink(path))] if os.path.lexists(path) else []


def apply(change: Change) -> None:
    try:
        change.make()
    except OSError as error:
        hint = "Run it as root, or give --prefix." if os.geteuid() else ""
        if isinstance(error, PermissionError) and not hint:
            hint = "Where the file server does not trust root, prepare the folder there."
        raise ProfjobError(
            f"cannot {change.action} {change.path}: {cause(error)}\n{hint}".strip()
        ) from error


def _make_parents(path: str) -> None:
    """Make the folders above `path` so that every user can enter them, whatever the umask."""
    before = os.umask(0o022)
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    finally:
        os.umask(before)
