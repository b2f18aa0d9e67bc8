"""What a recording says of its job: whose it is, its name, and what it ran on."""

import os
from collections.abc import Mapping

from slurm_profile.model.recording import LAUNCH, Header
from slurm_profile.slurm.environment import Allocation
from slurm_profile.system.gpu_vendors import VISIBLE_VARIABLES
from slurm_profile.system.program_names import (
    CONTAINER_RUNTIMES,
    INTERPRETERS,
    LAUNCHERS,
    SHELLS,
    find_script,
    program_in,
    runs_scripts,
)
from slurm_profile.system.secrets import Masked, is_secret, masked_name
from slurm_profile.version import __version__

# Slurm names a job after its first word, which says nothing when it is one of these.
_EMPTY_NAMES = {
    "profjob",
    "wrap",
    "sbatch",
    "interactive",
    "bash",
    "sh",
    "env",
    "python",
    "python3",
}
# Of the environment, only these are stored.
ALLOWED_VARIABLES = (
    "OMP_NUM_THREADS",
    "OMP_PROC_BIND",
    "OMP_PLACES",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    *VISIBLE_VARIABLES,
    "CONDA_DEFAULT_ENV",
    "VIRTUAL_ENV",
)
_IMAGE_VARIABLES = ("APPTAINER_CONTAINER", "SINGULARITY_CONTAINER", "SLURM_CONTAINER")


def header_of(job: Allocation, command: str, name: str, user: str, start_time: float) -> Header:
    """The header of a recording of one command. Each recorder adds what only it knows."""
    return Header(
        cluster=job.cluster,
        job_id=job.job_id,
        job=job.job,
        attempt=job.attempt,
        step=job.step,
        node=job.node or os.uname().nodename.partition(".")[0],
        pid=os.getpid(),
        start_time=start_time,
        name=name,
        user=user,
        command=command,
        step_nodes=job.step_nodes,
        step_tasks=job.step_tasks,
        cpus=job.node_step_cpus or job.request.node_cpus,
        profjob_version=__version__,
    )


def workload_name(job_name: str | None, command: list[str]) -> str:
    if job_name and not (job_name in _EMPTY_NAMES and command):
        return masked_name(job_name)
    return program_name(command) if command else "job"


def program_name(command: list[str]) -> str:
    """`train.py` for `python -u train.py --fast`."""
    first = program_in(command[0])
    if first in ("profjob", "slurm_profile") and command[1:2] == ["kernel"] and command[2:]:
        return command[2]
    is_interpreter = first.rstrip("0123456789.") in INTERPRETERS
    if is_interpreter and (runs_scripts(first) or first in SHELLS):
        script, arguments = find_script(first, command[1:])
        if script:
            return program_name([script, *arguments])
    elif is_interpreter or first in LAUNCHERS:
        for index, word in enumerate(command[1:], 1):
            plain = not (word.startswith("-") or "=" in word or word.isdigit())
            if first in LAUNCHERS:  # Their options take values, as in `-p large`.
                paths = (os.path.join(folder, word) for folder in (".", *os.get_exec_path()))
                plain = plain and (word[:2] == "./" or any(map(_is_program, paths)))
            if plain and not is_secret(command[index - 1], word):
                return program_name(command[index:])
    return first or "command"


def surroundings(
    machine: dict[str, str], environment: Mapping[str, str], command: list[str]
) -> dict[str, dict[str, str]]:
    """The details of the kinds `machine`, `environment` and `launch`."""
    machine = dict(machine)
    images = [environment.get(name) for name in _IMAGE_VARIABLES]
    if any(os.path.basename(word) in CONTAINER_RUNTIMES for word in command):
        images += [w for w in command if w.endswith(".sif") or w.startswith("docker://")]
    if image := next(filter(None, images), None):
        machine["container"] = Masked([], {"image": image}).labels["image"]
    if modules := environment.get("LOADEDMODULES"):
        machine["modules"] = modules.replace(":", " ")
    mpi = None
    if "PMIX_RANK" in environment:
        mpi = "pmix"
    elif "PMI_FD" in environment:
        mpi = "pmi2"
    return {
        "machine": machine,
        "environment": {
            name: environment[name] for name in ALLOWED_VARIABLES if name in environment
        },
        LAUNCH: {"mpi": mpi} if mpi and "SLURM_STEP_NUM_TASKS" in environment else {},
    }


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)
