"""The GPUs that Slurm gave a task, as its environment describes them."""

from collections.abc import Mapping
from typing import NamedTuple

from slurm_profile.slurm.task import in_srun
from slurm_profile.system.gpu_vendors import SHARED_VARIABLES
from slurm_profile.text.units import parse_count


class Grant(NamedTuple):
    """A task's GPUs.

    `ids` count the node's GPUs in Slurm's order, whatever a cgroup hides. They are not device
    numbers. `on_node` is the step's count, which is more than this task's if tasks are bound to
    GPUs.

    `minors` are the node's device numbers in Slurm's order. The list is empty if that order is
    simply that of all the node's cards, and None if ids count in PCI order.

    `from_outside` is true if the agent reads this outside the job, where no cgroup hides any card.
    """

    ids: list[int]
    on_node: int
    shared: bool
    minors: list[int] | None = None
    from_outside: bool = False

    @property
    def size(self) -> int:
        return len(self.ids) or self.on_node


def read_grant(env: Mapping[str, str]) -> Grant:
    on_node = parse_count(env.get("SLURM_GPUS_ON_NODE")) or 0
    ids = gpu_ids(env, "SLURM_STEP_GPUS")
    # A step inherits the batch script's list, even on another node or with `--gres=none`.
    if not ids and (not in_srun(env) or on_node):
        ids = gpu_ids(env, "SLURM_JOB_GPUS")
    shared = any(name in env for name in SHARED_VARIABLES)
    return Grant(ids, on_node or len(ids), shared)


def gpu_ids(env: Mapping[str, str], name: str) -> list[int]:
    numbers = map(parse_count, env.get(name, "").split(","))
    return [number for number in numbers if number is not None]
