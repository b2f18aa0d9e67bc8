"""Pack the recordings that are old, and remove those past retention that the archive has.

Each user's folder is read and changed by a child that has become that user, so that a link in it
can harm nobody else. Users can't read the archive, so another child looks their jobs up in it.
"""

import contextlib
import dataclasses
import functools
import json
import math
import os
import pwd
import stat
import zipfile  # noqa: F401 - a child that has become a user may not be able to load it
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.model.arithmetic import grouped
from slurm_profile.site.archive import job_folders, retention
from slurm_profile.site.archive.packing import JobFolder, pack_jobs, remove_from_pack
from slurm_profile.site.archive.retention import Archived, Expired, real_entries
from slurm_profile.store import archive as archive_store
from slurm_profile.store import layout, packs
from slurm_profile.store.user_folders import UMASK, UserFolder, all_user_folders
from slurm_profile.system.files import PARTIAL, list_folder, locked
from slurm_profile.system.privilege import NOBODY, ChildFailed, Identity, call_in_child, user_name

_PER_CHILD_S = 3600
# Each question to the archive passes over all of its days, so it is about many jobs.
_JOBS_AT_A_TIME = 100_000


class Limits(NamedTuple):
    """Jobs from before `pack_time` are packed, and those from before `remove_time` removed."""

    pack_time: float
    remove_time: float = -math.inf


class Withheld(NamedTuple):
    """A job that stays past retention. Without a `why`, it only waits to be archived."""

    path: str
    why: str | None


@dataclasses.dataclass
class Pruned:
    """Counts of jobs: removed, kept, and among those, newly packed. `faults` stopped some work."""

    jobs: int = 0
    size_bytes: int = 0
    kept: int = 0
    packed: int = 0
    withheld: list[Withheld] = dataclasses.field(default_factory=list)
    faults: list[str] = dataclasses.field(default_factory=list)

    def add(self, other: "Pruned") -> None:
        self.jobs += other.jobs
        self.size_bytes += other.size_bytes
        self.kept += other.kept
        self.packed += other.packed
        self.withheld += [Withheld(*each) for each in other.withheld]
        self.faults += other.faults


def prune(root: str, limits: Limits, dry_run: bool, warn: Callable[[str], None]) -> Pruned:
    """Pack and remove every user's old jobs. `warn` hears of each fault, and work goes on."""
    done = Pruned()
    archive = archive_store.Archive(root)
    wanted: dict[str, list[str]] = {}
    for batch in _expired_batches(root, limits, done.faults):
        archived = _archived(archive, [job for jobs in batch.values() for job in jobs], done.faults)
        for user_folder, jobs in batch.items():
            split = grouped(jobs, functools.partial(_may_go, archived))
            going = split.get(True, [])
            staying = split.get(False, [])
            work = functools.partial(_prune_alone, user_folder, limits, dry_run, going, staying)
            try:
                done.add(Pruned(**_as_user(user_folder.owner, work)))
            except ChildFailed as error:
                done.faults.append(f"could not prune {user_folder.path}: {error}")
            if keys := [key for job in staying if not job.problem for key in job.stamps]:
                wanted[os.path.basename(user_folder.path)] = keys
    if wanted and not dry_run:
        with contextlib.suppress(ChildFailed):  # The next run asks again.
            _as_admin(archive, functools.partial(_ask_for, archive, wanted))
    done.faults = list(dict.fromkeys(done.faults))
    for fault in done.faults:
        warn(fault)
    return done


def _expired_batches(
    root: str, limits: Limits, faults: list[str]
) -> Iterator[dict[UserFolder, list[Expired]]]:
    batch: dict[UserFolder, list[Expired]] = {}
    for user_folder in all_user_folders(root):
        batch[user_folder] = []
        if limits.remove_time > -math.inf:
            work = functools.partial(_find_expired, user_folder, limits.remove_time)
            try:
                batch[user_folder] = [Expired(*job) for job in _as_user(user_folder.owner, work)]
            except ChildFailed as error:
                faults.append(f"could not prune {user_folder.path}: {error}")
        if sum(map(len, batch.values())) >= _JOBS_AT_A_TIME:
            yield batch
            batch = {}
    yield batch


def _archived(archive: archive_store.Archive, jobs: list[Expired], faults: list[str]) -> set[str]:
    """The digests of these jobs' recordings that the archive has."""

    def look_up() -> Archived:
        if os.path.lexists(archive.path()) and not archive.is_readable:
            raise ProfjobError(f"{archive.path()} is closed, or was not made by an admin")
        return retention.look_up(archive, jobs)

    if not jobs:
        return set()
    try:
        archived = Archived(*_as_admin(archive, look_up))
    except ChildFailed as error:
        why = ". ".join(str(error).splitlines())
        faults.append(f"old jobs are kept, since the archive can't be read: {why}")
        return set()
    for file in archived.damaged_files:
        faults.append(
            f"a day's jobs are kept, since {file} is damaged; "
            "`profjob site archive --verify` mends it"
        )
    return set(archived.digests)


def _may_go(archived: set[str], job: Expired) -> bool:
    return job.problem is None and archived.issuperset(job.digests)


def _ask_for(archive: archive_store.Archive, keys: dict[str, list[str]]) -> None:
    """Have the next run of `site archive` read these, which its marks of time may pass over."""
    if archive.is_in_use:
        os.umask(archive_store.UMASK)
        archive.want(keys)


def _as_admin(archive: archive_store.Archive, work: Callable[[], object]) -> Any:
    """Do `work` as this user, or as the archive's owner if a file server takes root for nobody."""
    uid = os.geteuid()
    if uid == 0 and not os.access(archive.path(), os.R_OK | os.X_OK):
        with contextlib.suppress(OSError):
            uid = os.lstat(archive.path()).st_uid
    return _as_user(uid, work)


def _as_user(uid: int | None, work: Callable[[], object]) -> Any:
    """Do `work` in a child that has become the user. Its result passes through JSON.

    Raises ChildFailed.
    """
    uid = uid or 0
    gid = NOBODY
    with contextlib.suppress(KeyError):
        gid = pwd.getpwuid(uid).pw_gid
    user = Identity(uid, gid, user_name(uid))
    return json.loads(call_in_child(lambda: json.dumps(work()).encode(), user, _PER_CHILD_S))


def _recordings_root(user_folder: UserFolder) -> str | None:
    root = layout.recordings_root(user_folder.path)
    return root if os.path.isdir(root) and not os.path.islink(root) else None


def _find_expired(user_folder: UserFolder, remove_time: float) -> list[Expired]:
    root = _recordings_root(user_folder)
    return retention.expired_jobs(root, remove_time) if root else []


def _prune_alone(
    user_folder: UserFolder,
    limits: Limits,
    dry_run: bool,
    going: Sequence[Expired] = (),
    staying: Sequence[Expired] = (),
) -> dict[str, Any]:
    os.umask(UMASK)
    done = Pruned()
    if root := _recordings_root(user_folder):
        for job in staying:
            path = os.path.join(root, next(iter(job.stamps), job.name))
            done.withheld.append(Withheld(path, retention.why_never_archived(root, job)))
        lock = contextlib.nullcontext() if dry_run else locked(f"{root}/.prune", wait=False)
        try:
            with lock:
                _prune_folder(root, limits, dry_run, going, done)
        except BlockingIOError:  # Another run is at it.
            pass
        except OSError as error:
            done.faults.append(f"could not prune {user_folder.path}: {cause(error)}")
    return dataclasses.asdict(done)


def _prune_folder(
    root: str, limits: Limits, dry_run: bool, going: Sequence[Expired], done: Pruned
) -> None:
    """Prune one user's recordings. Removal comes first, since packing needs the room."""
    if not dry_run:
        _clear_up(root)
        going = _remove(root, going)
    done.jobs = len(going)
    done.size_bytes = sum(job.size_bytes for job in going)
    names: set[str] = set()
    old: list[JobFolder] = []
    for shard in real_entries(root):
        if packs.is_pack(shard.name):
            with contextlib.suppress(OSError):
                names.update(packs.folders_in(shard.path))
        elif shard.is_dir():
            folders = [entry for entry in real_entries(shard.path) if entry.is_dir()]
            names.update(entry.name for entry in folders)
            old += filter(None, (_to_pack(entry.path, limits) for entry in folders))
    done.kept = len(names - {job.name for job in going})
    if dry_run:
        done.packed = len(old)
        return
    done.packed = pack_jobs(root, old)
    for path in {os.path.dirname(job.path) for job in old}:
        with contextlib.suppress(OSError):  # It still has jobs.
            os.rmdir(path)


def _remove(root: str, jobs: Sequence[Expired]) -> list[Expired]:
    """Remove the jobs, and return those that went. One that changed since its look-up stays."""
    gone = []
    in_packs = dict[str, set[str]]()
    for job in jobs:
        loose = [key for key in job.stamps if not packs.is_pack(os.path.dirname(key))]
        if not _is_as_found(root, job):
            continue
        if all(job_folders.remove_folder(f"{root}/{key}", job.stamps[key]) for key in loose):
            gone.append(job)
            for key in job.stamps.keys() - loose:
                in_packs.setdefault(os.path.dirname(key), set()).add(job.name)

    def jobs_left(pack: str) -> int:
        return len(packs.folders_in(os.path.join(root, pack))) - len(in_packs[pack])

    # Packs that go whole need no room, and make some for those that must be written anew.
    for pack in sorted(in_packs, key=jobs_left):
        remove_from_pack(os.path.join(root, pack), in_packs[pack])
    return gone


def _is_as_found(root: str, job: Expired) -> bool:
    if retention.lies_elsewhere(root, job.name, job.stamps):
        return False
    try:
        for key, stamp in job.stamps.items():
            holder = os.path.dirname(key) if packs.is_pack(os.path.dirname(key)) else key
            if job_folders.stamp_of(os.path.join(root, holder)) != stamp:
                return False
    except FileNotFoundError:
        return False
    return True


def _to_pack(folder: str, limits: Limits) -> JobFolder | None:
    """The job's folder, if it is due to be packed.

    A job that is withheld past retention is left where an admin can look at it.
    """
    files = {name: os.lstat(os.path.join(folder, name)) for name in list_folder(folder)}
    newest_time = retention.newest_time(folder)
    if not limits.remove_time <= newest_time < limits.pack_time:
        return None
    has_recordings = any(name.endswith(layout.SUFFIX) for name in files)
    if not (has_recordings and os.path.basename(folder).isascii()):
        return None
    if not all(_can_be_packed(name, info) for name, info in files.items()):
        return None
    return JobFolder(folder, sorted(files), newest_time)


def _can_be_packed(name: str, info: os.stat_result) -> bool:
    is_own = stat.S_ISREG(info.st_mode) and info.st_uid == os.geteuid()
    readable = info.st_mode & stat.S_IRUSR and info.st_size <= packs.MAX_FILE_BYTES
    return bool(is_own and readable and name.isascii())


def _clear_up(root: str) -> None:
    for entry in list(os.scandir(root)):
        if entry.is_dir(follow_symlinks=False):
            job_folders.clear_up(entry.path)
        elif entry.name.startswith(".") and entry.name.endswith(PARTIAL):
            os.unlink(entry.path)
