"""The files in which rows are kept between questions: `rows/` in the reader's own store.

They are only a cache. One that is missing, damaged or made with other settings is made again.
"""

import contextlib
import os
import time
import zlib

from slurm_profile.query.tables.columns import STORED
from slurm_profile.query.tables.database import Tables
from slurm_profile.store import checksum
from slurm_profile.system.files import list_folder, remove, replacing
from slurm_profile.version import __version__

_SUFFIX = ".parquet"


def cache_folder(store: str) -> str:
    return os.path.join(store, "rows")


def cache_path(store: str, name: str, *conditions: object) -> str:
    """The file for `name`. Its path changes with the `conditions` that its rows depend on."""
    time_zone = time.tzname, time.timezone
    stamp = zlib.crc32(repr((__version__, STORED, time_zone, conditions)).encode(errors="replace"))
    return os.path.join(cache_folder(store), f"{name}.{stamp:08x}{_SUFFIX}")


def is_sound(path: str) -> bool:
    try:
        return checksum.checksum_of(path, check=True) is not None
    except (OSError, checksum.Damaged):
        return False


def save(tables: Tables, sql: str, path: str) -> None:
    """Keep a query's rows, in the place of those that had this name before. Raises OSError."""
    folder, file = os.path.split(path)
    os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
    os.makedirs(folder, 0o700, exist_ok=True)
    # This also clears up after a writer that was killed.
    name = file.partition(".")[0]
    older = [each for each in list_folder(folder) if each.startswith(f"{name}.")]
    with replacing(path) as staged:
        tables.write(sql, staged.name)
    remove(*(os.path.join(folder, each) for each in older if each != file))


def save_if_possible(tables: Tables, sql: str, path: str) -> None:
    """A store that is full or read-only only makes the next question slower."""
    with contextlib.suppress(OSError):
        save(tables, sql, path)
