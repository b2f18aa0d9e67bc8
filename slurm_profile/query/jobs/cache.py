"""The file of a job index. Each host has its own, so SQLite is never shared between hosts."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from slurm_profile.store import layout, packs
from slurm_profile.system.files import list_folder, remove

_T = TypeVar("_T")

# Wraps a long loop, to show progress. It gets the items and what is being done to them.
Progress = Callable[[Sequence[str], str], Iterable[str]]

# File systems round a folder's time, and hosts' clocks differ, so a fresh time proves nothing.
_SETTLED_NS = 5 * 10**9
# While another command writes to a cache for longer than this, we do without it.
_LOCK_WAIT_S = 0.5
# Of earlier releases.
_OLDER = ("catalog-3", "catalog-5", "catalog-6", "catalog-7", "catalog-8", "ledger-")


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


def settled(time_ns: int) -> int:
    """The time, or 0 if it is too fresh to prove that nothing has changed since."""
    return time_ns if time.time_ns() - time_ns > _SETTLED_NS else 0


def folder_times(root: str, parent: str) -> dict[str, int]:
    """When each folder or pack in `parent` last changed."""
    return {key: changed_ns(info) for key, info in folder_facts(root, parent).items()}


def folder_facts(root: str, parent: str) -> dict[str, os.stat_result]:
    """Of the shards and packs in `root`, or of the jobs' folders in one. Raises OSError."""
    path, found = os.path.join(root, parent), {}
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if packs.is_pack(parent):
            info = os.lstat(path)
            try:
                return {f"{parent}/{name}": info for name in packs.folders_in(path)}
            except OSError:  # Whoever reads it hears what is wrong.
                return {f"{parent}/all": info}
        with os.scandir(path) as entries:
            for entry in (e for e in entries if e.name.isascii() and e.name[0] != "."):
                if entry.is_dir() or (not parent and packs.is_pack(entry.name)):
                    with contextlib.suppress(FileNotFoundError):
                        found[os.path.join(parent, entry.name)] = entry.stat()
    return found


def changed_ns(info: os.stat_result) -> int:
    return min(max(info.st_mtime_ns, 1), 1 << 62)  # Its owner can set any.
