"""Find the waits for other ranks that look like waits for a GPU.

NCCL's collectives are kernels. A rank that is early launches one and goes on, and then waits for
its card at the next `item()`. The rank that is late waits that much less, and its card stands idle.
"""

import statistics

from slurm_profile.model.job import Job, JobGpu
from slurm_profile.model.job_wall import Wall, seconds_of, split_off
from slurm_profile.model.wall import GPU, OTHER_RANKS, START_UP, WallUse

# A collective's kernel keeps a card in use while it waits, on less than this share of its cores.
_WAITING_CORES_SHARE = 0.1


def with_gpu_collectives(job: Job, wall: Wall) -> Wall:
    """Count a rank's wait for its GPU, beyond the shortest of all, as a wait for other ranks.

    That is at most the time in which a card had no work. Else the rank that waited least has only
    done more on its CPU while its card worked, and has held nobody up.
    """
    shares = [share for share in map(_working_share, job.gpu_uses) if share is not None]
    if len(wall.ranks) < 2 or not (wall.sampling.uses_collectives and shares):
        return wall
    idle_s = max((1 - min(shares)) * job.recorded_s - seconds_of(wall.uses, START_UP), 0)
    waits_s = {rank: seconds_of(uses, GPU) for rank, uses in wall.ranks.items()}
    shortest_s = min(waits_s.values())
    extra_s = {rank: min(wait_s - shortest_s, idle_s) for rank, wait_s in waits_s.items()}
    return wall._replace(
        uses=_with_extra(wall.uses, statistics.fmean(extra_s.values())),
        ranks={rank: _with_extra(uses, extra_s[rank]) for rank, uses in wall.ranks.items()},
    )


def _working_share(gpu: JobGpu) -> float | None:
    in_use = gpu.use.utilization
    filled = gpu.use.sm_activity
    if in_use and filled is not None and filled < _WAITING_CORES_SHARE * in_use:
        return filled
    return in_use


def _with_extra(uses: list[WallUse], extra_s: float) -> list[WallUse]:
    share = extra_s / (seconds_of(uses, GPU) or 1)
    rows = []
    for use in uses:
        if use.kind == GPU:
            rows += split_off(use, OTHER_RANKS, share * use.seconds)
        else:
            rows.append(use)
    return sorted((use for use in rows if use.seconds > 0), key=lambda use: -use.seconds)
