"""A process's rank, from the variables that its launcher gave it."""

import zlib
from collections.abc import Mapping
from typing import NamedTuple

from slurm_profile.system.program_names import MPI_RANK_VARIABLES
from slurm_profile.text.units import parse_count

_SLURM = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")


class RankInWorld(NamedTuple):
    """One of `size` ranks. Runs that overlap differ in their `world`."""

    rank: int
    size: int
    world: int


def rank_in(environment: Mapping[str, str]) -> RankInWorld | None:
    """None for a process that runs alone."""
    of_task = _of_task(environment)
    of_torch = _of_torch(environment)
    # A script that copies Slurm's variables into PyTorch's often does so once, for all tasks.
    is_copied = of_task and of_torch and of_task.size == of_torch.size
    found = of_task if is_copied or of_torch is None else of_torch
    return found if found and found.size > 1 else None


def _of_task(environment: Mapping[str, str]) -> RankInWorld | None:
    for names in (*MPI_RANK_VARIABLES, _SLURM):
        rank, size = (parse_count(environment.get(name)) for name in names)
        if rank is not None and size:
            step = environment.get("SLURM_STEP_ID", "") if names == _SLURM else ""
            world = environment.get("PMIX_NAMESPACE") or environment.get("PMI_JOBID") or step
            return RankInWorld(rank, size, _number_for(world))
    return None


def _of_torch(environment: Mapping[str, str]) -> RankInWorld | None:
    """The rank that torchrun, Accelerate, DeepSpeed or Lightning has given."""
    size = parse_count(environment.get("WORLD_SIZE"))
    local_rank = parse_count(environment.get("LOCAL_RANK"))
    if local_rank is None or not size:
        return None
    rank = parse_count(environment.get("RANK"))
    if rank is None and environment.get("NODE_RANK", "0") == "0":  # Lightning gives no other.
        rank = local_rank
    if rank is None:
        return None
    return RankInWorld(rank, size, _number_for(environment.get("MASTER_PORT", "")))


def _number_for(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace"))
