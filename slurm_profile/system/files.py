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
def replacing(path: str, mode: int | None = None, staging: str = "") -> Iterator[io.BufferedWriter]:
    """A new file that takes the place of `path` once it is whole, so no reader sees a part.

    Until then it lies beside `path`, or has a name that begins with `staging`. Raises OSError.
    """
    staged = f"{staging or f'{path}.'}{os.urandom(8).hex()}{PARTIAL}"
    try:
        with open(staged, "xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            yield file
        os.replace(staged, path)
    except BaseException:
        remove(staged)
        raise


def remove(*paths: str) -> None:
    """Those that are there, and can be removed."""
    for path in paths:
        with contextlib.suppress(OSError):
            os.unlink(path)
