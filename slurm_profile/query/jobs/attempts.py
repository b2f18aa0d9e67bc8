"""Tell each attempt at a requeued job of the others."""

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Attempt, Job
from slurm_profile.model.wall import BACKWARD, GPU_BACKWARD
from slurm_profile.text.units import KIB

# A model's checkpoint is larger than this.
_LEAST_CHECKPOINT_BYTES = 100 * KIB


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
            attempts = [_attempt(jobs[place]) for place in of_one_job]
            for place in of_one_job:
                known[place] = jobs[place]._replace(attempts=attempts)
    return known


def unsaved_s(job: Job) -> float | None:
    """How long a run went on after its last checkpoint, if that is known.

    A training run that wrote next to nothing has most likely not saved its model at all.
    """
    if job.wall is None:
        return None
    if (saved_s := job.wall.sampling.saved_s) is not None:
        return max((job.span_s or 0) - saved_s, 0)
    trains = any(use.cause in (BACKWARD, GPU_BACKWARD) for use in job.wall.uses)
    written_bytes = job.written_bytes
    if trains and written_bytes is not None and written_bytes < _LEAST_CHECKPOINT_BYTES:
        return job.recorded_s
    return None


def _attempt(job: Job) -> Attempt:
    has_saved = bool(job.wall and job.wall.sampling.saves)
    return Attempt(job.attempt, job.state, job.held_s, unsaved_s(job), has_saved)


def _jobs_among(places: list[int], jobs: list[Job]) -> list[list[int]]:
    """Split the attempts of one id by job. Ids come round again, and the count then restarts."""
    found: list[list[int]] = []
    for place in places:
        if not found or jobs[place].attempt <= jobs[found[-1][-1]].attempt:
            found.append([])
        found[-1].append(place)
    return found
