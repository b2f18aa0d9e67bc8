"""Pack the recordings that are old, and remove those that have outlived the retention period."""

import contextlib
import functools
import json
import math
import os
import pwd
import shutil
import stat
import time
from collections.abc import Callable
from typing import NamedTuple

from slurm_profile.site.packing import JobFolder, pack_jobs, remove_folder
from slurm_profile.store import layout, packs
from slurm_profile.store.user_folders import UMASK, UserFolder, all_user_folders
from slurm_profile.system.files import PARTIAL, list_folder, locked
from slurm_profile.system.privilege import NOBODY, ChildFailed, Identity, call_in_child, user_name
from slurm_profile.text.units import DAY_S

_PER_USER_S = 3600


class Limits(NamedTuple):
    """Jobs from before these times are packed, and removed.

    What has changed since the site was `archived` is not removed, since its figures would be lost.
    """

    pack_time: float
    remove_time: float = -math.inf
    archived_time: float = math.inf


class Pruned(NamedTuple):
    """Counts of jobs: removed, kept, and among those, newly packed and waiting for the archive."""

    jobs: int = 0
    size_bytes: int = 0
    kept: int = 0
    packed: int = 0
    unarchived: int = 0


def prune(root: str, limits: Limits, dry_run: bool, warn: Callable[[str], None]) -> Pruned:
    """Each folder is pruned as its owner, so that a link in it can harm only that user."""
    found = []
    for user_folder in all_user_folders(root):
        work = functools.partial(_prune_alone, user_folder, limits, dry_run)
        try:
            found.append(Pruned(*json.loads(call_in_child(work, _owner(user_folder), _PER_USER_S))))
        except ChildFailed as error:
            warn(f"could not prune {user_folder.path}: {error}")
    return _sum(found)


def _sum(parts: list[Pruned]) -> Pruned:
    return Pruned(*map(sum, zip(*parts, strict=True)))


def _owner(user_folder: UserFolder) -> Identity:
    uid, gid = user_folder.owner or 0, NOBODY
    with contextlib.suppress(KeyError):
        gid = pwd.getpwuid(uid).pw_gid
    return Identity(uid, gid, user_name(uid))


def _prune_alone(user_folder: UserFolder, limits: Limits, dry_run: bool) -> bytes:
    os.umask(UMASK)
    root, done = layout.recordings_root(user_folder.path), Pruned()
    if os.path.isdir(root) and not os.path.islink(root):
        lock = contextlib.nullcontext() if dry_run else locked(f"{root}/.prune", wait=False)
        with contextlib.suppress(BlockingIOError), lock:  # Another run is at it.
            done = _prune_folder(root, limits, dry_run)
    return json.dumps(done).encode()


def _prune_folder(root: str, limits: Limits, dry_run: bool) -> Pruned:
    found, old = [], list[JobFolder]()
    for shard in _real_entries(root):
        if packs.is_pack(shard.name):
            found.append(_prune_pack(shard, limits, dry_run))
        elif shard.name.endswith(PARTIAL) and not dry_run:
            os.unlink(shard.path)
        for entry in _real_entries(shard.path) if shard.is_dir() else ():
            if entry.name.endswith(PARTIAL):
                _clear_up(entry, dry_run)
            elif entry.is_dir():
                found.append(_prune_job(entry, limits, dry_run, old))
    packed = len(old) if dry_run else pack_jobs(root, old)
    for path in () if dry_run else {os.path.dirname(job.path) for job in old}:
        with contextlib.suppress(OSError):  # It still has jobs.
            os.rmdir(path)
    return _sum([*found, Pruned(packed=packed)])


def _prune_job(
    entry: os.DirEntry[str], limits: Limits, dry_run: bool, old: list[JobFolder]
) -> Pruned:
    """One that is to be packed is added to `old`."""
    files = {name: os.lstat(os.path.join(entry.path, name)) for name in list_folder(entry.path)}
    # Looking at a job may add a file, so its age is that of its recordings.
    times = [info.st_mtime for name, info in files.items() if name.endswith(layout.SUFFIX)]
    newest_time = max(times or [entry.stat().st_mtime])
    expired = newest_time < limits.remove_time
    if expired and entry.stat().st_ctime < limits.archived_time:
        if not dry_run:
            remove_folder(entry.path)
        return Pruned(1, sum(info.st_size for info in files.values()))
    plain = entry.name.isascii() and all(_can_be_packed(*file) for file in files.items())
    if times and newest_time < limits.pack_time and plain and not expired:
        old.append(JobFolder(entry.path, sorted(files), newest_time))
    return Pruned(kept=1, unarchived=expired)


def _can_be_packed(name: str, info: os.stat_result) -> bool:
    is_own = stat.S_ISREG(info.st_mode) and info.st_uid == os.geteuid()
    readable = info.st_mode & stat.S_IRUSR and info.st_size <= packs.MAX_FILE_BYTES
    return bool(is_own and readable and name.isascii())


def _prune_pack(entry: os.DirEntry[str], limits: Limits, dry_run: bool) -> Pruned:
    info, jobs = entry.stat(), 0
    with contextlib.suppress(OSError):
        jobs = len(packs.folders_in(entry.path))
    expired = info.st_mtime < limits.remove_time
    if not expired or info.st_ctime >= limits.archived_time:
        return Pruned(kept=jobs, unarchived=jobs * expired)
    if not dry_run:
        os.unlink(entry.path)
    return Pruned(jobs, info.st_size)


def _clear_up(entry: os.DirEntry[str], dry_run: bool) -> None:
    """After a killed run of ours, which leaves a folder, or a killed recorder."""
    if entry.is_dir() and not dry_run:
        shutil.rmtree(entry.path)
    elif not dry_run:
        with contextlib.suppress(FileNotFoundError):
            if entry.stat().st_mtime < time.time() - DAY_S:
                os.unlink(entry.path)


def _real_entries(folder: str) -> list[os.DirEntry[str]]:
    return [e for e in os.scandir(folder) if not e.is_symlink()] if list_folder(folder) else []
