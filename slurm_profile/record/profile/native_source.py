"""The source that samples native code with the kernel's perf events. Its clock is CPU time."""

import select
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from slurm_profile.collectors.perf_events import why_forbidden
from slurm_profile.collectors.profile import locked_memory
from slurm_profile.collectors.profile.kinds import TRANSFER
from slurm_profile.collectors.profile.processes import Batch, SampledProcesses
from slurm_profile.model.job_profile import FullProfile
from slurm_profile.model.profile import (
    KINDS,
    MPI,
    NO_NAMES,
    NO_SAMPLES,
    OTHER,
    PYTHON,
    Hotspot,
    Rank,
    Sampling,
    TimeUse,
)
from slurm_profile.record.profile.coverage import Coverage
from slurm_profile.record.profile.names import Names
from slurm_profile.record.profile.source import ProfiledJob, Source
from slurm_profile.record.profile.spare_memory import spare_bytes
from slurm_profile.record.profile.tally import Tally

_HOTSPOTS_IN_RECORDING = 24
HOTSPOTS_IN_FILE = 1000
# A job's end waits for functions' names, and for their lines, only if this much time was sampled.
_LEAST_NAMED_S = 0.2
_LEAST_DETAILED_S = 0.7
# A sample's kind follows from its function. So samples wait for their names if this share of them
# has none, unless there are too many or they have waited too long.
_UNNAMED_SHARE = 0.05
_MOST_WAITING = 20_000
_LONGEST_WAIT_S = 30


class _Waiting(NamedTuple):
    """The samples of one update, and how much of their time had no name when they were taken."""

    t_s: float
    batches: list[Batch]
    unnamed_s: float


def start(job: ProfiledJob) -> Source:
    return NativeSource(job)


class NativeSource(Source):
    def __init__(self, job: ProfiledJob) -> None:
        self._job = job
        self._why_forbidden = why_forbidden() or job.why_no_room
        self._limits_seen: set[int] = set()
        self._sampled = job.head_start.sampled if job.head_start else SampledProcesses()
        self._names = Names(self._sampled, job.calls)
        self._tally = Tally(job.timeline)
        events = job.head_start.take_events() if job.head_start else None
        self._coverage = Coverage(job.members, self._sampled, job.waiter, events)
        self._waiting: list[_Waiting] = []
        self._unnamed_s = 0.0
        self._is_ending = self._has_asked_last = False

    def update(self, age_s: float) -> None:
        batches = self._take_samples(age_s)
        self._keep_sampling()
        self._job.hints.python_pids = None if self._why_forbidden else _python_pids(batches)
        needs_names = self._should_wait_for_names()
        if not needs_names:
            self._tally_waiting()
        self._names.ask_if_due(age_s, spare_bytes(self._job), wanted=needs_names)

    def receive(self, ready: dict[int, int]) -> None:
        self._coverage.read()
        for descriptor, happened in ready.items():
            if happened & select.EPOLLHUP:
                self._coverage.drop(descriptor)
        if self._is_ending:
            self._ask_for_last_names()
        elif self._coverage.costs_too_much:
            self._keep_sampling()

    def finish(self, age_s: float) -> None:
        self._take_samples(age_s)
        self._is_ending = True
        self._coverage.close()
        self._ask_for_last_names()

    def stop(self) -> None:
        self._job.hints.python_pids = None
        self._coverage.close()
        self._names.stop()
        self._tally_waiting()

    def gaps(self) -> dict[str, str]:
        reasons = {NO_SAMPLES: self._why_forbidden, NO_NAMES: self._names.problem}
        return {what: why for what, why in reasons.items() if why}

    def times(self) -> list[TimeUse]:
        return self._tally.times(self._scale()) if self._tally.user_s else []

    def tables(self) -> dict[type[Any], Sequence[Any]]:
        tally, scale = self._tally, self._scale()
        if not tally.user_s:
            return {}
        sampling = Sampling(
            self._sampled.samples, tally.user_s * scale, tally.polled_s * scale, *tally.polling
        )
        return {
            Sampling: [sampling],
            Rank: tally.ranks(),
            Hotspot: self._hotspots(_HOTSPOTS_IN_RECORDING),
        }

    def extend(self, full: FullProfile) -> FullProfile:
        if self._tally.user_s < _LEAST_NAMED_S:
            return full
        return full._replace(functions=self._hotspots(HOTSPOTS_IN_FILE), spans=self._tally.spans())

    def _scale(self) -> float:
        """The factor that extends the tally to the samples which still wait for their names."""
        return self._sampled.sampled_s / self._tally.user_s if self._tally.user_s else 0.0

    def _take_samples(self, age_s: float) -> list[Batch]:
        self._coverage.read()
        batches = self._sampled.take()
        self._waiting.append(_Waiting(age_s, batches, self._sampled.unnamed_s - self._unnamed_s))
        self._unnamed_s = self._sampled.unnamed_s
        return batches

    def _keep_sampling(self) -> None:
        job = self._job
        # Root's rings of samples do not count against the job's allowance of locked memory.
        if job.user is None and not self._why_forbidden:
            self._leave_locked_memory()
        if not self._why_forbidden:
            age_s = job.timeline.at(time.monotonic())
            self._coverage.follow(age_s, job.used(), job.request().nodes or 1)

    def _leave_locked_memory(self) -> None:
        """Stop sampling once a process of the job may lock only a little memory."""
        new = self._job.members.keys() - self._limits_seen
        self._limits_seen = set(self._job.members)
        self._why_forbidden = locked_memory.why_no_room(locked_memory.lowest_limit_bytes(new))
        if self._why_forbidden:
            self._coverage.close()

    def _should_wait_for_names(self) -> bool:
        waiting = self._waiting
        if not self._names.may_come or waiting[-1].t_s - waiting[0].t_s > _LONGEST_WAIT_S:
            return False
        batches = [batch for each in waiting for batch in each.batches]
        if sum(len(batch.places) for batch in batches) >= _MOST_WAITING:
            return False
        least_s = _UNNAMED_SHARE * sum(sum(batch.places.values()) for batch in batches)
        if sum(each.unnamed_s for each in waiting) <= least_s:
            return False
        # Names may have come since the samples were taken.
        unnamed_s = sum(
            cpu_s
            for batch in batches
            for (file, offset, _), cpu_s in batch.places.items()
            if not file.function_at(offset)
        )
        return unnamed_s > least_s

    def _tally_waiting(self) -> None:
        waiting = self._waiting
        self._waiting = []
        for each in waiting:
            self._tally.add(each.t_s, each.batches)
        self._tally.forget_ended()

    def _ask_for_last_names(self) -> None:
        if self._names.is_asking or self._has_asked_last:
            return
        self._has_asked_last = True
        sampled_s = self._sampled.sampled_s
        if sampled_s >= _LEAST_NAMED_S:
            room_bytes = spare_bytes(self._job, has_ended=True)
            self._names.ask(room_bytes, details=sampled_s >= _LEAST_DETAILED_S)

    def _hotspots(self, most: int) -> list[Hotspot]:
        files = self._sampled.files.values()
        functions = [(function, file) for file in files for function in file.functions.values()]
        found = []
        for function, file in sorted(functions, key=lambda pair: -pair[0].cpu_s)[:most]:
            cpu_s = round(function.cpu_s, 4)
            if cpu_s <= 0:
                continue
            library = file.path.rpartition("/")[2]
            kind = MPI if function.kind == TRANSFER else function.kind
            source_file, line = file.sources.get(function.name, (None, None))
            scalar_share, sse_share = file.narrow.get(function.name, (0.0, 0.0))
            hotspot = Hotspot(
                function=function.name or library,
                library=library,
                kind=kind if kind in KINDS else OTHER,
                cpu_s=cpu_s,
                file=source_file,
                line=line,
                reference=int(function.reference),
                scalar_s=scalar_share * cpu_s,
                sse_s=sse_share * cpu_s,
            )
            found.append(hotspot)
        return found


def _python_pids(batches: list[Batch]) -> set[int]:
    """The live processes that were sampled inside a Python interpreter."""
    return {
        batch.process.pid
        for batch in batches
        if not batch.process.has_ended
        and any(file.rest.kind == PYTHON for file, _, _ in batch.places)
    }
