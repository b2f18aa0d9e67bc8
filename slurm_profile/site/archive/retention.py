"""Which jobs have outlived the retention period, and whether the archive has them.

A recording may go only if its digest is in a row of a sound day's file. No mark of time counts.
"""

import contextlib
import os
import re
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from slurm_profile.errors import cause
from slurm_profile.model.recording import LOCAL_CLUSTER
from slurm_profile.query.tables.recording_refs import digest_of
from slurm_profile.site.archive.job_folders import stamp_of
from slurm_profile.store import layout, packs
from slurm_profile.store.archive import Archive, spare_of
from slurm_profile.store.reader import UnreadableRecording, read_header
from slurm_profile.system.files import list_folder

# What lies beside recordings and goes with them: profiles, last lines, and Slurm's word on the end.
_COMPANION = re.compile(r".+\.(profile|lines)|\d+\.outcome\.\d+\.json")


class Expired(NamedTuple):
    """A job whose recordings are all past retention.

    `stamps` has each place where they lie, by its key. With a `problem`, the job must stay.
    """

    name: str
    stamps: dict[str, str]
    digests: list[str]
    size_bytes: int
    problem: str | None = None


class Archived(NamedTuple):
    """The digests that sound rows have, and the day files whose rows could not be trusted."""

    digests: list[str]
    damaged_files: list[str]


def real_entries(folder: str) -> list[os.DirEntry[str]]:
    """A folder's entries by name, without links and hidden files."""
    with os.scandir(folder) as entries:
        found = [entry for entry in entries if entry.name[0] != "." and not entry.is_symlink()]
    return sorted(found, key=lambda entry: entry.name)


def newest_time(folder: str) -> float:
    """When an unpacked job's last recording was written. Files that readers add don't count."""
    names = [name for name in list_folder(folder) if name.endswith(layout.SUFFIX)]
    times = [os.lstat(os.path.join(folder, name)).st_mtime for name in names]
    return max(times or [os.lstat(folder).st_mtime])


def expired_jobs(root: str, remove_time: float) -> list[Expired]:
    """This user's jobs that are past retention. A late recording keeps the rest of its job."""
    old_keys: dict[str, list[str]] = {}
    found = []
    for entry in real_entries(root):
        if packs.is_pack(entry.name) and entry.stat().st_mtime < remove_time:
            try:
                names = list(packs.folders_in(entry.path))
            except OSError as error:
                problem = f"{entry.path} can't be read ({cause(error)})"
                found.append(Expired(entry.name, {}, [], 0, problem))
                continue
        elif entry.is_dir():
            folders = [each for each in real_entries(entry.path) if each.is_dir()]
            names = [each.name for each in folders if newest_time(each.path) < remove_time]
        else:
            continue
        for name in names:
            old_keys.setdefault(name, []).append(f"{entry.name}/{name}")
    for name, keys in old_keys.items():
        if not lies_elsewhere(root, name, keys):
            found.append(_expired(root, name, keys))
    return found


def lies_elsewhere(root: str, name: str, keys: Iterable[str]) -> bool:
    """Whether the job has recordings in any other place than those."""
    others = set(packs.places_of(root, name)) - {os.path.join(root, key) for key in keys}
    try:
        return any(packs.recordings_in(place) for place in others)
    except OSError:
        return True


def look_up(archive: Archive, jobs: list[Expired]) -> Archived:
    """Which of these jobs' recordings the archive has. Raises ProfjobError."""
    from slurm_profile.query.archive.days import ArchiveTables

    wanted = {digest for job in jobs for digest in job.digests}
    found: set[str] = set()
    with contextlib.closing(ArchiveTables(archive, {})) as tables:
        archive.history()  # Refuses a later format.
        damaged = tables.day_files.damaged(archive.day_files()) + archive.missing_files()
        refs = tables.refs_by_file(layout.job_id_of(job.name) for job in jobs)
        for file, in_file in refs.items():
            digests = wanted & {ref.digest for ref in in_file}
            if digests and not tables.day_files.is_sound(file):
                damaged.append(file)
            elif digests and tables.day_files.spare_is_current(file):
                found |= digests
            elif digests:
                damaged.append(spare_of(file))
    return Archived(sorted(found), damaged)


def why_never_archived(root: str, job: Expired) -> str | None:
    """What would keep another run of `site archive` from taking all of the job."""
    if job.problem:
        return job.problem
    for key in job.stamps:
        try:
            for path in packs.recordings_in(os.path.join(root, key)):
                if read_header(path, os.geteuid()).cluster == LOCAL_CLUSTER:
                    return f"{path} is of no Slurm job, and the archive takes no others"
        except (OSError, UnreadableRecording) as error:
            return cause(error)
    return None


def _expired(root: str, name: str, keys: list[str]) -> Expired:
    stamps = {}
    digests = []
    size_bytes = 0
    for key in keys:
        path = folder = os.path.join(root, key)
        try:
            is_packed = packs.is_pack(os.path.dirname(folder))
            stamps[key] = stamp_of(os.path.dirname(folder) if is_packed else folder)
            for path, file_bytes in _files_in(folder):
                size_bytes += file_bytes
                if path.endswith(layout.SUFFIX):
                    digests.append(digest_of(path, os.geteuid()))
                elif not _COMPANION.fullmatch(os.path.basename(path)):
                    return Expired(name, stamps, [], 0, f"{path} is no file of profjob's")
        except OSError as error:
            return Expired(name, {key: ""}, [], 0, f"{path} can't be read ({cause(error)})")
    return Expired(name, stamps, digests, size_bytes)


def _files_in(folder: str) -> Iterator[tuple[str, int]]:
    """Each file's path, and the bytes that it takes."""
    pack, name = os.path.split(folder)
    if packs.is_pack(pack):
        for file in packs.folders_in(pack)[name]:
            yield os.path.join(folder, file), packs.packed_bytes(pack, f"{name}/{file}")
        return
    for entry in list(os.scandir(folder)):
        info = entry.stat(follow_symlinks=False)
        if not stat.S_ISREG(info.st_mode):
            raise OSError(f"{entry.name} is no plain file")
        yield entry.path, info.st_size
