"""On which cores a job's busy threads run, and how many share one while others are idle."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from slurm_profile.collectors import topology
from slurm_profile.collectors.base import Collector, Reading, Target
from slurm_profile.collectors.budget import Budget
from slurm_profile.collectors.kernel_files import TICK_S
from slurm_profile.collectors.node import read_cores
from slurm_profile.collectors.processes.process import read_environment
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.model.recording import Core, ThreadPlace
from slurm_profile.text.units import parse_count

# Looks get this much CPU time at the start, and then this share of the job's time or CPU time.
_ALLOWANCE_S = 0.05
_TIME_SHARE = 0.00003
# The pause between two looks is a tenth of the job's age, within these limits.
_LEAST_PAUSE_S = 0.5
_MOST_PAUSE_S = 30
# A thread is busy if it is running, and has had this much of a CPU since the last look.
_BUSY_SHARE = 0.1
_MOST_THREADS = 512
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID")


def start(job: Target) -> Collector:
    # A wrapper is confined as its step is. The agent is not, and learns of that from the tasks.
    return Placement(job.processes, os.sched_getaffinity(0) if job.roots else set(), job.started_s)


class Placement(Collector):
    """`cpus` are those that the job may use, besides any that its processes may."""

    subject = "where its threads run"

    def __init__(
        self,
        members: dict[int, Member],
        cpus: set[int],
        started_s: float,
        proc: str = "/proc",
        sys: str = "/sys",
    ) -> None:
        self._members = members
        self._cpus = cpus
        self._started_s = started_s
        self._proc = proc
        self._sys = sys
        self._budget = Budget(_ALLOWANCE_S)
        self._due_s = 0.0
        self._looked_s = time.monotonic()
        self._used: dict[Member, float] = {}
        self._ticks: dict[int, int] = {}
        self._busy_s: dict[int, float] = {}
        self._asked_s = 0.0
        self._reading: Reading = {}
        self._drawn: list[ThreadPlace] = []
        self._cores: list[Core] = []
        self._most_busy = 0
        self._drawn_age_s = 0.0
        self._cpu_s = -1.0

    def read(self) -> Reading:
        if (now_s := time.monotonic()) < self._due_s:
            return self._reading
        age_s, span_s = now_s - self._started_s, max(now_s - self._looked_s, TICK_S)
        self._due_s = now_s + min(max(age_s / 10, _LEAST_PAUSE_S), _MOST_PAUSE_S)
        cpu_s, before_s = sum([member.cpu_s for member in self._members.values()]), self._cpu_s
        self._cpu_s = cpu_s
        if cpu_s == before_s:  # Nothing has run.
            self._reading = {"stacked_threads": 0}
            self._looked_s = now_s
            return self._reading
        ran = {m: m.cpu_s - self._used.get(m, 0) for m in self._members.values()}
        earned_s = _TIME_SHARE * max(span_s, sum(ran.values()))
        if self._budget.left_s + earned_s > 0:
            self._budget.add(earned_s)
            with self._budget:
                self._look(
                    [m for m, used_s in ran.items() if used_s > _BUSY_SHARE * span_s], span_s
                )
            self._used = {member: member.cpu_s for member in ran}
            self._looked_s = now_s
        return self._reading

    def tables(self) -> dict[type[Any], Sequence[Any]]:
        return {Core: self._cores, ThreadPlace: self._drawn}

    def _look(self, members: list[Member], span_s: float) -> None:
        before = self._ticks
        self._ticks = {}
        busy = []
        for member in [*(m for m in self._members.values() if m not in self._used), *members]:
            self._cpus |= _allowed(member.pid)
        for member in members:
            for thread, fields in topology.thread_stats(
                member.pid, self._proc, _MOST_THREADS
            ).items():
                self._ticks[thread] = ticks = int(fields[11]) + int(fields[12])
                # One that was not looked at last time is judged by its whole life.
                life_s = time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) * TICK_S
                time_s = span_s if thread in before else max(life_s, TICK_S)
                share = (ticks - before.get(thread, 0)) * TICK_S / time_s
                if fields[0] == b"R" and share >= _BUSY_SHARE:
                    core = topology.core_of(topology.last_cpu(fields), self._sys)
                    busy.append((member, thread, core, min(share, 1)))
        on_cores = Counter(core for _, _, core, _ in busy)
        spare = self._cores_of(self._cpus) - on_cores.keys()
        stacked = min(len(busy) - len(on_cores), len(spare))
        if stacked:
            stacked = min(stacked, self._idle(spare))
        self._reading = {"stacked_threads": stacked}
        self._keep_for_drawing(busy)

    def _idle(self, cores: set[int]) -> int:
        """How many of these cores no program has kept busy since the last call."""
        before, before_s = self._busy_s, self._asked_s
        self._busy_s = read_cores(self._proc)
        self._asked_s = time.monotonic()
        most_s = (self._asked_s - before_s) / 2
        taken = {
            cpu for cpu, busy_s in self._busy_s.items() if busy_s - before.get(cpu, 0) > most_s
        }
        return len(cores - self._cores_of(taken)) if before else 0

    def _keep_for_drawing(self, busy: list[tuple[Member, int, int, float]]) -> None:
        """Keep this look for the page's picture if it has the most busy threads so far.

        A look with nearly as many replaces it each time the job's age doubles.
        """
        age_s = time.monotonic() - self._started_s
        is_alike = len(busy) >= 0.8 * self._most_busy and age_s > 2 * self._drawn_age_s
        if not (busy and (len(busy) > self._most_busy or is_alike)):
            return
        self._most_busy = max(self._most_busy, len(busy))
        self._drawn_age_s = age_s
        tasks = {member: self._task(member) for member in {each[0] for each in busy}}
        self._drawn = []
        for member, thread, core, share in busy[:_MOST_THREADS]:
            cores = len(self._cores_of(_allowed(thread)))
            self._drawn.append(
                ThreadPlace(
                    member.pid,
                    thread,
                    member.stat.name,
                    tasks[member],
                    core,
                    cores,
                    round(share, 2),
                )
            )
        nodes = topology.sockets(self._sys)[1]
        self._cores = [
            Core(core, topology.socket_of(core, self._sys) or 0, nodes.get(core, 0))
            for core in sorted(self._cores_of(self._cpus) | {each.core for each in self._drawn})
        ]

    def _cores_of(self, cpus: set[int]) -> set[int]:
        return {topology.core_of(cpu, self._sys) for cpu in cpus}

    def _task(self, member: Member) -> int | None:
        variables = read_environment(member.pid, self._proc)
        return next((parse_count(variables[name]) for name in _RANKS if name in variables), None)


def _allowed(thread: int) -> set[int]:
    with contextlib.suppress(OSError):
        return os.sched_getaffinity(thread)
    return set()
