"""Remove the recordings that have outlived the site's retention period."""

import contextlib
import functools
import json
import os
import pwd
import shutil
from collections.abc import Callable
from typing import NamedTuple

from slurm_profile.store import layout
from slurm_profile.store.user_folders import UserFolder, all_user_folders
from slurm_profile.system.files import PARTIAL, list_folder
from slurm_profile.system.privilege import NOBODY, ChildFailed, Identity, call_in_child, user_name

_PER_USER_S = 3600


class Pruned(NamedTuple):
    jobs: int = 0
    size_bytes: int = 0
    kept: int = 0


def prune(root: str, before_time: float, dry_run: bool, warn: Callable[[str], None]) -> Pruned:
    """Each folder is pruned as its owner, so that a link in it can harm only that user."""
    found = [Pruned()]
    for user_folder in all_user_folders(root):
        work = functools.partial(_prune_folder, user_folder, before_time, dry_run)
        try:
            found.append(Pruned(*json.loads(call_in_child(work, _owner(user_folder), _PER_USER_S))))
        except ChildFailed as error:
            warn(f"could not prune {user_folder.path}: {error}")
    return Pruned(*map(sum, zip(*found, strict=True)))


def _owner(user_folder: UserFolder) -> Identity:
    uid, gid = user_folder.owner or 0, NOBODY
    with contextlib.suppress(KeyError):
        gid = pwd.getpwuid(uid).pw_gid
    return Identity(uid, gid, user_name(uid))


def _prune_folder(user_folder: UserFolder, before_time: float, dry_run: bool) -> bytes:
    jobs = size_bytes = kept = 0
    root = layout.recordings_root(user_folder.path)
    for shard in _real_entries(root) if not os.path.islink(root) else ():
        for entry in _real_entries(shard.path) if shard.is_dir() else ():
            files = _real_entries(entry.path) if entry.is_dir() else []
            # Looking at a job may add a file, so its age is that of its recordings.
            times = [f.stat().st_mtime for f in files if f.name.endswith(layout.SUFFIX)]
            if max(times or [entry.stat().st_mtime]) >= before_time:
                kept += entry.is_dir()
            elif entry.is_dir():
                jobs, size_bytes = jobs + 1, size_bytes + sum(f.stat().st_size for f in files)
                if not dry_run:
                    shutil.rmtree(entry.path)
            elif entry.name.endswith(PARTIAL) and not dry_run:
                os.unlink(entry.path)
    return json.dumps(Pruned(jobs, size_bytes, kept)).encode()


def _real_entries(folder: str) -> list[os.DirEntry[str]]:
    return [e for e in os.scandir(folder) if not e.is_symlink()] if list_folder(folder) else []
