"""The processes on a GPU, whose they are, and what part of its use is ours."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from slurm_profile.collectors.gpu.nvidia.counters import LARGEST_VALUE
from slurm_profile.collectors.gpu.nvidia.nvml import UNSUPPORTED, Device, NvmlError
from slurm_profile.collectors.kernel_files import field_after, read_bytes
from slurm_profile.collectors.processes.process import read_stat
from slurm_profile.slurm.stepd import STEPD, read_title

# Ours; our job's but another recording's; another job's; nobody's; and one that we can't place.
OWN, JOB, OTHER, MPS_SERVER, UNPLACED = "own", "job", "other", "server", "unplaced"
_SERVER_NAME = "nvidia-cuda-mps"  # As the kernel cuts it short.
_MOST_REMEMBERED = 4096


class GpuProcess(NamedTuple):
    owner: str
    name: str
    mem_bytes: int | None
    under_mps: bool


class Owners:
    """Tells whose a process is. Ours descend from one of `roots`.

    Given the job's `user`, all of the job's are ours: its steps', and its user's that name it.
    """

    def __init__(
        self, roots: Iterable[int], job_id: str | None, proc: str = "/proc", user: int | None = None
    ) -> None:
        self._roots, self._proc = set(roots), proc
        self._job_id, self._user = job_id, user
        self._job_entry = f"SLURM_JOB_ID={job_id}".encode() if job_id else None
        self._known: dict[int, tuple[int, str, str]] = {}
        self._seen_own = user is not None  # The agent is in no container.

    def of(self, pid: int) -> tuple[str, str]:
        """Its owner and its name. An ended process is remembered: its use is reported late."""
        stat, known = read_stat(pid, self._proc), self._known.get(pid)
        if known and (stat is None or stat.start_ticks == known[0]):
            return known[1:]
        if stat is None:
            # Inside a container the driver may give the host's ids, for our own processes too.
            return OTHER if self._seen_own or _exists(pid) else UNPLACED, ""
        if stat.name.startswith(_SERVER_NAME):
            owner = MPS_SERVER
        elif self._descends(stat.parent):
            owner, self._seen_own = OWN, True
        else:
            entries = read_bytes(f"{self._proc}/{pid}/environ", whole=True).split(b"\0")
            owner = JOB if self._job_entry in entries else OTHER
            if self._user is not None:
                status = read_bytes(f"{self._proc}/{pid}/status")
                ours = owner == JOB and field_after(status, b"\nUid:") == str(self._user).encode()
                owner = OWN if ours else OTHER
        if len(self._known) >= _MOST_REMEMBERED:
            self._known.clear()
        self._known[pid] = (stat.start_ticks, owner, stat.name)
        return owner, stat.name

    def _descends(self, pid: int) -> bool:
        while pid not in self._roots:
            if pid <= 1 or (stat := read_stat(pid, self._proc)) is None:
                return False
            if self._user is not None and stat.name == STEPD:
                title = read_title(pid, self._proc)
                return title is not None and title[0] == self._job_id
            pid = stat.parent
        return True


def processes_on(device: Device, owners: Owners) -> dict[int, GpuProcess]:
    """Those that compute on it, and those of ours that draw. A desktop is no neighbour."""
    computing, clients = device.get("ComputeRunningProcesses"), _listed(device, "MPSCompute")
    drawing = [p for p in _listed(device, "Graphics") if owners.of(p.pid)[0] == OWN]
    under_mps = {client.pid for client in clients}
    found = {
        p.pid: GpuProcess(*owners.of(p.pid), _size(p.usedGpuMemory), p.pid in under_mps)
        for p in (*drawing, *clients, *computing)
    }
    if any(process.owner == MPS_SERVER for process in found.values()) and not under_mps:
        return {pid: process._replace(under_mps=True) for pid, process in found.items()}
    return found


def own_share(device: Device, owners: Owners, since_us: int) -> float:
    """Our part of the time that kernels ran since then. Raises NvmlError if the driver has none."""
    busy = dict.fromkeys((True, False), 0)
    for sample in device.get("ProcessUtilization", since_us):
        if sample.pid and sample.smUtil <= 100:
            busy[owners.of(sample.pid)[0] == OWN] += sample.smUtil
    return busy[True] / (sum(busy.values()) or 1)


def _listed(device: Device, kind: str) -> list[Any]:
    try:
        return list(device.get(f"{kind}RunningProcesses"))
    except NvmlError as error:
        if error.code in UNSUPPORTED:
            return []
        raise


def _size(used_bytes: int | None) -> int | None:
    return used_bytes if used_bytes is None or used_bytes <= LARGEST_VALUE else None


def _exists(pid: int) -> bool:
    """Also true of another user's process that `hidepid` keeps out of /proc."""
    try:
        os.getpgid(pid)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return pid > 0
