"""Work out whose recording this is: the job, its name, and any wrapper around this one."""

import os
import pwd
import zlib
from collections.abc import Mapping

from slurm_profile import __version__
from slurm_profile.collectors.kernel_files import read_bytes
from slurm_profile.collectors.machine import read_machine
from slurm_profile.collectors.processes.process import read_stat
from slurm_profile.model.recording import (
    LOCAL_CLUSTER,
    SCOPE_COMMAND,
    SCOPE_STEP,
    Detail,
    Header,
    details_of,
)
from slurm_profile.record import secrets
from slurm_profile.record.wrapper.options import Options
from slurm_profile.slurm import task
from slurm_profile.slurm.environment import Allocation, Request, read_allocation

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
_RUNNERS = {"python", "bash", "sh", "Rscript", "julia", "perl", "env", "time", "uv"}
LAUNCHERS = {"srun", "mpirun", "mpiexec"}
_IMAGE_VARIABLES = ("APPTAINER_CONTAINER", "SINGULARITY_CONTAINER", "SLURM_CONTAINER")


def describe(command: list[str], options: Options, start_time: float) -> tuple[Header, Request]:
    within_pid = _outer_wrapper()
    job = read_allocation(os.environ) if task.in_allocation() else _local(within_pid or os.getpid())
    header = Header(
        cluster=job.cluster,
        job_id=job.job_id,
        job=job.job,
        attempt=job.attempt,
        step=job.step,
        node=job.node or os.uname().nodename.partition(".")[0],
        pid=os.getpid(),
        start_time=start_time,
        name=options.name or workload_name(job.job_name, command),
        user=_user(),
        command=secrets.masked_command(command),
        scope=SCOPE_STEP if task.shares_recorder() else SCOPE_COMMAND,
        within_pid=within_pid,
        step_nodes=job.step_nodes,
        step_tasks=job.step_tasks,
        tasks=1 + task.other_local_tasks(),
        cpus=job.node_step_cpus or job.request.node_cpus,
        workdir=os.path.realpath("/proc/self/cwd"),
        profjob_version=__version__,
    )
    return header, job.request


def workload_name(job_name: str | None, command: list[str]) -> str:
    if job_name and not (job_name in _EMPTY_NAMES and command):
        return job_name
    return program_name(command) if command else "job"


def program_name(command: list[str]) -> str:
    """`train.py` for `python -u train.py --fast`."""
    first = os.path.basename(command[0])
    if first in ("profjob", "slurm_profile") and command[1:2] == ["kernel"] and command[2:]:
        return command[2]
    if first in LAUNCHERS or first.rstrip("0123456789.") in _RUNNERS:
        for index, word in enumerate(command[1:], 1):
            if word in ("-c", "-e") and first not in LAUNCHERS:
                break
            plain = not (word.startswith("-") or "=" in word or word.isdigit())
            if first in LAUNCHERS:  # Their options take values, as in `-p large`.
                paths = (os.path.join(folder, word) for folder in (".", *os.get_exec_path()))
                plain = plain and (word[:2] == "./" or any(map(_is_program, paths)))
            if plain and not secrets.is_secret_name(command[index - 1]):
                return program_name(command[index:])
    return first or "command"


def details(command: list[str], options: Options) -> list[Detail]:
    kinds = surroundings(read_machine(), os.environ, command)
    kinds["parameter"] = {
        key: secrets.MASK if secrets.is_secret_name(key) else secrets.masked(value)
        for key, value in options.parameters.items()
    }
    return details_of(kinds)


def surroundings(
    machine: dict[str, str], environment: Mapping[str, str], command: list[str]
) -> dict[str, dict[str, str]]:
    """The details of the kinds `machine` and `environment`."""
    machine = dict(machine)
    images = [environment.get(name) for name in _IMAGE_VARIABLES]
    images += [word for word in command if word.endswith(".sif") or word.startswith("docker://")]
    if image := next(filter(None, images), None):
        machine["container"] = secrets.masked(image)
    if modules := environment.get("LOADEDMODULES"):
        machine["modules"] = modules.replace(":", " ")
    return {"machine": machine, "environment": secrets.allowed_environment(environment)}


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def local_job_id(wrapper: int) -> str:
    """It comes from the outermost wrapper, so inner ones find it too."""
    stat = read_stat(wrapper)
    seed = f"{os.uname().nodename} {wrapper} {stat and stat.start_ticks}".encode()
    return f"local-{zlib.crc32(read_bytes('/proc/sys/kernel/random/boot_id') + seed):08x}"


def _local(wrapper: int) -> Allocation:
    job, cpus = local_job_id(wrapper), len(os.sched_getaffinity(0))
    request = Request(nodes=1, cpus=cpus, gpus=0, node_cpus=cpus, node_gpus=0)
    return Allocation(LOCAL_CLUSTER, job, job, 0, None, "main", 1, 1, None, cpus, request)


def _outer_wrapper() -> int | None:
    """The outermost ancestor that records us already, into the same store."""
    store = os.environb.get(b"PROFJOB_HOME")
    found, pid = None, os.getppid()
    while pid > 1 and (stat := read_stat(pid)) and not stat.name.startswith("slurm"):
        if _is_wrapper(read_bytes(f"/proc/{pid}/cmdline").split(b"\0")):
            entries = (e.partition(b"=") for e in read_bytes(f"/proc/{pid}/environ").split(b"\0"))
            if {name: value for name, _, value in entries}.get(b"PROFJOB_HOME") == store:
                found = pid
        pid = stat.parent
    return found


def _is_wrapper(words: list[bytes]) -> bool:
    """Whether this is Python running profjob with options, and not with a verb."""
    if not os.path.basename(words[0]).startswith((b"python", b"pypy")) or b"--" not in words:
        return False
    index = next(i for i, word in enumerate(words) if word == b"--" or (i and word[:1] != b"-"))
    named = os.path.basename(words[index]) in (b"profjob", b"slurm_profile")
    return named and words[index + 1].startswith(b"-")


def _user() -> str:
    if name := os.environ.get("SLURM_JOB_USER"):
        return name
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())
