"""Turn the kernel's records into each process's time at each place in its files."""

import bisect
from typing import NamedTuple

from slurm_profile.collectors.processes.process import (
    read_environment,
    read_stat,
    read_thread_schedule,
)
from slurm_profile.collectors.profile.code import (
    UNKNOWN_CODE,
    CodeFile,
    FileKey,
    Mapping,
    add_mapping,
    read_mappings,
)
from slurm_profile.collectors.profile.ring import COMM, EXIT, FORK, MMAP2, SAMPLE, Record
from slurm_profile.collectors.stacks.ranks import RankInWorld, rank_in
from slurm_profile.system.program_names import LAUNCHERS, MPI_DAEMONS, MPI_LIBRARIES

_MOST_FILES = 1000
_MOST_PROCESSES = 8192

# A file, an offset in it, and whether the main thread was there.
Place = tuple[CodeFile, int, bool]


class Process:
    """One process, until it runs another program. Times are on the monotonic clock.

    `rank` has its rank, their number and their world, once a launcher is seen to have given one.
    """

    __slots__ = (
        "first_s",
        "has_ended",
        "hits",
        "kernel_ratio",
        "last_s",
        "mappings",
        "pid",
        "places",
        "rank",
        "read_s",
        "samples",
        "system_s",
        "uses_mpi",
        "wait_s",
    )

    def __init__(self, pid: int, mappings: list[Mapping]) -> None:
        self.pid = pid
        self.mappings = mappings
        self.hits: dict[tuple[int, int], float] = {}
        self.places: dict[Place, float] = {}
        self.samples = 0
        self.first_s = 0.0
        self.last_s = 0.0
        self.read_s = -1.0
        self.system_s: float | None = None
        self.wait_s: float | None = None
        self.kernel_ratio = 0.0
        self.has_ended = False
        self.uses_mpi = False
        self.rank: RankInWorld | None = None


class Batch(NamedTuple):
    """A process's time since its last batch. `wait_s` is its main thread's, for a CPU."""

    process: Process
    places: dict[Place, float]
    system_s: float
    wait_s: float


class SampledProcesses:
    def __init__(self) -> None:
        self.files: dict[FileKey, CodeFile] = {}
        self.samples = 0
        self.sampled_s = 0.0
        # The time so far whose function was not known when it was sampled.
        self.unnamed_s = 0.0
        self._live: dict[int, Process] = {}
        self._sampled: set[Process] = set()

    def meet(self, pid: int) -> None:
        """Read the mappings of a process that began before its event, since it may end at once."""
        if pid not in self._live:
            self._live[pid] = Process(pid, read_mappings(pid))

    def add(self, records: list[Record], period_s: float) -> None:
        live = self._live
        for time_ns, kind, pid, rest in records:
            if (process := live.get(pid)) is None and kind in (SAMPLE, MMAP2):
                process = live[pid] = Process(pid, [])
            if kind == SAMPLE and process:
                process.hits[rest] = process.hits.get(rest, 0) + period_s
                process.last_s = time_ns / 1e9
                process.first_s = process.first_s or process.last_s - period_s
                process.samples += 1
                self._sampled.add(process)
                self.samples += 1
                self.sampled_s += period_s
            elif kind == MMAP2 and process:
                self._locate(process)  # It may replace a library that has been unloaded.
                add_mapping(process.mappings, rest)
            elif kind == COMM or (kind in (FORK, EXIT) and rest[0] == pid):
                if process:
                    live.pop(pid).has_ended = True
                parent = live.get(rest[1]) if kind == FORK else None
                if kind != EXIT:
                    live[pid] = Process(pid, list(parent.mappings) if parent else [])
        if len(live) > _MOST_PROCESSES:  # The records of their ends were lost.
            self._live = {pid: each for pid, each in live.items() if each in self._sampled}

    def take(self) -> list[Batch]:
        batches = []
        for process in self._sampled:
            self._locate(process)
            places = process.places
            process.places = {}
            batches.append(Batch(process, places, *_counters(process, sum(places.values()))))
        self._sampled = set()
        return batches

    def _locate(self, process: Process) -> None:
        for (thread, address), cpu_s in process.hits.items():
            mapping = _mapping_at(process.mappings, address)
            if not (mapping or process.has_ended) and process.read_s < process.last_s:
                process.read_s = process.last_s
                for each in read_mappings(process.pid):
                    if not _mapping_at(process.mappings, each[0]):
                        add_mapping(process.mappings, each)
                mapping = _mapping_at(process.mappings, address)
            start, _, offset, key = mapping or (address, 0, 0, UNKNOWN_CODE)
            if key not in self.files:
                key = key if len(self.files) < _MOST_FILES else UNKNOWN_CODE
                self.files[key] = self.files.get(key) or CodeFile(key)
            file, offset = self.files[key], offset + address - start
            if not process.has_ended:
                file.pid = process.pid
            if not file.add(offset, cpu_s):
                self.unnamed_s += cpu_s
            place = file, offset, thread == process.pid
            process.places[place] = process.places.get(place, 0) + cpu_s
        process.hits.clear()


def _mapping_at(mappings: list[Mapping], address: int) -> Mapping | None:
    index = bisect.bisect(mappings, (address + 1,)) - 1
    return mappings[index] if index >= 0 and address < mappings[index][1] else None


def _counters(process: Process, user_s: float) -> tuple[float, float]:
    """A process's new time in the kernel, and its main thread's new wait for a CPU."""
    if (stat := None if process.has_ended else read_stat(process.pid)) is None:
        return user_s * process.kernel_ratio, 0.0  # Its last moments are taken to be like the rest.
    ratio = stat.system_s / max(stat.user_s, user_s)
    if process.system_s is None and stat.name not in (*LAUNCHERS, *MPI_DAEMONS):
        process.rank = rank_in(read_environment(process.pid))
    system_s = user_s * ratio if process.system_s is None else stat.system_s - process.system_s
    process.system_s = stat.system_s
    process.kernel_ratio = ratio
    wait_s = 0.0
    if process.rank:
        paths = (mapping[3][0] for mapping in process.mappings)
        process.uses_mpi = process.uses_mpi or any(n in p for p in paths for n in MPI_LIBRARIES)
        schedule = read_thread_schedule(process.pid, process.pid)
        if schedule.runs:
            before_s = process.wait_s
            process.wait_s = schedule.wait_s
            wait_s = 0 if before_s is None else process.wait_s - before_s
    return max(system_s, 0), max(wait_s, 0)
