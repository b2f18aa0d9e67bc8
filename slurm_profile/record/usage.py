"""A job's use on one node: from its cgroup where it has one, and from its processes."""

import contextlib
import os
from typing import NamedTuple, Protocol

from slurm_profile.collectors.base import Reading
from slurm_profile.collectors.cgroup import Cgroup
from slurm_profile.collectors.processes.commands import CommandTally
from slurm_profile.collectors.processes.levels import Levels
from slurm_profile.collectors.processes.memory import peak_without_cache
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.model.metrics import SUM
from slurm_profile.model.usage import UNLABELLED

CPU = ("cpu_user_s", "cpu_system_s")
_AMOUNTS = {name for name, metric in UNLABELLED.metrics.items() if metric.over_time == SUM}

# How far each set of counters has been added up, by a name for the set.
Counted = dict[str, Reading]


class Found(NamedTuple):
    """One look at a job's processes: the use of all so far, and what is new.

    `tasks` are those of `changed` that the job began with, and not their children. `ended` has the
    id, name and CPU time of any that were only seen as they ended.
    """

    amounts: Reading
    changed: list[Member]
    tasks: list[Member]
    ended: list[tuple[int, str, float]]


class Processes(Protocol):
    """A way to find a job's processes. It is all that differs between the wrapper and the agent."""

    members: dict[int, Member]
    cgroup: Cgroup | None
    # Whether the cgroup holds other work too. Then only its kills are ours to report.
    shares_cgroup: bool = False
    # The largest resident size of any that has ended, if that is known.
    ended_peak_bytes: int = 0
    # Whether all of them have been stopped since the look before.
    stood_still: bool = False

    def refresh(self, clock_s: float, thorough: bool) -> Found: ...

    def overhead(self) -> tuple[float, int]:
        """The CPU time and the memory that the cgroup counts, but that are not the job's."""


class JobUsage:
    """A job's use, from the best source that there is for each figure.

    It leaves out what has been `counted`, as by an earlier recording of the job.
    """

    def __init__(self, processes: Processes, counted: Counted | None = None) -> None:
        self.processes, self.commands = processes, CommandTally()
        self.cores: set[int] = set()
        self.sources = {"cpu": "process tree", "memory": "process tree", "io": "process tree"}
        self._counted, self._levels = {} if counted is None else counted, Levels()
        self._in_cgroup: Reading = {}
        if processes.cgroup and processes.shares_cgroup:
            self._read_cgroup(processes.cgroup, {})
            self.start_from_now()

    def start_from_now(self) -> None:
        """Leave out what the cgroup has counted so far."""
        self._in_cgroup = {}

    def read(self, clock_s: float, thorough: bool = False) -> Reading:
        processes = self.processes
        reading, changed, tasks, ended = processes.refresh(clock_s, thorough)
        self.commands.update(processes.members, changed, ended)
        for task in tasks:
            with contextlib.suppress(OSError):
                self.cores |= os.sched_getaffinity(task.pid)
        if processes.cgroup:
            self._read_cgroup(processes.cgroup, reading)
        self._levels.complete(reading, processes.members, changed)
        return reading

    def mem_peak_bytes(self) -> int | None:
        """Also counts the peaks of ended processes, which say how high but not when."""
        ended_bytes = peak_without_cache(self.processes.ended_peak_bytes, self._levels.mapped_bytes)
        return max(ended_bytes, self._levels.peak_bytes) or None

    def _read_cgroup(self, cgroup: Cgroup, reading: Reading) -> None:
        """It has the steps that were too short to see, and the processes that left their tree.

        Slurm removes it whenever the job has no step on the node, and may then make it anew.
        """
        key, found = f"cgroup:{cgroup.identity()}", cgroup.read()
        for old in [k for k in self._counted if k.startswith("cgroup:") and k != key and found]:
            del self._counted[old]
        amounts = {name: found.pop(name) for name in _AMOUNTS.intersection(found)}
        add_up(self._counted.setdefault(key, {}), amounts, self._in_cgroup)
        amounts, source = dict(self._in_cgroup), f"cgroup v{cgroup.version}"
        if self.processes.shares_cgroup:
            reading |= {name: amounts[name] for name in amounts.keys() & {"oom_kills"}}
            return
        overhead_s, overhead_bytes = self.processes.overhead()
        if cpu := {name: amounts.pop(name) for name in CPU if name in amounts}:
            self.sources["cpu"], used_s = source, sum(cpu.values())
            # Its counter can be reset, and a process can be moved out of it.
            if used_s - overhead_s > sum(reading[name] for name in CPU):
                reading |= {name: s * (used_s - overhead_s) / used_s for name, s in cpu.items()}
        reading |= {name: max(value, reading.get(name, 0)) for name, value in amounts.items()}
        if "mem_bytes" in found:
            self.sources["memory"] = source
            self._levels.take_cgroup(found, reading, overhead_bytes)
        reading |= found


def add_up(counted: Reading, now: Reading, total: Reading) -> Reading:
    """Add to `total` how far counters have gone on from where they were `counted`. Returns that."""
    added = dict.fromkeys(now, 0.0)
    for name, value in now.items():
        if (more := value - counted.get(name, 0)) > 0:
            counted[name], added[name] = value, more
        total[name] = total.get(name, 0) + added[name]
    return added
