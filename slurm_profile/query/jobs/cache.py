"""The file of a job index. Each host has its own, so SQLite is never shared between hosts."""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from slurm_profile.store import layout
from slurm_profile.system.files import list_folder, remove

_T = TypeVar("_T")

# Wraps a long loop, to show progress. It gets the items and what is being done to them.
Progress = Callable[[Sequence[str], str], Iterable[str]]

# If another command writes to an index for longer than this, one is made in memory instead.
_LOCK_WAIT_S = 0.5
# How the names of earlier releases' indexes begin. They are removed.
_OLDER = ("catalog-3", "catalog-5", "catalog-6", "catalog-7", "catalog-8", "catalog-9", "ledger-")


def no_progress(items: Sequence[str], _: str) -> Iterable[str]:
    return items


def with_cache(home: str | None, name: str, work: Callable[[sqlite3.Connection], _T]) -> _T:
    """Do `work` on this host's cache of that name, in the folder `home` if it can be kept there."""

    def attempt(path: str) -> _T:
        with contextlib.closing(sqlite3.connect(path, timeout=_LOCK_WAIT_S)) as database:
            database.execute("PRAGMA synchronous = OFF")
            with database:
                return work(database)

    if home:
        path = os.path.join(home, f"{name}.{layout.safe_name(os.uname().nodename)}")
        if not os.path.exists(path):
            with contextlib.suppress(OSError):
                os.makedirs(home, 0o700, exist_ok=True)
            host = os.path.splitext(path)[1]
            old = [n for n in list_folder(home) if n.startswith(_OLDER) and n.endswith(host)]
            remove(*(os.path.join(home, name) for name in old))
        try:
            return attempt(path)
        except sqlite3.OperationalError:  # Read-only, full or locked.
            pass
        except sqlite3.DatabaseError:  # Damaged.
            with contextlib.suppress(sqlite3.Error, OSError):
                os.unlink(path)
                return attempt(path)
    return attempt(":memory:")
