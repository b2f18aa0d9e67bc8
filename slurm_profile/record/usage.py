"""A job's use on one node: from its cgroup where it has one, and from its processes."""

import contextlib
import os
from typing import NamedTuple, Protocol

from slurm_profile.collectors.base import Reading
from slurm_profile.collectors.cgroup import Cgroup
from slurm_profile.collectors.processes.descriptors import DescriptorWatch
from slurm_profile.collectors.processes.levels import Levels
from slurm_profile.collectors.processes.process import Reaped
from slurm_profile.collectors.processes.streams import Streams
from slurm_profile.collectors.processes.tally import ProcessTally
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.collectors.processes.unwaited import Unwaited
from slurm_profile.collectors.shared_segments import SharedSegments
from slurm_profile.model.metrics import SUM
from slurm_profile.model.recording import CPU_DOUBT, MEMORY_DOUBT, UNSHARED, is_much_more
from slurm_profile.model.usage import UNLABELLED
from slurm_profile.record.file_memory import FileMemory

CPU = ("cpu_user_s", "cpu_system_s")
_TREE = "process tree"
_AMOUNTS = {name for name, metric in UNLABELLED.metrics.items() if metric.over_time == SUM}
# CPU time is called too low if more than this share of it, and these seconds, may be missing.
_UNSEEN_SHARE = 0.1
_UNSEEN_S = 0.2

# How far each set of counters has been added up, by a name for the set.
Counted = dict[str, Reading]


class Found(NamedTuple):
    """One look at a job's processes: the use of all so far, and what is new.

    `tasks` are those of `changed` that the job began with, and not their children. `reaped` are
    those that the recorder itself has waited for since the last look.
    """

    amounts: Reading
    changed: list[Member]
    tasks: list[Member]
    reaped: list[Reaped]


class Processes(Protocol):
    """A way to find a job's processes. It is all that differs between the wrapper and the agent."""

    members: dict[int, Member]
    cgroup: Cgroup | None
    # Whether the cgroup holds other work too. Then only its kills are ours to report.
    shares_cgroup: bool = False
    # The highest high-water mark of any ended process. None unless we wait for them and are told.
    ended_mark_bytes: int | None = None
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
        self.processes = processes
        self.tally = ProcessTally()
        self.descriptors = DescriptorWatch()
        self.cores: set[int] = set()
        # The last look at the processes, with their own counts.
        self.found = Found({}, [], [], [])
        self.sources = dict.fromkeys(("cpu", "memory", "io"), _TREE)
        self._counted = {} if counted is None else counted
        self._levels = Levels()
        self._in_cgroup: Reading = {}
        self._streams = Streams()
        self._segments = SharedSegments()
        self._file_memory = FileMemory(processes.since_time)
        self._unwaited = Unwaited(watchful=processes.since_time is not None)
        self._cpu_s = 0.0
        self._is_placed = False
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
        amounts, changed, tasks, reaped = self.found
        reading, members = dict(amounts), processes.members
        self.tally.update(members, changed, reaped)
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
        looks = self.descriptors.update(members, changed, thorough)
        self._streams.take_looks(looks, members)
        more_bytes = self._file_memory.read(clock_s, reading, self._streams, members, changed)
        self._levels.complete(reading, members, changed, reaped, more_bytes)
        if processes.shares_cgroup:  # Other recordings of the job may hold the same pages.
            files = self._file_memory.files.sizes
            self._segments.update(self._levels.present_bytes, members, changed, more_bytes, files)
        self._streams.split(clock_s, reading, members, looks, self._file_memory.estimate_bytes)
        return reading

    @property
    def has_uncounted_files(self) -> bool:
        """Whether the job may write to files that the kernel keeps no count of."""
        return self._streams.has_uncounted_files

    def note_generator_loop(self, is_running: bool) -> None:
        """Say whether the script is in a loop of commands that read a device such as /dev/zero."""
        self._streams.is_in_generator_loop = is_running

    def close(self) -> None:
        self._unwaited.close()

    def mem_peak_bytes(self) -> int | None:
        """The peak so far. It may be above every sample, since ended processes' marks count too."""
        return self._levels.known_peak_bytes(self.processes.ended_mark_bytes) or None

    def shared_memory(self) -> dict[str, str]:
        """The details of the kind `SHARED_MEMORY`. Empty if it has no segments worth listing."""
        segments = self._segments
        if not segments.spared_bytes:
            return {}
        unshared_bytes = (self.mem_peak_bytes() or 0) - segments.spared_bytes
        sizes = segments.sizes | {UNSHARED: unshared_bytes}
        return {key: str(size_bytes) for key, size_bytes in sizes.items()}

    def doubts(self) -> dict[str, str]:
        """Why a figure may be too low."""
        doubts, peak_bytes = {}, self.mem_peak_bytes() or 0
        unseen_bytes = self._levels.possible_peak_bytes(self.processes.ended_mark_bytes)
        if is_much_more(unseen_bytes, peak_bytes):
            doubts[MEMORY_DOUBT] = "its processes may have held more between two samples"
        if is_much_more(peak_bytes + self._file_memory.writes.missed_bytes, peak_bytes):
            doubts[MEMORY_DOUBT] = "its files in memory may have grown further between two samples"
        with_files_bytes = peak_bytes + self._file_memory.possible_bytes
        if self.sources["memory"] == _TREE and is_much_more(with_files_bytes, peak_bytes):
            doubts[MEMORY_DOUBT] = "files in memory, as in /dev/shm, may be the job's too"
        unseen = self._unwaited.unseen_s > max(_UNSEEN_SHARE * self._cpu_s, _UNSEEN_S)
        if unseen and self.sources["cpu"] == _TREE:
            doubts[CPU_DOUBT] = "a process did not wait for its children, so theirs was lost"
        return doubts

    def _add_unwaited(self, clock_s: float, reading: Reading, changed: list[Member]) -> None:
        processes, known_s = self.processes, sum(reading[name] for name in CPU)
        found = processes.members, changed, processes.unwaited
        reading["cpu_user_s"] += self._unwaited.missed_s(clock_s, known_s, *found)
        self._cpu_s = sum(reading[name] for name in CPU)

    def _read_cgroup(self, cgroup: Cgroup, reading: Reading) -> None:
        """Improve `reading` with the cgroup's, which also has brief steps and escaped processes.

        Slurm removes the cgroup whenever the job has no step on the node, and may then make it
        anew.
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
        """Use a cgroup that holds other work too, as an upper bound on what the job has used."""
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
    """Add to `total` how far the counters have risen from `counted` to `now`. Returns the rises."""
    added = dict.fromkeys(now, 0.0)
    for name, value in now.items():
        if (more := value - counted.get(name, 0)) > 0:
            counted[name], added[name] = value, more
        total[name] = total.get(name, 0) + added[name]
    return added
