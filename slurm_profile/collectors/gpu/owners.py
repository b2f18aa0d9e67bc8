"""The processes on a GPU, and whose they are."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from slurm_profile.collectors.cgroup import job_of
from slurm_profile.collectors.gpu.interface import Card
from slurm_profile.collectors.kernel_files import field_after, read_bytes
from slurm_profile.collectors.processes.process import read_environment, read_stat
from slurm_profile.slurm.stepd import STEPD, read_title
from slurm_profile.system.gpu_vendors import VENDORS

# Whose a process is: this recording's, another recording's of the same job, another job's, the MPS
# server, or unknown.
OWN, JOB, OTHER, MPS_SERVER, UNPLACED = "own", "job", "other", "server", "unplaced"
_SERVER_NAMES = tuple(filter(None, (vendor.server_name for vendor in VENDORS)))
_MOST_REMEMBERED = 4096


class GpuProcess(NamedTuple):
    owner: str
    name: str
    mem_bytes: int | None
    under_mps: bool


class Owners:
    """Tells whose a process is. This recording's descend from one of `roots`.

    The agent gives the job's `user` instead. Then all processes of the job's steps and cgroup are
    its own. Outside any job's cgroup, so are that user's which name the job in their variables.
    """

    def __init__(
        self,
        roots: Iterable[int],
        job_id: str | None,
        proc: str = "/proc",
        user: int | None = None,
        sys: str = "/sys",
    ) -> None:
        self._roots = set(roots)
        self._proc = proc
        self._sys = sys
        self._job_id = job_id
        self._user = user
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
        if stat.name.startswith(_SERVER_NAMES):
            owner = MPS_SERVER
        elif self._descends(stat.parent):
            owner = OWN
            self._seen_own = True
        else:
            owner = self._of_stranger(pid)
        if len(self._known) >= _MOST_REMEMBERED:
            self._known.clear()
        self._known[pid] = (stat.start_ticks, owner, stat.name)
        return owner, stat.name

    def _of_stranger(self, pid: int) -> str:
        """The owner of a process that descends from none of ours, as a daemon does not."""
        # A process that sets its title overwrites its variables, but stays in its cgroup.
        by_cgroup = job_of(pid, self._proc, self._sys)
        job_id = by_cgroup or read_environment(pid, self._proc).get("SLURM_JOB_ID")
        if not job_id or job_id != self._job_id:
            return OTHER
        if self._user is None:
            return JOB
        if by_cgroup:
            return OWN
        status = read_bytes(f"{self._proc}/{pid}/status")
        return OWN if field_after(status, b"\nUid:") == str(self._user).encode() else OTHER

    def _descends(self, pid: int) -> bool:
        while pid not in self._roots:
            if pid <= 1 or (stat := read_stat(pid, self._proc)) is None:
                return False
            if self._user is not None and stat.name == STEPD:
                title = read_title(pid, self._proc)
                return title is not None and title[0] == self._job_id
            pid = stat.parent
        return True


def processes_on(card: Card, owners: Owners) -> dict[int, GpuProcess]:
    """The processes that compute on a card, and ours that draw on it. A desktop is left out."""
    found = {
        p.pid: GpuProcess(*owners.of(p.pid), p.mem_bytes, p.under_server)
        for p in card.processes()
        if not p.only_draws or owners.of(p.pid)[0] == OWN
    }
    has_server = any(process.owner == MPS_SERVER for process in found.values())
    if has_server and not any(process.under_mps for process in found.values()):
        return {pid: process._replace(under_mps=True) for pid, process in found.items()}
    return found


def _exists(pid: int) -> bool:
    """Whether a process has this id, even one that `hidepid` keeps out of /proc."""
    try:
        os.getpgid(pid)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return pid > 0
