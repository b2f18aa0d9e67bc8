"""Read the recordings in jobs' folders, and make jobs of them."""

import os
import time
from collections.abc import Callable, Iterator

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job
from slurm_profile.model.public import ARGUMENTS_KEPT, public_recording
from slurm_profile.model.recording import Recording
from slurm_profile.query.cache import Progress, no_progress
from slurm_profile.query.merge.job import merge
from slurm_profile.query.outcomes import find_outcomes
from slurm_profile.slurm import states
from slurm_profile.store import layout, packs
from slurm_profile.store.reader import UnreadableRecording, read_recording
from slurm_profile.store.user_folders import UserFolder
from slurm_profile.system.privilege import user_name
from slurm_profile.text.units import DAY_S

# Without a submit time, recordings of one id that lie this far apart are of different jobs.
SAME_JOB_GAP_S = 30 * DAY_S


def read_folders(
    user_folders: list[UserFolder],
    keys: list[str],
    skip: Callable[[str], None],
    progress: Progress = no_progress,
    fatal: bool = False,
) -> list[Recording]:
    """If `fatal`, finding nothing but damage is an error, and not a warning."""
    recordings, problems = [], []
    paths: dict[tuple[str, ...], tuple[str, int | None]] = {}
    for user_folder in user_folders:
        for folder in (os.path.join(layout.recordings_root(user_folder.path), key) for key in keys):
            try:
                for path in packs.recordings_in(folder):
                    # For a moment, a job that is being packed is in two places.
                    place = user_folder.path, *path.split(os.sep)[-2:]
                    if place not in paths or not packs.is_packed(path):
                        paths[place] = path, user_folder.owner
            except OSError as error:
                problems.append(f"{folder} can't be read ({cause(error)})")
    owners = dict(paths.values())
    names = {uid: user_name(uid) for uid in set(owners.values()) if uid is not None}
    for path in progress(list(owners), "Reading recordings"):
        try:
            recordings.append(_as_filed(read_recording(path, owners[path]), names))
        except UnreadableRecording as error:
            problems.append(str(error))
    if fatal and problems and not recordings:
        raise ProfjobError(problems[0])
    for problem in problems:
        skip(problem)
    return recordings


def jobs_from(recordings: list[Recording], ask_slurm: bool = True) -> list[Job]:
    """The newest first. The recordings must all be one user's.

    Even without `ask_slurm`, what Slurm has said before counts.
    """
    by_id = grouped(recordings, lambda r: (r.header.cluster, r.header.job_id, r.header.attempt))
    attempts = [attempt for same_id in by_id.values() for attempt in _tell_apart(same_id)]
    outcomes = find_outcomes(attempts, ask_slurm)
    jobs = [merge(attempt, outcomes[index], time.time()) for index, attempt in enumerate(attempts)]
    return sorted(_mark_requeued(jobs), key=lambda job: -job.start_time)


def _as_filed(recording: Recording, names: dict[int, str]) -> Recording:
    """In the site's store a recording is its owner's, and of the job in whose folder it lies.

    Another user's has no arguments, even if an earlier agent or a wrapper wrote them there.
    """
    header = recording.header
    if recording.owner is None:
        return recording
    folder = os.path.basename(os.path.dirname(recording.path))
    if folder != os.path.basename(layout.job_key(header.cluster, header.job_id)):
        raise UnreadableRecording(f"{recording.path} is of another job than its folder")
    recording = recording._replace(header=header._replace(user=names[recording.owner]))
    if recording.owner == os.geteuid() or ARGUMENTS_KEPT in recording.details:
        return recording
    return public_recording(recording)


def _tell_apart(recordings: list[Recording]) -> list[list[Recording]]:
    """Split recordings of one id into jobs. Only each step's first node knows the submit time."""
    recordings = sorted(recordings, key=lambda r: r.header.start_time)
    anchors = [r for r in recordings if r.request.submit_time]
    if len({r.request.submit_time for r in anchors}) > 1:

        def submit_time(recording: Recording) -> float | None:
            start = recording.header.start_time
            return min(anchors, key=lambda a: abs(a.header.start_time - start)).request.submit_time

        return list(grouped(recordings, submit_time).values())
    jobs: list[list[Recording]] = []
    reached = 0.0
    for recording in recordings:
        if not jobs or recording.header.start_time - reached > SAME_JOB_GAP_S:
            jobs.append([])
        jobs[-1].append(recording)
        reached = max(reached, recording.end_time)
    return jobs


def _mark_requeued(jobs: list[Job]) -> Iterator[Job]:
    """To its recorder, a requeue looks like a cancellation."""
    attempts = {(job.cluster, job.job_id, job.attempt) for job in jobs}
    for job in jobs:
        again = (job.cluster, job.job_id, job.attempt + 1) in attempts
        ended = job.state in (states.CANCELLED, states.CUT_SHORT, states.RUNNING)
        yield job._replace(state=states.REQUEUED) if again and ended else job
