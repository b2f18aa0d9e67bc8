"""The threads and the memory that this process may use."""

import os
import resource

import psutil

from slurm_profile.collectors.limits import cgroup_limits
from slurm_profile.slurm import task
from slurm_profile.slurm.calls.client import ask_controller
from slurm_profile.slurm.environment import read_allocation
from slurm_profile.text.units import parse_count

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# In a step with more tasks than this, no task asks the controller for its memory request.
_MOST_ASKING_TASKS = 64


def fit_threads(wanted: int | None) -> int:
    """Choose the number of threads, and set the variables that tell BLAS libraries.

    Call this before NumPy is imported, because those libraries read the variables only once.
    """
    limits = [len(os.sched_getaffinity(0)), cgroup_limits().cpus]
    limits += [parse_count(os.environ.get(name)) for name in _THREAD_VARIABLES]
    if task.in_allocation():  # Not every site confines a job to its CPUs.
        limits.append(parse_count(os.environ.get("SLURM_CPUS_PER_TASK")))
        on_node = parse_count(os.environ.get("SLURM_CPUS_ON_NODE"))
        limits.append(on_node and max(on_node // task.local_tasks(), 1))
    threads = wanted or min(filter(None, limits))
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(threads)))
    return threads


def host_bytes() -> int:
    """This task's share of the host memory that is free for the job."""
    limits = [psutil.virtual_memory().available, cgroup_limits().mem_bytes]
    if task.in_allocation():
        limits.append(_requested_bytes())
    room = min(filter(None, limits), default=1 << 62) // task.local_tasks()
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space == resource.RLIM_INFINITY:
        return room
    return min(room, address_space - psutil.Process().memory_info().vms)


def _requested_bytes() -> int | None:
    """The job's memory request for this node.

    Slurm 22.05's plain `srun` leaves it out of the environment, so the controller may be asked.
    """
    job = read_allocation(os.environ)
    if job.request.node_mem_bytes or job.step_tasks > _MOST_ASKING_TASKS:
        return job.request.node_mem_bytes
    for known in ask_controller([job.job_id]) or []:
        mem_bytes = known.request.mem_bytes
        nodes = known.request.nodes
        cpus = known.request.cpus
        if mem_bytes and nodes and cpus:  # It was requested by node or by CPU.
            return min(mem_bytes // nodes, mem_bytes * (job.request.node_cpus or cpus) // cpus)
    return None
