"""A database as the bytes of its file. Before SQLite 3.36, the calls for that are optional."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator


def to_bytes(database: sqlite3.Connection) -> bytes:
    if hasattr(database, "serialize"):
        return database.serialize()
    with _temporary_file() as path:
        with contextlib.closing(sqlite3.connect(path)) as copy:
            copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            database.backup(copy)
        with open(path, "rb") as file:
            return file.read()


def from_bytes(data: bytes) -> sqlite3.Connection:
    database = sqlite3.connect(":memory:")
    if hasattr(database, "deserialize"):
        database.deserialize(data)
        return database
    with _temporary_file() as path:
        with open(path, "wb") as file:
            file.write(data)
        with contextlib.closing(sqlite3.connect(path)) as copy:
            copy.backup(database)
    return database


@contextlib.contextmanager
def _temporary_file() -> Iterator[str]:
    """A temporary path, in /dev/shm if possible, since the disk may be full."""
    import tempfile

    folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="profjob-", dir=folder) as name:
        yield os.path.join(name, "copy.sqlite")
