"""Everyone's jobs from Slurm's accounting, a few days at a time."""

from collections.abc import Iterable, Iterator

from slurm_profile.errors import ProfjobError
from slurm_profile.model.row import JobRow, Judge, judged_row
from slurm_profile.query.jobs.unrecorded import accounted_job
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm.accounting.jobs import AccountedJob, since_resize
from slurm_profile.slurm.calls import client
from slurm_profile.slurm.calls.site_queries import sees_all_jobs
from slurm_profile.system.privilege import own_name
from slurm_profile.text.units import DAY_S, HOUR_S

# slurmdbd builds each answer in memory, so one is kept to about this many jobs.
_JOBS_AT_A_TIME = 30_000
_SHORTEST_S = HOUR_S
_FIRST_S = DAY_S
_LONGEST_S = 8 * DAY_S
_TIMEOUT_S = 600
# A later fetch begins this much earlier, since a job's end reaches accounting after its epilog.
OVERLAP_S = 15 * 60


class NoAccounting(ProfjobError):
    """sacct is missing, fails, or has no database behind it."""


class HiddenJobs(ProfjobError):
    """Slurm may show this user only some of the jobs."""


def require_all_jobs() -> None:
    """Raise HiddenJobs unless Slurm shows this user all jobs: sacct hides them silently."""
    sees_all = sees_all_jobs()
    if sees_all is None:
        raise NoAccounting("sacctmgr does not answer")
    if not sees_all:
        raise HiddenJobs(
            f"Slurm may hide other users' jobs from {own_name()} (PrivateData=jobs), "
            "so its history was not fetched\n"
            "Run `profjob site archive` as root, as SlurmUser, or as a Slurm operator."
        )


def accounted_between(
    since: float, until: float, steps: bool = True
) -> Iterator[tuple[list[AccountedJob], float]]:
    """The jobs of each span, and its end. A job is in every span in which it ran.

    Without `steps` the answers come sooner, and lack what the jobs used.
    """
    span_s: float = _FIRST_S
    while since < until:
        end = min(since + span_s, until)
        if (jobs := client.ask_period(None, since, end, _TIMEOUT_S, steps)) is None:
            raise NoAccounting("sacct does not answer")
        yield jobs, end
        growth = min(_JOBS_AT_A_TIME / max(len(jobs), 1), 2)
        since = end
        span_s = min(max(span_s * growth, _SHORTEST_S), _LONGEST_S)


def accounted_rows(
    jobs: Iterable[AccountedJob],
    settings: Settings,
    judge: Judge | None = None,
    seen_time: float = 0,
) -> list[JobRow]:
    """`seen_time` places a job of which neither the start nor the submission is known."""
    threads = settings.threads_per_core
    return [
        judged_row(accounted_job(job, job.submit_time or seen_time, None, threads), judge)
        for job in map(since_resize, jobs)
    ]
