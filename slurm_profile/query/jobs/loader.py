"""Read the recordings in jobs' folders, and make jobs of them."""

import os
import time
from collections.abc import Callable, Iterator

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job
from slurm_profile.model.public import ARGUMENTS_KEPT, public_recording
from slurm_profile.model.recording import Recording
from slurm_profile.query.jobs.attempts import knowing_attempts
from slurm_profile.query.jobs.cache import Progress, no_progress
from slurm_profile.query.jobs.merge.job import merge
from slurm_profile.query.jobs.outcomes import SlurmAnswers, find_outcomes
from slurm_profile.slurm import states
from slurm_profile.store import layout, packs
from slurm_profile.store.reader import UnreadableRecording, read_recording
from slurm_profile.store.user_folders import UserFolder
from slurm_profile.system.privilege import user_name
from slurm_profile.text.units import DAY_S

# Without a submit time, recordings of one id that lie this far apart are of different jobs.
SAME_JOB_GAP_S = 30 * DAY_S
# The paths of recordings, each with the user who must own it.
Paths = dict[str, int | None]


def read_folders(
    user_folders: list[UserFolder],
    keys: list[str],
    skip: Callable[[str], None],
    progress: Progress = no_progress,
    fatal: bool = False,
) -> list[Recording]:
    """The recordings in these job folders. If `fatal`, finding only damage is an error."""
    paths, problems = recording_paths(user_folders, keys)
    copies, unreadable = read_copies(paths, progress)
    problems += unreadable
    if fatal and problems and not copies:
        raise ProfjobError(problems[0])
    for problem in problems:
        skip(problem)
    return latest_copies(copies)


def recording_paths(user_folders: list[UserFolder], keys: list[str]) -> tuple[Paths, list[str]]:
    """The paths of these jobs' recordings, in shards and in packs, and any folders' problems."""
    paths: Paths = {}
    problems = []
    for user_folder in user_folders:
        root = layout.recordings_root(user_folder.path)
        folders = [os.path.join(root, key) for key in keys]
        for key in keys:
            folders += packs.places_of(root, os.path.basename(key))
        for folder in dict.fromkeys(folders):
            try:
                paths |= dict.fromkeys(packs.recordings_in(folder), user_folder.owner)
            except OSError as error:
                problems.append(f"{folder} can't be read ({cause(error)})")
    return paths, problems


def read_copies(
    paths: Paths, progress: Progress = no_progress
) -> tuple[list[Recording], list[str]]:
    """The recordings that can be read, and what is wrong with each of the others."""
    names = {uid: user_name(uid) for uid in set(paths.values()) if uid is not None}
    copies = []
    problems = []
    for path in progress(list(paths), "Reading recordings"):
        try:
            copies.append(_as_filed(read_recording(path, paths[path]), names))
        except UnreadableRecording as error:
            problems.append(str(error))
    return copies, problems


def latest_copies(copies: list[Recording]) -> list[Recording]:
    """The latest copy of each recording.

    There are two while it is being packed, and if it is published again after that.
    """

    def lateness(copy: Recording) -> tuple[float, bool, bool]:
        has_ended = copy.status.state != states.RUNNING
        return copy.status.elapsed_s, has_ended, not packs.is_packed(copy.path)

    return [max(same, key=lateness) for same in grouped(copies, file_of).values()]


def file_of(copy: Recording) -> tuple[str, str, str]:
    """What the copies of one recording share: the store, the job's folder and the file's name."""
    root, _shard_or_pack, folder, name = copy.path.rsplit(os.sep, 3)
    return root, folder, name


def jobs_from(recordings: list[Recording], ask_slurm: bool = True) -> list[Job]:
    """The jobs that one user's recordings are of, the newest first.

    What Slurm has said of them before counts, even without `ask_slurm`.
    """
    jobs = merge_attempts(attempts_in(recordings), ask_slurm)
    return sorted(jobs, key=lambda job: -job.start_time)


def attempts_in(recordings: list[Recording]) -> list[list[Recording]]:
    """The recordings of each attempt at a job."""
    by_id = grouped(recordings, lambda r: (r.header.cluster, r.header.job_id, r.header.attempt))
    return [attempt for same_id in by_id.values() for attempt in _tell_apart(same_id)]


def merge_attempts(
    attempts: list[list[Recording]], ask_slurm: bool, answers: SlurmAnswers | None = None
) -> list[Job]:
    """A job for each attempt, in the same order. `answers` are what Slurm has just said."""
    outcomes = find_outcomes(attempts, ask_slurm, answers)
    jobs = [merge(attempt, outcomes[index], time.time()) for index, attempt in enumerate(attempts)]
    return knowing_attempts(list(_mark_requeued(jobs)))


def _as_filed(recording: Recording, names: dict[int, str]) -> Recording:
    """Trust a recording in the site's store no further than the place where it lies.

    Its user is the file's owner, and its job must be that of its folder. The arguments are taken
    out of another user's commands, even if an earlier agent or a wrapper wrote them there.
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
    """Call an attempt requeued if another follows it. Its recorder saw only a cancellation."""
    attempts = {(job.cluster, job.job_id, job.attempt) for job in jobs}
    for job in jobs:
        again = (job.cluster, job.job_id, job.attempt + 1) in attempts
        ended = job.state in (states.CANCELLED, states.CUT_SHORT, states.RUNNING)
        yield job._replace(state=states.REQUEUED) if again and ended else job
