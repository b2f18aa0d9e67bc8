"""This process's place among the tasks of a step. Tiny: it loads before the workload starts."""

import os
from collections.abc import Mapping

from slurm_profile.slurm.stepd import read_title

BATCH = "batch"
# The name of the step in which `profjob stacks` looks at a job. It is none of the job's work.
STACKS_STEP = "profjob-stacks"
# Slurm numbers its own steps just under 2**32, and since 26.05 prints them as negative.
SPECIAL_STEPS = {
    str(number + offset): name
    for number, name in ((-6, "interactive"), (-5, BATCH), (-4, "extern"))
    for offset in (0, 1 << 32)
}
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")


def in_allocation(env: Mapping[str, str] = os.environ) -> bool:
    """Whether Slurm started us on a node. `salloc`'s shell has a job id too, on the login node."""
    login_shell = "SLURM_JOB_NODELIST" in env and "SLURM_SUBMIT_HOST" in env
    return "SLURM_JOB_ID" in env and ("SLURMD_NODENAME" in env or not login_shell)


def step_name(env: Mapping[str, str] = os.environ) -> str:
    """This step's name as `sacct` writes it. Before Slurm 26.05, a batch script is told of none."""
    step = env.get("SLURM_STEP_ID", BATCH)
    return SPECIAL_STEPS.get(step, step)


def in_srun(env: Mapping[str, str] = os.environ) -> bool:
    return step_name(env) != BATCH


def in_batch_job(env: Mapping[str, str] = os.environ) -> bool:
    """Whether a batch script runs this, itself or through srun."""
    return not in_srun(env) or env.get("ENVIRONMENT") == "BATCH"


def is_task() -> bool:
    """Whether this process is one of Slurm's tasks, and not just a command in a task's script."""
    pid = str(os.getpid())
    return in_allocation() and os.environ.get("SLURM_TASK_PID", pid) == pid


def is_batch_script() -> bool:
    """Whether the batch script became this process, by `exec`."""
    if not is_task():
        return False
    # A job that was submitted from within a step inherits that step's variables.
    title = read_title(os.getppid())
    return title[1] == BATCH if title else not in_srun()


def shares_recorder() -> bool:
    """Whether the step's tasks on this node have one recorder between them.

    They can't if each is bound to GPUs of its own, since a cgroup then hides the others' from it.
    """
    env = os.environ
    own = env.get("SLURM_STEP_GPUS")
    on_node = env.get("SLURM_GPUS_ON_NODE")
    bound = own and on_node and str(own.count(",") + 1) != on_node
    return is_task() and not (bound and local_tasks() > 1)


def is_follower() -> bool:
    """Whether another task on this node records for us."""
    return shares_recorder() and os.environ.get("SLURM_LOCALID", "0") != "0"


def is_first_rank() -> bool:
    """Whether this process speaks for its step, under `srun` or `mpirun`."""
    return rank() == 0


def local_tasks() -> int:
    """The step's tasks on this node. A batch script is told of its first task only."""
    return os.environ.get("SLURM_GTIDS", "").count(",") + 1 if in_allocation() else 1


def other_local_tasks() -> int:
    """How many tasks beside this one we record for."""
    return local_tasks() - 1 if shares_recorder() else 0


def rank() -> int:
    text = next((os.environ[name] for name in _RANKS if name in os.environ), "0")
    return int(text) if text.isdecimal() else 0
