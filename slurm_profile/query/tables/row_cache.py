"""The files in which rows are kept between questions: `rows/` in the reader's own store.

They are only a cache. One that is missing, damaged or made with other settings is made again.
"""

import contextlib
import os
import shutil
import time
import zlib
from collections.abc import Callable

from slurm_profile.query.tables.columns import STORED
from slurm_profile.query.tables.database import Tables
from slurm_profile.store import checksum
from slurm_profile.system.files import list_folder, remove, replacing
from slurm_profile.text.units import DAY_S
from slurm_profile.version import __version__

# A file that was made with other settings, or by another release, may still be in use this long.
_KEPT_S = 7 * DAY_S


def cache_path(store: str, name: str, *conditions: object) -> str:
    """The file for `name`. Its path changes with the `conditions` that its rows depend on."""
    time_zone = time.tzname, time.timezone
    stamp = zlib.crc32(repr((__version__, STORED, time_zone, conditions)).encode(errors="replace"))
    return os.path.join(_folder(store), f"{name}.{stamp:08x}.parquet")


def opened(tables: Tables, path: str) -> str | None:
    """The path under which `tables` can read a cache's file. None if it is missing or damaged.

    That is a copy, where there is room for one, since the file may be replaced or removed.
    """
    copy = os.path.join(tables.scratch.path, os.path.basename(path))
    try:
        shutil.copyfile(path, copy)
    except OSError:
        remove(copy)
        copy = path
    try:
        return copy if checksum.checksum_of(copy, check=True) else None
    except (OSError, checksum.Damaged):
        return None


def save(tables: Tables, sql: str, path: str) -> None:
    """Keep a query's rows. A store that can't take them only makes the next question slower."""
    with contextlib.suppress(OSError):
        folder = os.path.dirname(path)
        os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
        os.makedirs(folder, 0o700, exist_ok=True)
        with replacing(path) as staged:
            tables.write(sql, staged.name)


def clear_up(
    store: str, prefix: str, in_use: list[str], is_orphan: Callable[[str], bool] = lambda _: False
) -> None:
    """Of the files whose names begin so and that are not `in_use`, remove the old and orphaned."""
    folder = _folder(store)
    for name in set(list_folder(folder)) - set(map(os.path.basename, in_use)):
        path = os.path.join(folder, name)
        with contextlib.suppress(OSError):
            if name.startswith(prefix) and (is_orphan(name) or _is_old(path)):
                os.unlink(path)


def _is_old(path: str) -> bool:
    return os.path.getmtime(path) < time.time() - _KEPT_S


def _folder(store: str) -> str:
    return os.path.join(store, "rows")
