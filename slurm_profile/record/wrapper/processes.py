"""How the wrapper finds a job's processes: they are its descendants, and its fellow tasks'."""

import os
import time

from slurm_profile.collectors.base import Reading
from slurm_profile.collectors.cgroup import Cgroup
from slurm_profile.collectors.kernel_files import TICK_S
from slurm_profile.collectors.processes.process import Stat, cpu_clock_s, read_memory, read_stat
from slurm_profile.collectors.processes.tree import COUNT_FIELDS, ProcessTree
from slurm_profile.record.children import Children
from slurm_profile.record.usage import Found, Processes

# How long we may take to start: on a local disk, and on a struggling network file system.
_PROMPT_START_S = 1
_SLOW_START_S = 30
# `bin/profjob` runs a command too, to see whether our Python starts.
_LAUNCHER_CPU_S = 0.03


class WorkloadProcesses(Processes):
    """The wrapper's descendants, and those of `stepd`, the parent of any other tasks it records.

    `cgroup` is the step's, which is the workload's own only if we record the `whole_step`.
    """

    ended_mark_bytes: int | None = 0

    def __init__(
        self,
        children: Children,
        stepd: int | None,
        cgroup: Cgroup | None,
        whole_step: bool,
        started_s: float,
    ) -> None:
        self._children = children
        self._stepd = stepd
        self.roots = list(filter(None, (os.getpid(), stepd)))
        self._tree = ProcessTree(self.roots, children.is_helper)
        if stepd:
            self._tree.unreadable_roots.add(stepd)
        self.members = self._tree.members
        self.cgroup = cgroup
        # The workload began as a copy of us, so a high-water mark this low says nothing.
        self._inherited_bytes = read_memory(os.getpid()).peak_bytes
        # A script that did other work and then became us has left that work in the step's totals.
        joined_late = _worked_before(started_s)
        self.shares_cgroup = joined_late or not whole_step
        self.since_time = _job_start_time()
        self._earlier: Reading | None = None if joined_late else {}

    def refresh(self, clock_s: float, thorough: bool) -> Found:
        # What has left the tree is read first: a process that leaves meanwhile is then missed
        # for one reading, and never counted twice.
        reading = self._children.reaped()
        stepd = read_stat(self._stepd) if self._stepd else None
        reaped = self._children.take_latest()
        changed = self._tree.refresh(thorough)
        others = self._ended_tasks(stepd)
        if self._earlier is None:
            live = zip(COUNT_FIELDS, self._tree.counts_under(self._stepd), strict=True)
            self._earlier = {name: value + others.get(name, 0) for name, value in live}
        for name, value in zip(COUNT_FIELDS, self._tree.counts(), strict=True):
            if name in reading:
                reading[name] += value + others.get(name, 0) - self._earlier.get(name, 0)
        if self._tree.cpu_wait_s is not None:
            reading["cpu_wait_s"] = self._tree.cpu_wait_s
        reading["context_switches"] = max(
            reading["context_switches"], self._tree.context_switches or 0
        )
        if self._children.high_water_bytes > self._inherited_bytes:
            self.ended_mark_bytes = self._children.high_water_bytes
        self.unwaited = self._tree.unwaited
        tasks = [member for member in changed if member.stat.parent in self.roots]
        return Found(reading, changed, tasks, reaped)

    def overhead(self) -> tuple[float, int]:
        return self.own_cpu_s(), read_memory(os.getpid()).anon_bytes + self._helpers_bytes()

    def own_cpu_s(self) -> float:
        ended_s = self._children.helpers_cpu_s
        live_s = sum(cpu_clock_s(pid) or 0 for pid in self._children.live_helpers())
        return time.process_time() + ended_s + live_s

    def own_mem_bytes(self) -> int | None:
        """The recorder's peak memory, plus what its helpers now hold."""
        return read_memory(os.getpid()).peak_bytes + self._helpers_bytes() or None

    def _helpers_bytes(self) -> int:
        return sum(read_memory(pid).anon_bytes for pid in self._children.live_helpers())

    def _ended_tasks(self, stepd: Stat | None) -> Reading:
        """The use of the other tasks that slurmstepd has waited for."""
        if not self._stepd:
            return {}
        seen = dict(zip(COUNT_FIELDS, self._tree.handed_to[self._stepd], strict=True))
        seen_s = seen["cpu_user_s"] + seen["cpu_system_s"]
        if stepd and stepd.children_user_s + stepd.children_system_s >= seen_s:
            seen |= {"cpu_user_s": stepd.children_user_s, "cpu_system_s": stepd.children_system_s}
        if stepd:
            seen["minor_faults"] = stepd.children_faults
        return seen


def _job_start_time() -> float:
    """When the script that we are in began, or else we did.

    It is a tick early, since files take their times from the last tick.
    """
    task = os.environ.get("SLURM_TASK_PID", "")
    stat = (task.isdecimal() and read_stat(int(task))) or read_stat(os.getpid())
    age_s = stat.age_s() if stat else 1
    return time.time() - age_s - TICK_S


def _worked_before(started_s: float) -> bool:
    """Whether this process was a working script before it started the workload."""
    stat = read_stat(os.getpid())
    if stat is None:
        return False
    ran_commands = stat.children_user_s + stat.children_system_s > _LAUNCHER_CPU_S
    longest_start_s = _PROMPT_START_S if ran_commands else _SLOW_START_S
    return stat.age_s() - (time.monotonic() - started_s) > longest_start_s
