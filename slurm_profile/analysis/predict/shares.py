"""What one profiled run on several cores says of other sizes."""

from slurm_profile.analysis.plan.sizing import SERIAL_CORES
from slurm_profile.model.job import Job
from slurm_profile.model.profile import THREAD_WAIT
from slurm_profile.query.jobs.merge.combine import time_at


def fixed_share(run: Job) -> float | None:
    """The share of a run's time that more cores would not shorten: serial parts and exchanges."""
    profile = run.profile
    cores = run.cores_needed
    if not (profile and profile.shares and run.recorded_s) or cores < 2 or run.projection:
        return None
    if profile.efficiency:
        return max(1 - profile.efficiency.most_s / run.recorded_s, 0)
    if profile.ranks or len(run.recordings) > 1:
        return None
    serial = time_at(run.recordings[0].demand, 0, SERIAL_CORES[1]) / run.recorded_s
    # While one thread works alone, all the others spin.
    spinning = profile.share(THREAD_WAIT) * cores / (cores - 1)
    return min(serial + (1 - serial) * spinning, 1)
