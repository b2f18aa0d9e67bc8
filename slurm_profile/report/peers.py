"""Look up the jobs that share a job's request, so that it gets the same one as they do."""

from slurm_profile.analysis import array
from slurm_profile.model.job import Job
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.query.jobs.unstarted import unstarted_tasks
from slurm_profile.report.failure_log import with_causes


def with_peers(job: Job, finder: Finder) -> Job:
    """The job, knowing the other tasks of its array, or the jobs that decide for its stage."""
    if "_" in job.label:
        tasks = finder.array_tasks(job.label.partition("_")[0])
        return with_tasks(job, with_causes(tasks, finder.settings))
    if not (job.stage and job.on_slurm):
        return job
    from slurm_profile.analysis.workflow.review import stage_peers
    from slurm_profile.query.jobs.workflow import NearbyJobs

    near = NearbyJobs(job, finder)
    peers, have_ended = stage_peers(job.label, near.rows, near.load)
    return job._replace(peers=peers or [job], peers_have_ended=have_ended)


def with_tasks(job: Job, tasks: list[Job]) -> Job:
    """A task of an array, knowing all of its `tasks`."""
    tasks = tasks or [job]
    have_ended = array.have_all_ended(tasks, unstarted_tasks(tasks))
    return job._replace(peers=tasks, peers_have_ended=have_ended)
