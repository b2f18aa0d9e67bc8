"""A job's profiler on one node. To its session it is one more helper, with one descriptor."""

import contextlib
import math
import os
import select
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from slurm_profile.collectors.perf_events import why_forbidden
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.collectors.profile import locked_memory
from slurm_profile.collectors.profile.processes import Batch, SampledProcesses
from slurm_profile.errors import cause
from slurm_profile.model.pace import default_interval_s
from slurm_profile.model.profile import (
    NO_NAMES,
    NO_SAMPLES,
    NO_STACKS,
    PYTHON,
)
from slurm_profile.model.usage import Usage
from slurm_profile.record.children import Children
from slurm_profile.record.profile import summary
from slurm_profile.record.profile.calls import Calls
from slurm_profile.record.profile.coverage import Coverage
from slurm_profile.record.profile.names import Names
from slurm_profile.record.profile.tally import Tally
from slurm_profile.record.timeline import Timeline
from slurm_profile.slurm.environment import Request
from slurm_profile.store.profiles import profile_bytes
from slurm_profile.system.privilege import Identity
from slurm_profile.text.units import MIB

if TYPE_CHECKING:
    from slurm_profile.record.profile.python import PythonSampler

# The job's end waits this long for names, and a hundredth of the job's length up to twice that.
LAST_WAIT_S = 1.0
# With less sampled time than this, a job's end waits for nothing, or not for lines.
_LEAST_NAMED_S, _LEAST_DETAILED_S = 0.2, 0.7
# Samples wait for their names if this share lacks them, but only so many and so long.
_UNNAMED_SHARE, _MOST_WAITING, _LONGEST_WAIT_S = 0.05, 20_000, 30
_BUSY_S = 0.05
_LONGEST_PUBLISH_INTERVAL_S = 1800
# What the recorder itself takes of the job's memory.
_OWN_BYTES = 16 * MIB


class Profiler:
    """Samples the `members`. A fault in here ends the profile, and costs nothing else.

    `used` gives the job's use so far, and `request` what is known of its request. `scripts` are
    the texts of what it runs.
    """

    subject = "the profile"

    def __init__(
        self,
        members: dict[int, Member],
        timeline: Timeline,
        children: Children,
        used: Callable[[], Usage],
        request: Callable[[], Request],
        user: Identity | None = None,
        scripts: Sequence[bytes] = (),
    ) -> None:
        self._waiter = select.epoll()
        self.descriptor, self.is_over = self._waiter.fileno(), False
        self.due_s = self.deadline_s = 0.0
        self._members, self._timeline, self._used, self._request = members, timeline, used, request
        self._forbidden = why_forbidden()
        self._shares_locked_memory = user is None
        self._written_limit_bytes = locked_memory.written_limit_bytes(scripts)
        self._limits_seen: set[int] = set()
        self._problem: str | None = None
        self._calls, self._sampled = Calls(self._waiter, children, user), SampledProcesses()
        self._names, self._tally = Names(self._sampled, self._calls), Tally(timeline)
        self._python: PythonSampler | None = None
        self._coverage = Coverage(members, self._sampled, self._waiter)
        # Batches that wait for names: their time, and how much of them had none.
        self._waiting: list[tuple[float, list[Batch], float]] = []
        self._asked_if_python: set[tuple[int, str]] = set()
        self._is_ending = self._has_asked_last = False
        self._unnamed_s = self._publish_at_s = 0.0

    def ask(self, last: bool) -> None:
        now_s = time.monotonic()
        age_s = self._timeline.at(now_s)
        if self.is_over or (now_s < self.due_s - default_interval_s(age_s) / 2 and not last):
            return
        self.due_s = now_s + default_interval_s(age_s)
        with self._guarded():
            self._coverage.read()
            batches, unnamed_s = self._sampled.take(), self._sampled.unnamed_s
            self._waiting.append((age_s, batches, unnamed_s - self._unnamed_s))
            self._unnamed_s = unnamed_s
            if last:
                self._end(now_s + LAST_WAIT_S + min(age_s / 100, LAST_WAIT_S))
                return
            self._calls.stop(now_s)
            self._follow()
            self._follow_python(age_s, batches)
            self._names.ask_if_due(age_s, self._room_bytes(), wanted=not self._book())

    def receive(self) -> Iterator[tuple[float, dict[Any, Any]]]:
        """Call it when `descriptor` can be read. It has no readings for the session."""
        with self._guarded():
            ready = self._waiter.poll(0)
            self._coverage.read()
            for descriptor, happened in ready:
                if descriptor in self._calls.running:
                    self._calls.receive(descriptor)
                elif happened & select.EPOLLHUP:
                    self._coverage.drop(descriptor)
            if self._is_ending:
                self._go_on_ending()
            elif self._coverage.costs_too_much:
                self._follow()
        return iter(())

    def problem(self) -> str | None:
        return self._problem

    def gaps(self) -> dict[str, str]:
        """What the profile lacks, and why. The report says so, and the job's output does not."""
        stacks = self._python.problem if self._python and not self._python.cpu_s else None
        found = {NO_SAMPLES: self._forbidden, NO_NAMES: self._names.problem, NO_STACKS: stacks}
        return {what: why for what, why in found.items() if why}

    def tables(self) -> dict[type[Any], Sequence[Any]]:
        with self._guarded():
            return summary.tables(self._sampled, self._tally, self._python)
        return {}

    def full_profile(self, urgent: bool) -> bytes | None:
        """The file with all of it, if that is `urgent` or due to be published."""
        age_s = self._timeline.at(time.monotonic())
        has_any = self._tally.user_s >= _LEAST_NAMED_S or (self._python and self._python.cpu_s)
        if has_any and (urgent or self.is_over or age_s >= self._publish_at_s):
            self._publish_at_s = age_s + min(age_s, _LONGEST_PUBLISH_INTERVAL_S)
            with self._guarded():
                return profile_bytes(summary.full_profile(self._sampled, self._tally, self._python))
        return None

    def stop(self, problem: str | None = None) -> None:
        """Wait no longer."""
        if not self.is_over:
            self.is_over = True
            self._coverage.close()
            with self._guarded():
                if self._python:
                    self._python.finish()
                self._calls.stop(math.inf)
                self._book(all_of_it=True)

    def close(self) -> None:
        self.stop()
        self._waiter.close()

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - the recording must go on without its profile
            self._problem = self._problem or cause(error)
            self.stop()

    def _follow(self) -> None:
        if self._shares_locked_memory and not self._forbidden:
            self._leave_locked_memory()
        if not self._forbidden:
            age_s = self._timeline.at(time.monotonic())
            self._coverage.follow(age_s, self._used(), self._request().nodes or 1)

    def _leave_locked_memory(self) -> None:
        """Stop sampling once a process of the job may lock only a little."""
        new = self._members.keys() - self._limits_seen
        self._limits_seen = set(self._members)
        limit_bytes = min(self._written_limit_bytes, locked_memory.lowest_limit_bytes(new))
        self._forbidden = locked_memory.why_no_room(limit_bytes)
        if self._forbidden:
            self._coverage.close()

    def _follow_python(self, age_s: float, batches: list[Batch]) -> None:
        found = {
            batch.process.pid
            for batch in batches
            if not batch.process.has_ended
            and any(place[0].rest.kind == PYTHON for place in batch.places)
        }
        # Without samples, it is known by its program alone.
        for pid, member in self._members.items() if self._forbidden else ():
            if member.cpu_s > _BUSY_S and (pid, member.stat.name) not in self._asked_if_python:
                self._asked_if_python.add((pid, member.stat.name))
                program = os.path.basename(os.path.realpath(f"/proc/{pid}/exe"))
                found |= {pid} if program.startswith("python") else set()
        if len(self._asked_if_python) > 4 * len(self._members):
            self._asked_if_python = set()
        if found and self._python is None:
            from slurm_profile.record.profile.python import PythonSampler

            self._python = PythonSampler(self._calls)
        if self._python:
            self._python.update(found, age_s, self._room_bytes())

    def _book(self, all_of_it: bool = False) -> bool:
        """Add the waiting batches to the tally, unless names are worth waiting for."""
        waiting = self._waiting
        places = [batch.places for _, batches, _ in waiting for batch in batches]
        long = waiting and waiting[-1][0] - waiting[0][0] > _LONGEST_WAIT_S
        patient = not (all_of_it or long) and sum(map(len, places)) < _MOST_WAITING
        least_s = _UNNAMED_SHARE * sum(sum(each.values()) for each in places)
        if patient and self._names.may_come and sum(each[2] for each in waiting) > least_s:
            unnamed_s = sum(
                s for p in places for (f, at, _), s in p.items() if not f.function_at(at)
            )
            if unnamed_s > least_s:
                return False
        for t_s, batches, _ in waiting:
            self._tally.add(t_s, batches)
        self._tally.forget_ended()
        self._waiting = []
        return True

    def _room_bytes(self) -> float:
        return self._limit_bytes() - (self._used().mem_bytes or 0) - _OWN_BYTES

    def _limit_bytes(self) -> float:
        request = self._request()
        share_bytes = (request.mem_bytes or 0) / (request.nodes or 1)
        return request.node_mem_bytes or share_bytes or math.inf

    def _end(self, deadline_s: float) -> None:
        self.deadline_s, self._is_ending = deadline_s, True
        self._coverage.close()
        if self._python:
            self._python.finish()
        self._go_on_ending()

    def _go_on_ending(self) -> None:
        if not (self._names.is_asking or self._has_asked_last):
            self._has_asked_last = True
            if (sampled_s := self._sampled.sampled_s) >= _LEAST_NAMED_S:
                # What the job held is free again.
                self._names.ask(self._limit_bytes() - _OWN_BYTES, sampled_s >= _LEAST_DETAILED_S)
        if not self._calls.running:
            self.stop()
