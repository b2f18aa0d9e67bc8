"""Find jobs by listing their folders, for a mail, which has no time to build a catalog."""

import contextlib
import os

from slurm_profile.model.job import Job
from slurm_profile.model.recording import Header
from slurm_profile.query.finder import EARLIER_RUNS
from slurm_profile.query.loader import jobs_from, read_folders
from slurm_profile.store import layout
from slurm_profile.store.reader import UnreadableRecording, read_header
from slurm_profile.store.user_folders import UserFolder
from slurm_profile.text.units import parse_count

_LATEST_JOBS = 200


def job_folders(user_folders: list[UserFolder]) -> list[tuple[int, str, UserFolder]]:
    """The id, key and shelf of each job."""
    return [
        (parse_count(key.rpartition(".")[2]) or 0, key, user_folder)
        for user_folder in user_folders
        for key in layout.job_keys(user_folder.path)
    ]


def first_headers(user_folder: UserFolder, key: str) -> list[Header]:
    headers = []
    with contextlib.suppress(UnreadableRecording, OSError):
        for path in layout.recordings_in(
            os.path.join(layout.recordings_root(user_folder.path), key)
        )[:4]:
            headers.append(read_header(path, user_folder.owner))
    return headers


def with_latest_runs(job: Job, user_folders: list[UserFolder]) -> Job:
    """The job, knowing the runs of its name among the latest jobs."""
    own = layout.job_key(job.cluster, job.job_id)
    latest = sorted(job_folders(user_folders), key=lambda each: -each[0])[:_LATEST_JOBS]
    keys = {
        key: None
        for _, key, user_folder in latest
        if key != own and any(header.name == job.name for header in first_headers(user_folder, key))
    }
    most = min(EARLIER_RUNS, _LATEST_JOBS // max(len(job.recordings), 1))
    runs = jobs_from(
        read_folders(user_folders, list(keys)[:most], lambda why: None), ask_slurm=False
    )
    return job._replace(other_runs=tuple(run for run in runs if run.name == job.name))
