"""Move one user's old jobs into packs. This runs as that user, and may be killed at any moment."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from slurm_profile.model.arithmetic import grouped
from slurm_profile.site.archive.job_folders import remove_folder, stamp_of
from slurm_profile.store import packs
from slurm_profile.store.reader import read_owned
from slurm_profile.system.files import list_folder

# Whoever opens one job of a pack reads the list of all its files.
MOST_FILES = 20_000


class JobFolder(NamedTuple):
    """A job that is not packed. Its `time` is that of its newest recording."""

    path: str
    files: list[str]
    time: float

    @property
    def name(self) -> str:
        return os.path.basename(self.path)


def pack_jobs(root: str, jobs: list[JobFolder]) -> int:
    """Pack the jobs, and return how many. A folder goes only once its copy has been read back."""
    moved = 0
    earlier = sorted(filter(packs.is_pack, list_folder(root)))
    for day, of_day in grouped(jobs, lambda job: packs.day_of(job.time)).items():
        # A run that was killed may have left a pack, and some of its jobs' folders.
        for pack in (os.path.join(root, name) for name in earlier if name.startswith(day)):
            left = [job for job in of_day if not _remove_if_copied(job, pack)]
            moved = moved + len(of_day) - len(left)
            of_day = left
        for batch in _batches(sorted(of_day, key=lambda job: job.time)):
            pack = packs.write_pack(
                root, [job.name for job in batch], _files(batch), batch[-1].time
            )
            removed = sum(_remove_if_copied(job, pack) for job in batch)
            if not removed:
                os.unlink(pack)
                raise OSError(f"{pack} could not be read back, so its jobs stay as they were")
            moved += removed
    return moved


def remove_from_pack(pack: str, names: set[str]) -> None:
    """Remove the pack. Its other jobs get a new pack, which is read back first."""
    root = os.path.dirname(pack)
    rest = [
        JobFolder(os.path.join(pack, name), files, os.lstat(pack).st_mtime)
        for name, files in packs.folders_in(pack).items()
        if name not in names
    ]
    # A run that was killed may have made the new pack already.
    rest = [job for job in rest if not _is_in_another_pack(job, root)]
    if rest:
        new = packs.write_pack(root, [job.name for job in rest], _files(rest), rest[0].time)
        if not all(_is_copied(job.path, job.files, new) for job in rest):
            os.unlink(new)
            raise OSError(f"{new} could not be read back, so its jobs stay as they were")
    os.unlink(pack)


def _batches(jobs: list[JobFolder]) -> Iterator[list[JobFolder]]:
    batch: list[JobFolder] = []
    files = 0
    for job in jobs:
        if batch and files + len(job.files) > MOST_FILES:
            yield batch
            batch = []
            files = 0
        batch.append(job)
        files += len(job.files)
    if batch:
        yield batch


def _files(jobs: list[JobFolder]) -> Iterator[tuple[str, bytes]]:
    for job in jobs:
        for name in job.files:
            yield f"{job.name}/{name}", read_owned(os.path.join(job.path, name), os.geteuid())


def _remove_if_copied(job: JobFolder, pack: str) -> bool:
    try:
        stamp = stamp_of(job.path)
        files = os.listdir(job.path)
    except OSError:
        return False
    return _is_copied(job.path, files, pack) and remove_folder(job.path, stamp)


def _is_in_another_pack(job: JobFolder, root: str) -> bool:
    others = [
        os.path.dirname(place) for place in packs.places_of(root, job.name) if place != job.path
    ]
    return any(_is_copied(job.path, job.files, pack) for pack in filter(packs.is_pack, others))


def _is_copied(folder: str, files: list[str], pack: str) -> bool:
    name = os.path.basename(folder)
    owner = os.geteuid()
    try:
        return name in packs.folders_in(pack) and all(
            read_owned(os.path.join(pack, name, file), owner)
            == read_owned(os.path.join(folder, file), owner)
            for file in files
        )
    except OSError:
        return False
