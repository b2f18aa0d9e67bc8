"""What /proc says of a task's process: its rank, its input, and its links to other processes.

None of the process's own files is touched, so a file system that hangs can't hold this up.
"""

import os
import zlib
from typing import NamedTuple

from slurm_profile.collectors.kernel_files import read_bytes
from slurm_profile.collectors.processes.process import read_command, read_environment, read_stat
from slurm_profile.system.files import list_folder, opened_as, socket_protocol
from slurm_profile.system.program_names import MPI_DAEMONS, MPI_LAUNCHERS, MPI_RANK_VARIABLES

_LAUNCHERS = ("slurmstepd", *MPI_LAUNCHERS, *MPI_DAEMONS)
# Launchers give each task or node its own values of these. The shell sets the last two.
_OWN_PREFIXES = ("SLURM", "PMI", "OMPI_", "ORTE_", "PRTE_", "HYDRA_", "MPI_LOCAL", "I_MPI_")
_OWN_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
    "HOSTNAME",
    "TMPDIR",  # If it is not set, Slurm sets it for the first task of a node alone.
    "SHLVL",
    "_",
)
# Sockets of these kinds are used within one program too, by its workers and by GPUs' drivers.
_LOCAL_SOCKETS = (b"UNIX", b"NETLINK")
_FABRICS = ("/dev/infiniband/", "/dev/cxi", "/dev/hfi", "/dev/kgni", "/dev/xpmem", "/dev/knem")
_NO_FILES = ("/dev/", "/proc/", "/sys/")
# Slurm's `--output` can give each task a file of its own, whatever the task does.
_OUTPUT_STREAMS = (1, 2)
# Looking at more descriptors than this would cost too much, so such a process is not judged.
_MOST_DESCRIPTORS = 256
# A process that has any of these may exchange data: MPI under any name, or what starts its ranks.
_EXCHANGE_LIBRARIES = (b"/libmpi", b"/libpmi")


class Place(NamedTuple):
    """A task's place among those that were started together."""

    launch: str
    task: int
    tasks: int


def is_launcher(name: str) -> bool:
    """Whether each child of a process of this name is a task."""
    return name.startswith(_LAUNCHERS)


def place_of(pid: int, parent: int, parent_name: str) -> Place | None:
    """The place of a task, given its first process. None unless it is one of several."""
    env = read_environment(pid)
    launch = env.get("SLURM_STEP_ID", "")
    names = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
    if is_launcher(parent_name) and not parent_name.startswith("slurm"):
        launch = f"mpirun {env.get('PMIX_NAMESPACE', parent)}"
        names = next((pair for pair in MPI_RANK_VARIABLES if pair[0] in env), ("", ""))
    task, tasks = (env.get(name, "") for name in names)
    if not (launch and task.isdecimal() and tasks.isdecimal()) or int(tasks) < 2:
        return None
    return Place(launch, int(task), int(tasks))


def lineage(pid: int) -> list[int]:
    """A process and its ancestors, up to the first process of its task."""
    pids = []
    while pid > 1 and (stat := read_stat(pid)) and not is_launcher(stat.name):
        pids.append(pid)
        pid = stat.parent
    return pids


def command_checksum(pid: int) -> int | None:
    """A checksum of a process's command, folder and environment. None if they can't be read."""
    command = read_command(pid)
    try:
        folder = os.readlink(f"/proc/{pid}/cwd")
    except OSError:
        return None
    if not command:
        return None
    variables = sorted(
        f"{name}={value}"
        for name, value in read_environment(pid).items()
        if not name.startswith(_OWN_PREFIXES) and name not in _OWN_VARIABLES
    )
    return zlib.crc32(os.fsencode("\0".join([*command, folder, *variables])))


def open_files(pid: int) -> dict[int, str] | None:
    """A process's open files by descriptor. None if it may be exchanging data over a network."""
    descriptors = list_folder(f"/proc/{pid}/fd")
    if len(descriptors) > _MOST_DESCRIPTORS:
        return None
    files = {}
    for descriptor in map(int, descriptors):
        name = opened_as(pid, descriptor)
        if name.startswith(_FABRICS):
            return None
        if name.startswith("socket:") and _is_network_socket(pid, descriptor):
            return None
        if _is_file(name) and descriptor not in _OUTPUT_STREAMS:
            files[descriptor] = name
    return files


def holds_write_lock(pid: int, descriptor: int) -> bool:
    return b" WRITE " in read_bytes(f"/proc/{pid}/fdinfo/{descriptor}")


def shared_memory(pid: int) -> set[bytes] | None:
    """The device and inode of each shared mapping that a process may write. None if it has MPI."""
    maps = read_bytes(f"/proc/{pid}/maps", whole=True)
    if any(library in maps for library in _EXCHANGE_LIBRARIES):
        return None
    found = set()
    for line in maps.splitlines():
        if b" rw-s " not in line:
            continue
        device, inode, *path = line.split()[3:]
        name = b" ".join(path)
        is_device = name.startswith(b"/dev/") and not name.startswith(b"/dev/shm/")
        if name.startswith(b"/") and not is_device:
            found.add(device + b" " + inode)
    return found


def _is_file(name: str) -> bool:
    """Whether it is a file that has a name. Scratch files without one differ in every run."""
    if name.endswith(" (deleted)"):
        return False
    return name.startswith("/dev/shm/") or (name[:1] == "/" and not name.startswith(_NO_FILES))


def _is_network_socket(pid: int, descriptor: int) -> bool:
    protocol = socket_protocol(pid, descriptor)
    return protocol is not None and not protocol.startswith(_LOCAL_SOCKETS)
