"""Tell each attempt at a requeued job of the others."""

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Attempt, Job


def knowing_attempts(jobs: list[Job]) -> list[Job]:
    """The jobs, each with those of its `attempts` that are among them."""
    requeued = {(job.cluster, job.label) for job in jobs if job.attempt}
    if not requeued:
        return jobs
    places = [place for place, job in enumerate(jobs) if (job.cluster, job.label) in requeued]
    places.sort(key=lambda place: jobs[place].start_time)
    known = list(jobs)
    for same_id in grouped(places, lambda place: (jobs[place].cluster, jobs[place].label)).values():
        for of_one_job in _jobs_among(same_id, jobs):
            attempts = [Attempt(jobs[p].attempt, jobs[p].state, jobs[p].held_s) for p in of_one_job]
            for place in of_one_job:
                known[place] = jobs[place]._replace(attempts=attempts)
    return known


def _jobs_among(places: list[int], jobs: list[Job]) -> list[list[int]]:
    """Split the attempts of one id by job. Ids come round again, and the count then restarts."""
    found: list[list[int]] = []
    for place in places:
        if not found or jobs[place].attempt <= jobs[found[-1][-1]].attempt:
            found.append([])
        found[-1].append(place)
    return found
