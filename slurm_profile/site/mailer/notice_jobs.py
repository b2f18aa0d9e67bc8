"""Find the job that a notice is about: in its user's recordings, or else in Slurm's accounting."""

import time

from slurm_profile.model.job import Job
from slurm_profile.query.jobs.loader import attempts_in, read_folders
from slurm_profile.query.jobs.merge.job import merge
from slurm_profile.query.jobs.merge.state import ARRIVAL_S
from slurm_profile.query.jobs.recorded import RecordedJobs, marked_if_part
from slurm_profile.query.jobs.unrecorded import accounted_job
from slurm_profile.settings.loading import Settings
from slurm_profile.site.mailer.notices import Notice
from slurm_profile.slurm import states
from slurm_profile.slurm.calls import client
from slurm_profile.slurm.environment import Request, SlurmJob
from slurm_profile.store import layout
from slurm_profile.store.user_folders import UserFolder, folders_of
from slurm_profile.text.durations import parse_slurm_time
from slurm_profile.text.units import DAY_S, HOUR_S, parse_count

# The most that a notice may come after its job's end, by the clock of the job's node.
_NOTICE_DELAY_S = HOUR_S


def recorded_job(notice: Notice, root: str) -> Job | None:
    """The attempt that the notice is about. Slurm is not asked: it may have forgotten the job."""
    key = layout.job_key(notice.cluster, notice.job_id)
    found = read_folders(_user_folders(notice, root), [key], lambda problem: None)
    ran_s = parse_slurm_time(notice.variables.get("SLURM_JOB_RUN_TIME", ""))
    since_s = DAY_S if ran_s is None else min(ran_s + _NOTICE_DELAY_S, DAY_S)
    recordings = [r for r in found if r.end_time > notice.time - since_s]
    # Of two jobs that had the same id, the later one stays.
    in_order = sorted(attempts_in(recordings), key=lambda each: each[0].header.start_time)
    attempts = {each[0].header.attempt: each for each in in_order}
    attempt = _attempt(notice, list(attempts))
    if attempt not in attempts:
        return None
    slurm_job = None
    if notice.is_end and notice.state in states.FINAL:
        ending = notice.exit_code, attempt, notice.time, Request()
        slurm_job = SlurmJob(notice.job_id, notice.label, notice.state, *ending)
    return merge(attempts[attempt], slurm_job, min(time.time(), notice.time + ARRIVAL_S - 1))


def recorded_tasks(notice: Notice, root: str) -> list[Job]:
    """The last attempt of each task of an array."""
    recorded = RecordedJobs(_user_folders(notice, root))
    jobs = recorded.load(recorded.keys(lambda index: index.parts_of(notice.label)))
    tasks = {job.label: job for job in reversed(jobs) if job.cluster == notice.cluster}
    return marked_if_part(list(tasks.values()), recorded.with_other_runs)


def with_other_runs(job: Job, notice: Notice, root: str) -> Job:
    return RecordedJobs(_user_folders(notice, root)).with_other_runs([job])[0]


def accounted(notice: Notice, settings: Settings) -> list[Job] | None:
    """The attempts of a job, or those of all tasks of an array. None if nobody answers."""
    user = notice.user
    if (known := client.ask_usage(notice.label)) is None:
        return None
    return [
        accounted_job(job, notice.time, None, settings.threads_per_core)
        for job in known
        if (user is None or job.user == user.name)
        and (
            job.job.startswith(f"{notice.label}_")
            if notice.whole_array
            else job.job_id == notice.job_id
        )
    ]


def accounted_attempt(notice: Notice, settings: Settings) -> Job | None:
    jobs = {job.attempt: job for job in accounted(notice, settings) or []}
    return jobs.get(_attempt(notice, list(jobs)))


def is_complete(job: Job) -> bool:
    """Whether every node has handed in its last recording."""
    closed = all(r.status.state != states.RUNNING for r in job.recordings)
    return closed and len(job.node_uses) >= (job.nodes or 1)


def _attempt(notice: Notice, known: list[int]) -> int:
    count = parse_count(notice.variables.get("SLURM_JOB_RESTART_COUNT"))
    return max(known, default=0) if count is None else count


def _user_folders(notice: Notice, root: str) -> list[UserFolder]:
    return folders_of(root, notice.user.uid, notice.user.name) if notice.user and root else []
