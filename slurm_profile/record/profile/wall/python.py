"""Have the job's Python processes sampled, and keep what is not wall time: CPU, memory, the GIL."""

import math
import os
import time
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

from slurm_profile.collectors.processes.tree import Member
from slurm_profile.collectors.stacks import batch
from slurm_profile.collectors.stacks.batch import Batch, GilUse, Latest
from slurm_profile.collectors.stacks.permission import open_memory, why_unreadable
from slurm_profile.model.job_profile import Frame
from slurm_profile.model.stacks import is_worker_in_own_code
from slurm_profile.model.wall import LoaderUse, MemoryLine
from slurm_profile.record.profile.source import ProfiledJob
from slurm_profile.record.profile.spare_memory import spare_bytes
from slurm_profile.record.profile.stacks import Stacks
from slurm_profile.record.profile.wall.client import SamplerClient
from slurm_profile.record.profile.wall.parents import TaskParents
from slurm_profile.text.units import MIB
from slurm_profile.text.words import storable

# The sampler takes about 7 MiB. It starts if the job can spare the first amount, and is ended if it
# can't spare the second.
_STARTING_BYTES = 16 * MIB
_RUNNING_BYTES = 4 * MIB
# A job that is this far beyond its limit is not held to it, or is killed with or without us.
_BEYOND_LIMIT_BYTES = -48 * MIB
_MOST_STARTS = 5
_MOST_WATCHED = 400
_MOST_AT_ONCE = 64
# The sampler is ended after this long without a Python process.
_IDLE_S = 60
_MOST_ATTEMPTS = 3
_MOST_LINES = 12


class Position(NamedTuple):
    """A process's last sample, with the frames that its numbers refer to."""

    latest: Latest
    known_frames: list[Frame]

    @property
    def frames(self) -> tuple[Frame, ...]:
        return tuple(self.known_frames[number] for number in self.latest.frames)


class PythonProcesses:
    """`watched` are the processes whose wall time comes from the sampler."""

    def __init__(self, job: ProfiledJob) -> None:
        self.watched: dict[int, Member] = {}
        self.positions: dict[int, Position] = {}
        self.stacks = Stacks()
        self.memory_lines: list[MemoryLine] = []
        self.peak_bytes = self.samples = 0
        self.gil_wait_s = self.gil_bound_s = 0.0
        self.gil_processes = 0
        self.problem: str | None = None
        self.unknown_release: str | None = None
        self.trainer: str | None = None
        self.uses_collectives = False
        self.slowest_loader = LoaderUse()
        self._job = job
        self._client: SamplerClient | None = None
        self._parents = TaskParents(job)
        self._attempts: dict[tuple[Member, str], int] = {}
        self._starts = 0
        self._needed_s = time.monotonic()

    @property
    def is_running(self) -> bool:
        return self._client is not None

    def is_worker(self, pid: int) -> bool:
        return is_worker_in_own_code(self.positions[pid].frames)

    def loader_workers(self) -> dict[int, Member]:
        positions = self.positions.items()
        pids = (pid for pid, each in positions if each.latest.is_loader_worker)
        return {pid: self.watched[pid] for pid in pids if pid in self.watched}

    def watch(self, members: list[Member], unseen_s: float) -> None:
        """Have these Python processes sampled too. Nobody has sampled their last `unseen_s`."""
        now_s, room_bytes = time.monotonic(), spare_bytes(self._job)
        if room_bytes < _BEYOND_LIMIT_BYTES:
            room_bytes = math.inf
        if members or self.watched:
            self._needed_s = now_s
        if self._client and (room_bytes < _RUNNING_BYTES or now_s > self._needed_s + _IDLE_S):
            if room_bytes >= _RUNNING_BYTES:
                self._starts -= 1
            self._end_client()
        if members and self._client is None:
            if room_bytes < _STARTING_BYTES or self._starts >= _MOST_STARTS:
                self.problem = "the job had too little memory to spare"
                return
            self._starts += 1
            self._client = SamplerClient(self._job)
        if len(self._attempts) > 4 * _MOST_WATCHED:
            live = set(self._job.members.values())
            self._attempts = {key: n for key, n in self._attempts.items() if key[0] in live}
        worth = [m for m in members if self._attempts.get((m, m.stat.name), 0) < _MOST_ATTEMPTS]
        for member in worth[: min(_MOST_AT_ONCE, _MOST_WATCHED - len(self.watched))]:
            self._open(member, min(unseen_s, member.stat.age_s()))

    def ask(self, age_s: float, cores: float, leaders: Container[int]) -> None:
        if self._client:
            pids = [pid for pid in self.watched if pid in leaders]
            self._client.ask(batch.REPORT, age_s, cores, pids)

    def finish(self) -> None:
        if self._client:
            self._client.ask(batch.FINISH)

    def receive(self, ready: Container[int], add: Callable[[Batch, list[Frame]], None]) -> bool:
        """Take in what has come, and give its wall time to `add`. True if a batch has come."""
        for member, memory in self._parents.receive(ready):
            self._hand_over(member, memory, 0)
        client = self._client
        if client is None or client.descriptor not in ready:
            return False
        has_come = False
        for found in client.batches():
            self._take(found, client.frames)
            add(found, client.frames)
            self._forget(found.lost)
            has_come = True
        if client.ended:
            self._end_client()
        return has_come

    def close(self) -> None:
        self._parents.close()
        self._end_client()

    def _open(self, member: Member, unseen_s: float) -> None:
        key = member, member.stat.name
        user = self._job.user
        try:
            memory = open_memory(member.pid, user.uid if user else None)
        except PermissionError:
            if not self._parents.ask(member):
                self._attempts[key] = self._attempts.get(key, 0) + 1
                self.problem = why_unreadable()
            return
        except OSError:
            return
        self._hand_over(member, memory, unseen_s)

    def _hand_over(self, member: Member, memory: int, unseen_s: float) -> None:
        parent = member.stat.parent if member.stat.forked else 0
        is_new = member.pid not in self.watched
        if is_new and self._client and self._client.watch(member.pid, memory, parent, unseen_s):
            self.watched[member.pid] = member
        os.close(memory)

    def _take(self, found: Batch, frames: list[Frame]) -> None:
        self.samples += int(found.samples)
        for numbers, cpu_s in found.cpu:
            self.stacks.add([frames[number] for number in reversed(numbers)], max(cpu_s, 0.0))
        for row in found.latest:
            latest = Latest(*row)
            self.positions[latest.pid] = Position(latest, frames)
            self.uses_collectives |= bool(latest.uses_collectives)
            if latest.trainer:
                self.trainer = str(latest.trainer)
        for loader in (LoaderUse(*row) for row in found.loaders):
            if loader.wait_s >= self.slowest_loader.wait_s:
                self.slowest_loader = loader
        uses = [GilUse(*row) for row in found.gil]
        self.gil_processes = max(self.gil_processes, len(uses))
        for use in uses:
            self.gil_wait_s += max(use.wait_s, 0.0)
            self.gil_bound_s += max(use.bound_s, 0.0)
        if found.peak_bytes >= self.peak_bytes:
            self.peak_bytes = found.peak_bytes
            self.memory_lines = list(_memory_lines(found))

    def _forget(self, lost: list[tuple[int, str | None]]) -> None:
        for pid, why in lost:
            self.positions.pop(pid, None)
            if member := self.watched.pop(pid, None):
                key = member, member.stat.name
                self._attempts[key] = _MOST_ATTEMPTS if why else self._attempts.get(key, 0) + 1
            if why:
                self.unknown_release = storable(str(why)[:200])

    def _end_client(self) -> None:
        if self._client:
            self._client.close()
        self._client = None
        self.watched = {}
        self.positions = {}


def _memory_lines(found: Batch) -> Iterator[MemoryLine]:
    for function, file, line, size_bytes, late_bytes in found.memory[:_MOST_LINES]:
        names = storable(function[:200]), storable(file[-300:])
        yield MemoryLine(*names, int(line or 0) or None, int(size_bytes), int(late_bytes))
