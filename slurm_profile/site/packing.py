"""Move one user's old jobs into packs. This runs as that user, and may be killed at any moment."""

import os
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from slurm_profile.model.arithmetic import grouped
from slurm_profile.store import packs
from slurm_profile.store.reader import read_owned
from slurm_profile.system.files import PARTIAL, list_folder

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
    """Returns how many folders have gone. Each goes only once its copy has been read back."""
    moved, earlier = 0, sorted(filter(packs.is_pack, list_folder(root)))
    for day, of_day in grouped(jobs, lambda job: packs.day_of(job.time)).items():
        # A run that was killed may have left a pack, and some of its jobs' folders.
        for pack in (os.path.join(root, name) for name in earlier if name.startswith(day)):
            left = [job for job in of_day if not _remove_if_copied(job, pack)]
            moved, of_day = moved + len(of_day) - len(left), left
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


def remove_folder(path: str) -> None:
    """Readers see all of the job or none of it."""
    os.rename(path, hidden := f"{os.path.dirname(path)}/.{os.urandom(8).hex()}{PARTIAL}")
    shutil.rmtree(hidden)


def _batches(jobs: list[JobFolder]) -> Iterator[list[JobFolder]]:
    batch: list[JobFolder] = []
    files = 0
    for job in jobs:
        if batch and files + len(job.files) > MOST_FILES:
            yield batch
            batch, files = [], 0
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
        is_copied = job.name in packs.folders_in(pack) and all(
            read_owned(os.path.join(pack, job.name, name), os.geteuid())
            == read_owned(os.path.join(job.path, name), os.geteuid())
            for name in os.listdir(job.path)
        )
    except OSError:
        return False
    if is_copied:
        remove_folder(job.path)
    return is_copied
