"""Sample the wall time of a job's leading processes: Python's by its stacks, others' by states."""

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from slurm_profile.collectors.processes.tree import Member
from slurm_profile.collectors.stacks.batch import Batch, MainTime
from slurm_profile.collectors.stacks.leaders import Leader, Leaders
from slurm_profile.collectors.stacks.states import StateWatch
from slurm_profile.model.job_profile import Frame, FullProfile
from slurm_profile.model.pace import default_interval_s
from slurm_profile.model.profile import (
    CPU,
    NO_STACKS,
    PYTHON_STACKS,
    UNKNOWN_PYTHON,
    PythonHotspot,
    TimeUse,
)
from slurm_profile.model.wall import (
    CHECKPOINT,
    COMPUTE,
    DATA_LOADER,
    OF_JOB,
    OF_LOADERS,
    OF_RANK,
    OTHER,
    SPAWN,
    START_UP,
    WALL_KINDS,
    LoaderUse,
    MemoryLine,
    StallStack,
    WallSampling,
    WallUse,
)
from slurm_profile.record.profile.source import ProfiledJob, Source
from slurm_profile.record.profile.wall.launches import split_launches, with_full_queue
from slurm_profile.record.profile.wall.loaders import Loaders
from slurm_profile.record.profile.wall.saves import Saves
from slurm_profile.record.profile.wall.stillness import Stillness
from slurm_profile.record.profile.wall.tally import WallTally
from slurm_profile.text.words import storable

if TYPE_CHECKING:
    from slurm_profile.model.stacks import StackGroup
    from slurm_profile.record.profile.wall.askers import Askers
    from slurm_profile.record.profile.wall.python import PythonProcesses
    from slurm_profile.record.profile.wall.stalls import Stalls

_HOTSPOTS_IN_RECORDING = 24
# So many processes' states are read at each update. The others take turns.
_STATES_AT_ONCE = 8
# The leaders are looked for when a process comes, goes or changes, and after so many updates.
_FIND_EVERY = 8
# A Python that ends before this age is not worth a sampler.
_LEAST_AGE_S = 0.03
_START_S = 0.5
_STALL_S = 3.0
_BEFORE_LIMIT_S = 20
_LEAST_SPANS_S = 2.0
# Above this share of the limit, the recording is published whenever the peak grows by this factor.
_URGENT_FACTOR = 1.15
_URGENT_SHARE = 0.5


def start(job: ProfiledJob) -> Source:
    return WallSource(job)


class WallSource(Source):
    def __init__(self, job: ProfiledJob) -> None:
        self._job = job
        self._finder = Leaders()
        self._leaders: dict[int, Leader] = {}
        # Each leader's rank and share of the job's time. An ended one's last batch is still due.
        self._parts: dict[int, tuple[int | None, float]] = {}
        self._names: dict[int, str] = {}
        self._is_python: dict[tuple[Member, str], bool] = {}
        self._watches: dict[Member, StateWatch] = {}
        self._tally = WallTally()
        self._saves = Saves()
        self._loaders = Loaders()
        self._stillness = Stillness()
        self._sampling = WallSampling(0)
        # These are made when they are first needed, so that other jobs are spared their imports.
        self._python: PythonProcesses | None = None
        self._askers: Askers | None = None
        self._stalls: Stalls | None = None
        self._updates = self._published_bytes = 0
        self._age_s = self._cpu_s = self._cores = 0.0
        self._last_wait = OTHER
        self._is_ending = self._is_saving = False

    def update(self, age_s: float) -> None:
        dt_s, cpu_s = age_s - self._age_s, self._job.used().cpu_s or 0
        if dt_s <= 0:
            return
        used_s = max(cpu_s - self._cpu_s, 0)
        had_python = bool(self._python and self._python.watched.keys() & self._leaders.keys())
        self._age_s = age_s
        self._cpu_s = cpu_s
        self._cores = used_s / dt_s
        self._find_leaders()
        self._stillness.update(age_s, self._cores, len(self._job.members), self._leaders)
        self._watch_python(dt_s)
        self._sample_states(dt_s, used_s, had_python)
        if self._python and self._python.is_running:
            self._python.ask(age_s, self._cores, self._leaders)
        else:
            self._conclude()

    def receive(self, ready: dict[int, int]) -> None:
        python, askers = self._python, self._askers
        if python is None:
            return
        if askers and askers.accept(ready):
            python.ask(self._age_s, self._cores, self._leaders)
        has_batch = python.receive(ready, self._add_python_times)
        if has_batch:
            self._conclude()
        if askers and askers.are_waiting and (has_batch or not python.is_running):
            askers.answer(python.positions)

    def finish(self, age_s: float) -> None:
        self._is_ending = True
        for member, watch in self._watches.items():
            kind = watch.state.kind if watch.state else OTHER
            self._add(member.pid, WallUse(OF_JOB, 0, kind), max(age_s - self._age_s, 0))
        self._age_s = age_s
        if self._python:
            self._python.finish()

    def is_finishing(self) -> bool:
        return self._python is not None and self._python.is_running

    def has_urgent_news(self) -> bool:
        """A job that hangs or runs out of memory may be killed with its recorder."""
        is_urgent = False
        if self._stalls and self._stalls.has_news:
            self._stalls.has_news = False
            is_urgent = True
        peak_bytes = self._python.peak_bytes if self._python else 0
        limit_bytes = self._job.request().node_mem_bytes
        if limit_bytes and peak_bytes > max(
            _URGENT_SHARE * limit_bytes, _URGENT_FACTOR * self._published_bytes
        ):
            self._published_bytes = peak_bytes
            is_urgent = True
        return is_urgent

    def stop(self) -> None:
        self._drop_watches(set())
        for each in (self._askers, self._python):
            if each:
                each.close()

    def gaps(self) -> dict[str, str]:
        python, gaps = self._python, {}
        if python and python.problem and not python.samples:
            gaps[NO_STACKS] = python.problem
        if python and python.unknown_release:
            gaps[UNKNOWN_PYTHON] = python.unknown_release
        return gaps

    def times(self) -> list[TimeUse]:
        """A row for each hot function of the user's own code, and one for all other CPU time."""
        if not (self._python and self._python.stacks.total_s):
            return []
        times = [
            TimeUse(PYTHON_STACKS, CPU, h.inside_s, function=h.function, file=h.file, line=h.line)
            for h in self._python.stacks.hotspots()[:_HOTSPOTS_IN_RECORDING]
            if h.inside_s
        ]
        rest_s = max(self._python.stacks.total_s - sum(use.seconds for use in times), 0.0)
        return [*times, TimeUse(PYTHON_STACKS, CPU, rest_s)]

    def tables(self) -> dict[type[Any], Sequence[Any]]:
        python = self._python
        sampling = self._sampling._replace(saves=self._saves.count, saved_s=self._saves.last_s)
        tables: dict[type[Any], Sequence[Any]] = {WallUse: self._tally.rows()}
        if python:
            tables[PythonHotspot] = python.stacks.hotspots()[:_HOTSPOTS_IN_RECORDING]
            tables[LoaderUse] = [python.slowest_loader] if python.slowest_loader.wait_s else []
            sampling = sampling._replace(
                samples=sampling.samples + python.samples,
                worker_s=self._loaders.worker_s,
                trainer=python.trainer,
                gil_wait_s=python.gil_wait_s,
                gil_bound_s=python.gil_bound_s,
                gil_processes=python.gil_processes,
                uses_collectives=int(python.uses_collectives),
            )
        return tables | {WallSampling: [sampling] if tables[WallUse] else []}

    def saved_tables(self) -> dict[type[Any], Sequence[Any]]:
        return {
            MemoryLine: self._python.memory_lines if self._python else [],
            StallStack: self._stalls.rows() if self._stalls else [],
        }

    def extend(self, full: FullProfile) -> FullProfile:
        if self._python:
            full = full._replace(stacks=dict(self._python.stacks.times))
        if self._age_s >= _LEAST_SPANS_S:
            full = full._replace(wall_spans=self._tally.spans(self._age_s))
        return full

    def _find_leaders(self) -> None:
        members = self._job.members
        names = {pid: member.stat.name for pid, member in members.items()}
        self._updates += 1
        positions = self._python.positions if self._python else {}
        spawners = {pid for pid, each in positions.items() if each.latest.cause == SPAWN}
        if (
            names == self._names
            and self._updates % _FIND_EVERY
            and spawners.isdisjoint(self._leaders)
        ):
            return
        self._names = names
        self._leaders = {each.member.pid: each for each in self._finder.find(members, spawners)}
        watched = self._python.watched if self._python else {}
        self._drop_watches({each.member for each in self._leaders.values()})
        self._parts = {
            p: part for p, part in self._parts.items() if p in watched and p not in names
        }
        for pid, leader in self._leaders.items():
            self._parts[pid] = leader.rank, 1 / len(self._leaders)
        if len(self._leaders) > self._sampling.leaders:
            self._sampling = self._sampling._replace(leaders=len(self._leaders))

    def _watch_python(self, dt_s: float) -> None:
        members = self._job.members
        watched = self._python.watched if self._python else {}
        if len(self._is_python) > 4 * len(members):
            self._is_python = {}
        new = [m for pid, m in members.items() if pid not in watched and self._runs_python(m)]
        if new and self._python is None:
            self._start_python()
        if self._python:
            new.sort(key=lambda member: member.pid not in self._leaders)
            # A first sample stands for the time before it, but not for a slow start of ours.
            self._python.watch(new, min(dt_s, default_interval_s(self._age_s) + _START_S))
            self._drop_watches({m for m in self._watches if m.pid not in self._python.watched})

    def _start_python(self) -> None:
        from slurm_profile.collectors.stacks.permission import ONLY_ANCESTORS, ptrace_scope
        from slurm_profile.record.profile.wall.python import PythonProcesses

        self._python = PythonProcesses(self._job)
        if self._job.user is None and ptrace_scope() == ONLY_ANCESTORS:
            from slurm_profile.record.profile.wall.askers import Askers

            self._askers = Askers(self._job)

    def _runs_python(self, member: Member) -> bool:
        """Whether it is a Python of the job's own: by its program's name, or by native samples."""
        key = member, member.stat.name
        is_hinted = member.pid in (self._job.hints.python_pids or ())
        if key not in self._is_python or (is_hinted and not self._is_python[key]):
            if member.stat.state == b"Z" or member.stat.is_in_exec:
                return False
            is_python = is_hinted or _program_of(member.pid).startswith("python")
            if is_python and member.stat.age_s() < _LEAST_AGE_S:
                return False
            self._is_python[key] = is_python and not self._finder.is_ours(member)
        return self._is_python[key]

    def _sample_states(self, dt_s: float, used_s: float, had_python: bool) -> None:
        now_s = time.monotonic()
        watched = self._python.watched if self._python else {}
        members = [each.member for pid, each in self._leaders.items() if pid not in watched]
        has_same = any(member in self._watches for member in members)
        members.sort(key=lambda m: self._watches[m].read_s if m in self._watches else 0)
        longest_s = dt_s * (len(members) // _STATES_AT_ONCE + 2) if has_same else dt_s
        for member in members[:_STATES_AT_ONCE]:
            if member not in self._watches:
                self._watches[member] = StateWatch(member, now_s, min(member.stat.age_s(), dt_s))
            for kind, seconds in self._watches[member].sample(now_s, longest_s):
                self._add(member.pid, WallUse(OF_JOB, 0, kind), seconds)
            self._sampling = self._sampling._replace(samples=self._sampling.samples + 1)
        if members and not (has_same or had_python):
            self._add_unseen(members, dt_s, used_s)
        for member in members[:1]:
            self._last_wait = self._watches[member].unplaced[0]

    def _add_unseen(self, members: list[Member], dt_s: float, used_s: float) -> None:
        """Add the time before the present leaders began: that of commands which have ended."""
        before_s = dt_s - max(member.stat.age_s() for member in members)
        if before_s > 0:
            ran_s = min(max(used_s - sum(member.cpu_s for member in members), 0), before_s)
            self._tally.add(WallUse(OF_JOB, 0, COMPUTE), ran_s)
            self._tally.add(WallUse(OF_JOB, 0, self._last_wait), before_s - ran_s)

    def _drop_watches(self, kept: set[Member]) -> None:
        for member in self._watches.keys() - kept:
            kind, seconds = self._watches.pop(member).unplaced
            self._add(member.pid, WallUse(OF_JOB, 0, kind), seconds)

    def _add_python_times(self, found: Batch, frames: list[Frame]) -> None:
        assert self._python
        parts = self._parts
        for pid, loop_s, first_step_s in found.loops:
            share = parts[pid][1] if pid in parts else 0
            self._sampling = self._sampling._replace(
                loop_s=self._sampling.loop_s + share * max(loop_s, 0.0),
                first_step_s=self._sampling.first_step_s + share * max(first_step_s, 0.0),
            )
        self._saves.count += max([0, *map(int, found.saves)])
        times = [MainTime(*row) for row in found.main]
        workers = self._python.loader_workers()
        self._loaders.add(times, workers)
        self._add_others([each for each in times if each.pid not in parts])
        for each in split_launches(times, self._job.gpu_utilization()):
            pid, kind, cause, state, number, call, loop, seconds = each
            if kind not in WALL_KINDS or state not in WALL_KINDS:
                continue
            row = WallUse(OF_JOB, 0, kind, cause and str(cause), state, call=call and str(call))
            if loop:
                row = row._replace(loop=storable(str(loop)))
            if number is not None:
                function, file, line = frames[number]
                row = row._replace(function=function, file=file, line=line or None)
            self._is_saving |= cause == CHECKPOINT
            if kind == DATA_LOADER and pid in workers:
                self._tally.add(row._replace(scope=OF_LOADERS), float(seconds))
            self._add(pid, row, float(seconds))

    def _add_others(self, times: list[MainTime]) -> None:
        running = [each for each in times if each.state == COMPUTE]
        run_s = sum(float(each.seconds) for each in running)
        start_up_s = sum(float(each.seconds) for each in running if each.kind == START_UP)
        self._sampling = self._sampling._replace(
            others_run_s=self._sampling.others_run_s + run_s,
            others_start_up_s=self._sampling.others_start_up_s + start_up_s,
        )

    def _add(self, pid: int, row: WallUse, seconds: float) -> None:
        """Count a process's time for the job and for its rank, if it is a leader."""
        if pid in self._parts:
            rank, share = self._parts[pid]
            self._tally.add(row, share * seconds)
            if rank is not None:
                self._tally.add(row._replace(scope=OF_RANK, rank=rank, state=None), seconds)

    def _conclude(self) -> None:
        """Do what needs both the states and the stacks of this update."""
        age_s = self._age_s
        self._tally.close_span(age_s)
        self._saves.update(age_s, self._job.used().written_bytes or 0, self._is_saving)
        self._is_saving = False
        if self._is_ending or not self._leaders:
            return
        positions = self._python.positions.values() if self._python else ()
        idle_s = self._stillness.idle_s
        busy_share = self._job.gpu_utilization()
        latest = [with_full_queue(each.latest, busy_share) for each in positions]
        frozen_s = self._stillness.frozen_s(latest, self._python.is_worker) if self._python else 0.0
        if max(idle_s, frozen_s) >= _STALL_S:
            self._kept_stalls().update(age_s, idle_s, frozen_s)
        request = self._job.request()
        if request.start_time and request.time_limit_s:
            limit_time = request.start_time + request.time_limit_s + self._job.timeline.suspended_s
            if 0 < limit_time - time.time() < _BEFORE_LIMIT_S:
                self._kept_stalls().note_limit(age_s)

    def _kept_stalls(self) -> "Stalls":
        if self._stalls is None:
            from slurm_profile.record.profile.wall.stalls import Stalls

            self._stalls = Stalls(self._snapshot)
        return self._stalls

    def _snapshot(self) -> "list[StackGroup]":
        from slurm_profile.collectors.stacks.snapshot import Found, groups_of

        found = {}
        for pid, each in (self._python.positions if self._python else {}).items():
            latest = with_full_queue(each.latest, self._job.gpu_utilization())
            call = latest.call and str(latest.call)
            found[pid] = Found(str(latest.letter), str(latest.kind), call, each.frames)
        groups = groups_of(self._job.members, self._finder, self._leaders, found, node="")
        if self._job.user is None:
            return groups
        # Others can read the agent's recordings. A wrapper is spared these imports.
        from slurm_profile.model.public import public_groups

        return public_groups(groups)


def _program_of(pid: int) -> str:
    try:
        return os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    except OSError:
        return ""
