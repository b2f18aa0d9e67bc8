"""Which step each process of the node belongs to, from one look at /proc for all jobs."""

import contextlib
import os
import time

from slurm_profile.collectors.kernel_files import (
    field_after,
    read_bytes,
    read_text,
)
from slurm_profile.collectors.processes.process import Stat, read_environment, read_stat
from slurm_profile.record.agent.registry import Registration
from slurm_profile.slurm.stepd import STEPD, read_title
from slurm_profile.system.files import list_folder
from slurm_profile.text.units import parse_count

# A new slurmstepd names its step within moments. One that does not is a helper of Slurm's.
_UNTITLED_S = 60
# A slurmstepd begins as a fork of slurmd. So a process that has yet to start its own program is
# looked at again for this long.
_STARTING_S = 5


class Stepd:
    """A step's slurmstepd, and the live processes that descend from it, parents first."""

    def __init__(self, pid: int, start_ticks: int) -> None:
        self.pid = pid
        self.start_ticks = start_ticks
        self.job_id = self.step = ""
        self.pids: dict[int, int] = {}  # Each with its start, which tells a reused id.
        self.seen_s = time.monotonic()


def open_files(stepd: Stepd, proc: str = "/proc") -> set[str]:
    """The names of what a slurmstepd has open."""
    names = set()
    for number in list_folder(f"{proc}/{stepd.pid}/fd"):
        with contextlib.suppress(OSError):
            names.add(os.readlink(f"{proc}/{stepd.pid}/fd/{number}"))
    return names


class StepScan:
    def __init__(self, proc: str = "/proc") -> None:
        self.stepds: dict[int, Stepd] = {}
        self._proc = proc
        self._owners: dict[int, Stepd] = {}
        self._untitled: list[Stepd] = []
        self._listed: set[str] = set()
        self._last_pids: list[bytes] = []
        self._starting: dict[int, float] = {}

    def scan(self) -> set[Stepd]:
        """Look for new processes, and return the steps that are new or have a new task."""
        news = self._read_titles()
        # One more look after each change finds a process that had its id but was not yet listed.
        last = read_bytes(f"{self._proc}/loadavg").split()[4:5]
        if last and self._last_pids == last * 2:
            return news
        self._last_pids = [*self._last_pids[-1:], *last]
        names = set(list_folder(self._proc))
        for pid in map(int, filter(str.isdigit, self._listed - names)):
            if owner := self._owners.pop(pid, None):
                owner.pids.pop(pid, None)
                self.stepds.pop(pid, None)
        pids = map(int, filter(str.isdigit, names - self._listed))
        self._listed = names
        found = [(pid, stat) for pid in pids if (stat := read_stat(pid, self._proc))]
        for pid, stat in sorted(found, key=lambda pair: (pair[1].start_ticks, pair[0])):
            if (owner := self._place(pid, stat)) and owner.job_id and stat.parent == owner.pid:
                news.add(owner)
        self._look_again([pid for pid, stat in found if _is_starting(stat)])
        return news | self._read_titles()

    def job_of(self, stepd: Stepd, running: list[Registration]) -> Registration | None:
        """The job of a step. On a host that plays several nodes or clusters, ids may repeat."""
        jobs = [job for job in running if job.job_id == stepd.job_id]
        if len({job.node for job in jobs}) > 1:
            node = self._node_of(stepd)
            jobs = [job for job in jobs if job.node == node]
        if len({job.cluster for job in jobs}) > 1:
            jobs = [job for job in jobs if any(self._is_of(pid, job) for pid in stepd.pids)]
        return jobs[-1] if jobs else None

    def _look_again(self, starting: list[int]) -> None:
        """Have the next scan take these processes for new, unless they have a step."""
        now_s = time.monotonic()
        unplaced = [pid for pid in starting if pid not in self._owners]
        self._starting = {pid: self._starting.get(pid, now_s) for pid in unplaced}
        for pid, seen_s in self._starting.items():
            if now_s - seen_s < _STARTING_S:
                self._listed.discard(str(pid))

    def _is_of(self, pid: int, job: Registration) -> bool:
        """Whether a process names that job's cluster. Only the job's own user is believed."""
        if self._user_of(pid) != str(job.user.uid).encode():
            return False
        return read_environment(pid, self._proc).get("SLURM_CLUSTER_NAME") == job.cluster

    def _node_of(self, stepd: Stepd) -> str | None:
        """A step's node on a host that plays several, from its socket's name `NODE_JOB.STEP`."""
        links = open_files(stepd, self._proc)
        for words in map(str.split, read_text(f"{self._proc}/net/unix").splitlines()):
            if len(words) > 7 and f"socket:[{words[6]}]" in links:
                node, found, _ = os.path.basename(words[7]).rpartition(f"_{stepd.job_id}.")
                if found:
                    return node
        return None

    def _place(self, pid: int, stat: Stat) -> Stepd | None:
        owner = self._owners.get(stat.parent)
        if owner and not (owner.job_id or read_title(owner.pid, self._proc)):
            owner = None  # slurmstepd forks to leave slurmd, before it has a step.
        # Any user can give a process this name and any title, but not Slurm's own user id.
        if not owner and stat.name == STEPD and self._user_of(pid) == str(os.getuid()).encode():
            owner = self.stepds[pid] = Stepd(pid, stat.start_ticks)
            self._untitled.append(owner)
        elif owner := owner or self._owners.get(stat.group) or self._step_of_orphan(pid, stat):
            owner.pids[pid] = stat.start_ticks
        if owner:
            self._owners[pid] = owner
        return owner

    def _step_of_orphan(self, pid: int, stat: Stat) -> Stepd | None:
        """The step of a process that has left its task's tree and group, from its variables."""
        if not (self.stepds and stat.virtual_bytes):
            return None
        task = parse_count(read_environment(pid, self._proc).get("SLURM_TASK_PID")) or 0
        owner = self._owners.get(task)
        return owner if owner and self._user_of(pid) == self._user_of(task) else None

    def _user_of(self, pid: int) -> bytes:
        return field_after(read_bytes(f"{self._proc}/{pid}/status"), b"\nUid:")

    def _read_titles(self) -> set[Stepd]:
        titled = set()
        for stepd in self._untitled:
            if title := read_title(stepd.pid, self._proc):
                stepd.job_id, stepd.step = title
                titled.add(stepd)
        self._untitled = [
            stepd
            for stepd in self._untitled
            if not stepd.job_id
            and stepd.pid in self.stepds
            and time.monotonic() - stepd.seen_s < _UNTITLED_S
        ]
        return titled


def _is_starting(stat: Stat) -> bool:
    is_kernel_thread = not stat.virtual_bytes
    return stat.is_in_exec or (stat.forked and not is_kernel_thread)
