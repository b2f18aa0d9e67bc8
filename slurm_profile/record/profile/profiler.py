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
from slurm_profile.collectors.profile.events import Events
from slurm_profile.collectors.profile.processes import Batch, SampledProcesses
from slurm_profile.errors import cause
from slurm_profile.model.pace import YOUNG_S, default_interval_s, profile_rate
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
# Inherited events may cost forks this much, and a share of the job's CPU time: young, and later.
_FORKS_ALLOWANCE_S, _FORKS_SHARES = 0.1, (0.01, 0.0003)
# Samples wait for their names if this share lacks them, but only so many and so long.
_UNNAMED_SHARE, _MOST_WAITING, _LONGEST_WAIT_S = 0.05, 20_000, 30
_BUSY_S, _MOST_MET, _LOOK_EVERY = 0.05, 256, 8
_LONGEST_PUBLISH_INTERVAL_S = 1800
# What the recorder itself takes of the job's memory.
_OWN_BYTES = 16 * MIB


class Profiler:
    """Samples the `members`. A fault in here ends the profile, and costs nothing else.

    `used` gives the job's use so far, and `request` what is known of its request.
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
    ) -> None:
        self._waiter = select.epoll()
        self.descriptor, self.is_over = self._waiter.fileno(), False
        self.due_s = self.deadline_s = 0.0
        self._members, self._timeline, self._used, self._request = members, timeline, used, request
        self._forbidden = why_forbidden()
        self._problem: str | None = None
        self._calls, self._sampled = Calls(self._waiter, children, user), SampledProcesses()
        self._names, self._tally = Names(self._sampled, self._calls), Tally(timeline)
        self._python: PythonSampler | None = None
        self._events: Events | None = None
        # Batches that wait for names: their time, and how much of them had none.
        self._waiting: list[tuple[float, list[Batch], float]] = []
        self._seen: dict[int, float] = {}
        self._asked_if_python: set[tuple[int, str]] = set()
        self._looks, self._is_ending, self._has_asked_last = 0, False, False
        self._cpu_s = self._unnamed_s = self._unsampled_s = self._publish_at_s = 0.0
        self._forks_credit_s, self._inherit = _FORKS_ALLOWANCE_S, True

    def ask(self, last: bool) -> None:
        now_s = time.monotonic()
        age_s = self._timeline.at(now_s)
        if self.is_over or (now_s < self.due_s - default_interval_s(age_s) / 2 and not last):
            return
        self.due_s = now_s + default_interval_s(age_s)
        with self._guarded():
            self._read()
            batches, unnamed_s = self._sampled.take(), self._sampled.unnamed_s
            self._waiting.append((age_s, batches, unnamed_s - self._unnamed_s))
            self._unnamed_s = unnamed_s
            if last:
                self._end(now_s + LAST_WAIT_S + min(age_s / 100, LAST_WAIT_S))
                return
            used = self._used()
            self._calls.stop(now_s)
            self._follow(age_s, used)
            self._follow_python(age_s, batches)
            self._names.ask_if_due(age_s, self._room_bytes(), wanted=not self._book())

    def receive(self) -> Iterator[tuple[float, dict[Any, Any]]]:
        """Call it when `descriptor` can be read. It has no readings for the session."""
        with self._guarded():
            ready = self._waiter.poll(0)
            self._read()
            for descriptor, happened in ready:
                if descriptor in self._calls.running:
                    self._calls.receive(descriptor)
                elif self._events and happened & select.EPOLLHUP:
                    self._events.drop(descriptor)
            if self._is_ending:
                self._go_on_ending()
            elif self._events and self._events.inherit and not self._inherit:
                self._follow(self._timeline.at(time.monotonic()), self._used())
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
            self._close_events()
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

    def _read(self) -> None:
        if events := self._events:
            self._sampled.add(events.read(), events.period_s)
            self._forks_credit_s -= events.forks_cost_s
            self._inherit &= self._forks_credit_s > 0
            events.forks_cost_s = 0

    def _follow(self, age_s: float, used: Usage) -> None:
        """See that each thread is sampled, at the rate that is now right."""
        if self._forbidden or not self._members:
            return
        cpu_s = max(used.cpu_s or 0, self._sampled.sampled_s)
        earned_s = (cpu_s - self._cpu_s) * _FORKS_SHARES[age_s >= YOUNG_S]
        most_s = max(_FORKS_ALLOWANCE_S, earned_s)
        self._cpu_s, self._forks_credit_s = cpu_s, min(self._forks_credit_s + earned_s, most_s)
        self._inherit |= self._forks_credit_s >= _FORKS_ALLOWANCE_S / 2
        period_s = 1 / profile_rate(age_s, used.cpu_peak_cores or 1, self._request().nodes or 1)
        events = self._events
        # A period can't be changed in inherited events. After a loss, who has one is unknown.
        if (
            events is None
            or period_s >= 1.9 * events.period_s
            or events.inherit != self._inherit
            or (events.has_lost and events.inherit)
        ):
            self._read()
            self._close_events()
            events = self._events = Events(period_s, self._inherit, self._waiter)
            self._seen = {}
        # A thread may have moved to other CPUs, or have been started by one that passes on nothing.
        unsampled_s, self._looks = (used.cpu_user_s or 0) - self._sampled.sampled_s, self._looks + 1
        thorough = unsampled_s > self._unsampled_s + _BUSY_S or not self._looks % _LOOK_EVERY
        self._unsampled_s = unsampled_s if thorough else min(unsampled_s, self._unsampled_s)
        members, seen = self._members, self._seen
        due = members.keys() - events.covered.keys() - seen.keys() if events.inherit else set()
        if thorough or not seen:
            due |= {pid for pid, each in members.items() if each.cpu_s > seen.get(pid, 0) + _BUSY_S}
            self._seen = seen = {pid: seen[pid] for pid in seen.keys() & members.keys()}
        for count, pid in enumerate(sorted(due, key=lambda pid: -members[pid].cpu_s)):
            if count < _MOST_MET or members[pid].cpu_s > _BUSY_S:
                events.cover(pid, self._read)
                self._sampled.meet(pid)
            seen[pid] = members[pid].cpu_s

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
        self._close_events()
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

    def _close_events(self) -> None:
        if self._events:
            self._events.close()
            self._events = None
