"""The workload's use, from the best source that there is for each figure."""

import os
import time

from slurm_profile.collectors.cgroup import Cgroup
from slurm_profile.collectors.kernel_files import TICK_S, Reading
from slurm_profile.collectors.processes.commands import CommandTally
from slurm_profile.collectors.processes.levels import Levels
from slurm_profile.collectors.processes.memory import peak_without_cache
from slurm_profile.collectors.processes.process import Stat, cpu_clock_s, read_memory, read_stat
from slurm_profile.collectors.processes.tree import COUNT_FIELDS, Member, ProcessTree
from slurm_profile.record.children import Children

# How long we may take to start: on a local disk, and on a struggling network file system.
_PROMPT_START_S, _SLOW_START_S = 1, 30


class WorkloadUsage:
    """`stepd` is the parent of the other tasks, if we record for any.

    `cgroup` is the step's. Unless we record the `whole_step`, only its kills are ours to report.
    """

    def __init__(
        self,
        children: Children,
        stepd: int | None,
        cgroup: Cgroup | None,
        whole_step: bool,
        started_s: float,
    ) -> None:
        self.commands = CommandTally()
        self.cores: set[int] = set()
        self.sources = {"cpu": "process tree", "memory": "process tree", "io": "process tree"}
        self._children, self._stepd = children, stepd
        self._cgroup = cgroup
        self._tree = ProcessTree(filter(None, (os.getpid(), stepd)), children.is_helper)
        self._levels = Levels()
        # The workload began as a copy of us, so a high-water mark this low says nothing.
        self._inherited_bytes = read_memory(os.getpid()).peak_bytes
        # A script that did other work and then became us has left that work in the step's totals.
        joined_late = _worked_before(started_s)
        self._whole_step = whole_step and not joined_late
        self._earlier: Reading | None = None if joined_late else {}
        self._earlier_kills = (
            0 if self._whole_step or not cgroup else cgroup.read().get("oom_kills", 0)
        )

    def read(self, thorough: bool = False) -> Reading:
        # What has left the tree is read first: a process that leaves meanwhile is then missed
        # for one reading, and never counted twice.
        reading = self._children.reaped()
        stepd = read_stat(self._stepd) if self._stepd else None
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
        self._tally(changed)
        if self._cgroup:
            reading |= self._read_cgroup(self._cgroup, reading)
        self._levels.complete(reading, self._tree.members, changed)
        return reading

    def mem_peak_bytes(self) -> int | None:
        """Also counts the marks of ended processes, which say how high but not when."""
        ended_bytes = self._children.high_water_bytes
        if ended_bytes <= self._inherited_bytes:
            ended_bytes = 0
        ended_bytes = peak_without_cache(ended_bytes, self._levels.mapped_bytes)
        return max(ended_bytes, self._levels.peak_bytes) or None

    def own_cpu_s(self) -> float:
        ended_s = self._children.helpers_cpu_s
        live_s = sum(cpu_clock_s(pid) or 0 for pid in self._children.live_helpers())
        return time.process_time() + ended_s + live_s

    def own_mem_bytes(self) -> int | None:
        """Our peak, and what our helpers now hold."""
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
        return seen

    def _tally(self, changed: list[Member]) -> None:
        ended = self._children.ended
        self.commands.update(self._tree.members, changed, [ended.pop() for _ in range(len(ended))])
        for member in changed:
            if member.stat.parent in self._tree.handed_to:
                try:
                    self.cores |= os.sched_getaffinity(member.pid)
                except OSError:
                    continue

    def _read_cgroup(self, cgroup: Cgroup, tree: Reading) -> Reading:
        found = cgroup.read()
        if not self._whole_step:
            kills = found.get("oom_kills")
            return {} if kills is None else {"oom_kills": kills - self._earlier_kills}
        source = f"cgroup v{cgroup.version}"
        if "cpu_user_s" in found:
            self.sources["cpu"] = source
            used_s = found["cpu_user_s"] + found["cpu_system_s"]
            share = max(1 - self.own_cpu_s() / used_s, 0) if used_s else 0
            found["cpu_user_s"] *= share
            found["cpu_system_s"] *= share
            # Its counter can be reset, and a process can be moved out of it.
            if used_s * share < tree["cpu_user_s"] + tree["cpu_system_s"]:
                del found["cpu_user_s"], found["cpu_system_s"]
        if "mem_bytes" in found:
            self.sources["memory"] = source
            own_bytes = read_memory(os.getpid()).anon_bytes + self._helpers_bytes()
            self._levels.take_cgroup(found, tree, own_bytes)
        return found


def _worked_before(started_s: float) -> bool:
    """Whether this process was a working script before it started the workload."""
    stat = read_stat(os.getpid())
    if stat is None:
        return False
    age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - stat.start_ticks * TICK_S
    ran_commands = stat.children_user_s + stat.children_system_s > 0
    return age_s - (time.monotonic() - started_s) > (
        _PROMPT_START_S if ran_commands else _SLOW_START_S
    )
