"""The spool: a folder on the node's own disk, where SQLite's locks can be trusted."""

import contextlib
import os
import sqlite3
import stat
import time
import zlib

from slurm_profile.model.recording import Header, Status
from slurm_profile.slurm import states
from slurm_profile.store import layout
from slurm_profile.store.format import FORMAT_VERSION
from slurm_profile.store.reader import one_row
from slurm_profile.system.mounts import mount_of, read_mounts
from slurm_profile.text.units import DAY_S

# Bounds the time that one command spends on other jobs' leftovers.
RECOVERY_BUDGET_S = 1.0
_USUAL_FOLDERS = ("/tmp", "/var/tmp")


def spool_path(spool: str | None, store: str, header: Header) -> str | None:
    """Where to write a new recording, or None if there is no safe place."""
    folder = _folder(spool)
    with contextlib.suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
    if not is_private(folder):
        return None
    return os.path.join(folder, f"{_prefix(store)}{header.pid}-{layout.file_name(header)}")


def recover(spool: str | None, store: str) -> None:
    """Publish what dead recorders on this host left behind for `store`."""
    folders = filter(is_private, map(_folder, [spool] if spool else _USUAL_FOLDERS))
    deadline = time.monotonic() + RECOVERY_BUDGET_S
    for path in (path for folder in folders for path in layout.recordings_in(folder)):
        if time.monotonic() > deadline:
            return
        # A store that can't be written is reported by whoever next records to it.
        with contextlib.suppress(OSError):
            name = os.path.basename(path)
            # A process loses its lock on a file if it so much as opens and closes it.
            if name.startswith(f"{_prefix(store)}{os.getpid()}-"):
                continue
            if name.startswith(_prefix(store)):
                _publish_leftover(path, store)


def _publish_leftover(path: str, store: str) -> None:
    # A young file may be one that its recorder has made but not yet locked.
    if (info := os.stat(path)).st_size == 0 and time.time() - info.st_mtime < 60:
        return
    try:
        with open(path, "rb") as file:
            os.lockf(file.fileno(), os.F_TEST, 0)  # Raises OSError for a live one, and is cheap.
        with (
            open(path, "rb") as file,
            contextlib.closing(sqlite3.connect(path, timeout=0)) as database,
        ):
            database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF; BEGIN EXCLUSIVE"
            )
            if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
                # Leave it for the newer release that wrote it.
                return
            header = one_row(database, Header)
            if one_row(database, Status).state == states.RUNNING:
                database.execute("UPDATE status SET state = ?", [states.CUT_SHORT])
            database.commit()
            layout.remove_staged(target := layout.recording_path(store, header))
            layout.put(store, target, file.read())
            layout.remove_database(path)
    except (sqlite3.Error, ValueError, TypeError) as error:
        if is_beyond_repair(error) and time.time() - os.stat(path).st_mtime > DAY_S:
            layout.remove_database(path)


def is_beyond_repair(error: Exception) -> bool:
    """Whether a recording is damaged or has no first sample, and not just locked or out of room."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
    return code in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _folder(spool: str | None) -> str:
    # Not TMPDIR: sites often point that at a shared file system, or wipe it with the job.
    lasting = (f for f in _USUAL_FOLDERS if not ends_with_job(f) and os.access(f, os.W_OK))
    return os.path.join(spool or next(lasting, _USUAL_FOLDERS[0]), f"profjob-{os.geteuid()}")


def ends_with_job(path: str) -> bool:
    """Whether the path is on a mount that Slurm removes with the job, such as a private /tmp."""
    job_id = os.environ.get("SLURM_JOB_ID")
    mount = mount_of(path, read_mounts()) if job_id else None
    return mount is not None and not {job_id, f".{job_id}"}.isdisjoint(mount.root.split("/"))


def _prefix(store: str) -> str:
    return f"{zlib.crc32(os.fsencode(store)):08x}-"


def is_private(folder: str) -> bool:
    """Whether this is a real folder that only we can write to. Anyone can make a name in /tmp."""
    try:
        info = os.lstat(folder)
    except OSError:
        return False
    return stat.S_ISDIR(info.st_mode) and info.st_uid == os.geteuid() and not info.st_mode & 0o022
