"""A job's use on one node: from its cgroup where it has one, and from its processes."""

import contextlib
import math
import os
from typing import NamedTuple, Protocol

from slurm_profile.collectors.base import Reading
from slurm_profile.collectors.cgroup import Cgroup
from slurm_profile.collectors.processes.commands import CommandTally
from slurm_profile.collectors.processes.ended_pages import Reaped
from slurm_profile.collectors.processes.levels import Levels
from slurm_profile.collectors.processes.streams import Streams
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.collectors.processes.unwaited import Unwaited
from slurm_profile.model.metrics import SUM
from slurm_profile.model.recording import CPU_DOUBT, MEMORY_DOUBT, is_much_more
from slurm_profile.model.usage import UNLABELLED
from slurm_profile.record.file_memory import FileMemory

CPU = ("cpu_user_s", "cpu_system_s")
_TREE = "process tree"
_AMOUNTS = {name for name, metric in UNLABELLED.metrics.items() if metric.over_time == SUM}
# With this much of it unseen, CPU time is unknown.
_UNSEEN_SHARE, _UNSEEN_S = 0.1, 0.2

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
    # Whether we wait for them, and so are told that size.
    learns_peaks: bool = False
    reaped: Reaped = Reaped(0, {})
    # How many were seen to end without being waited for.
    unwaited: int = 0
    # When the job began, if we run as its user and so may look for its files.
    since_time: float | None = None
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
        # The last look at the processes, with their own counts.
        self.found = Found({}, [], [], [])
        self.sources = dict.fromkeys(("cpu", "memory", "io"), _TREE)
        self._counted, self._levels = {} if counted is None else counted, Levels()
        self._in_cgroup: Reading = {}
        self._streams, self._file_memory = Streams(), FileMemory(processes.since_time)
        self._unwaited = Unwaited(watchful=processes.since_time is not None)
        self._cpu_s, self._is_placed = 0.0, False
        # The most memory that was seen in a cgroup which holds other work too.
        self.shared_cgroup_bytes: int | None = None
        if processes.cgroup and processes.shares_cgroup:
            self._read_cgroup(processes.cgroup, {})
            self.start_from_now()

    def start_from_now(self) -> None:
        """Leave out what the cgroup has counted so far."""
        self._in_cgroup = {}

    def read(self, clock_s: float, thorough: bool = False) -> Reading:
        processes = self.processes
        self._unwaited.read_clock()
        self.found = processes.refresh(clock_s, thorough)
        (_, changed, tasks, ended), reading = self.found, dict(self.found.amounts)
        members = processes.members
        self.commands.update(members, changed, ended)
        for task in tasks:
            with contextlib.suppress(OSError):
                self.cores |= os.sched_getaffinity(task.pid)
        if tasks and not self._is_placed:
            self._is_placed = True
            self._streams.note_folder(tasks[0].pid)
        if processes.cgroup:
            self._read_cgroup(processes.cgroup, reading)
        if self.sources["cpu"] == _TREE:
            self._add_unwaited(clock_s, reading, changed)
        more_bytes = self._file_memory.read(reading, members, changed)
        self._levels.complete(reading, members, changed, processes.reaped, more_bytes)
        self._streams.has_uncounted |= more_bytes > 0
        self._streams.split(reading, members, changed)
        return reading

    def close(self) -> None:
        self._unwaited.close()

    def mem_peak_bytes(self) -> int | None:
        """Also counts the peaks of ended processes, which say how high but not when."""
        ended_bytes = self._levels.marks.of_ended(self.processes.ended_peak_bytes)[0]
        return max(ended_bytes, self._levels.peak_bytes) or None

    def doubts(self) -> dict[str, str]:
        """Why a figure may be too low."""
        doubts, peak_bytes = {}, self.mem_peak_bytes() or 0
        if is_much_more(self._most_unseen_bytes(peak_bytes), peak_bytes):
            doubts[MEMORY_DOUBT] = "its processes may have held more between two samples"
        possible_bytes = self._file_memory.possible_bytes * (self.sources["memory"] == _TREE)
        if is_much_more(peak_bytes + possible_bytes, peak_bytes):
            doubts[MEMORY_DOUBT] = "files in memory, as in /dev/shm, may be the job's too"
        unseen = self._unwaited.unseen_s > max(_UNSEEN_SHARE * self._cpu_s, _UNSEEN_S)
        if unseen and self.sources["cpu"] == _TREE:
            doubts[CPU_DOUBT] = "a process did not wait for its children, so theirs was lost"
        return doubts

    def _most_unseen_bytes(self, peak_bytes: int) -> float:
        levels = self._levels
        least_bytes, most_bytes = levels.marks.of_ended(self.processes.ended_peak_bytes)
        if self.processes.learns_peaks:
            mark_bytes: float = self.processes.ended_peak_bytes
            grew_unseen = is_much_more(least_bytes, min(levels.peak_bytes, levels.marks.seen_bytes))
        else:
            mark_bytes, grew_unseen = math.inf, True
        grown_bytes = levels.last_growth.most_bytes(peak_bytes, mark_bytes, grew_unseen)
        return max(most_bytes, grown_bytes, levels.possible_bytes)

    def _add_unwaited(self, clock_s: float, reading: Reading, changed: list[Member]) -> None:
        processes, known_s = self.processes, sum(reading[name] for name in CPU)
        found = processes.members, changed, processes.unwaited
        reading["cpu_user_s"] += self._unwaited.missed_s(clock_s, known_s, *found)
        self._cpu_s = sum(reading[name] for name in CPU)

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
            self._check_by_cgroup(source, amounts, found, reading)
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

    def _check_by_cgroup(
        self, source: str, amounts: Reading, found: Reading, tree: Reading
    ) -> None:
        """A cgroup that holds other work too still gives the most that ours can have used."""
        tree |= {name: amounts[name] for name in amounts.keys() & {"oom_kills"}}
        overhead_s, overhead_bytes = self.processes.overhead()
        if "mem_bytes" in found:
            self._levels.take_cgroup(found, tree, overhead_bytes)
            sizes = found.get("mem_bytes", 0), found["high_water_bytes"], self.shared_cgroup_bytes
            self.shared_cgroup_bytes = int(max(size or 0 for size in sizes)) or None
        if self._unwaited.unseen_s and set(CPU) <= amounts.keys() & tree.keys():
            self.sources["cpu"] = source
            lacking_s = sum(amounts[name] - tree[name] for name in CPU) - overhead_s
            tree["cpu_user_s"] += max(lacking_s, 0)


def add_up(counted: Reading, now: Reading, total: Reading) -> Reading:
    """Add to `total` how far counters have gone on from where they were `counted`. Returns that."""
    added = dict.fromkeys(now, 0.0)
    for name, value in now.items():
        if (more := value - counted.get(name, 0)) > 0:
            counted[name], added[name] = value, more
        total[name] = total.get(name, 0) + added[name]
    return added
