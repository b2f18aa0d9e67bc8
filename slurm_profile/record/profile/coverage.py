"""See that each of a job's threads is sampled, at the rate that is now right."""

import select
from typing import NamedTuple

from slurm_profile.collectors.processes.tree import Member
from slurm_profile.collectors.profile.events import Events
from slurm_profile.collectors.profile.processes import SampledProcesses
from slurm_profile.model.pace import YOUNG_S, profile_rate
from slurm_profile.model.usage import Usage

# Inherited events slow every fork. They may cost `_FORKS_ALLOWANCE_S`, and then a share of the
# job's CPU time, which is larger while it is young.
_FORKS_ALLOWANCE_S = 0.1
_YOUNG_FORKS_SHARE = 0.01
_LATER_FORKS_SHARE = 0.0003
# If this much CPU time, and this share of it, goes unsampled, some thread has lost its events, and
# all are opened anew.
_LACKING_S = 0.3
_LACKING_SHARE = 0.15
_BUSY_S = 0.05
_MOST_AT_ONCE = 256
_LOOK_EVERY = 8


class _Opening(NamedTuple):
    """The job's age, user time and unsampled time when the present events were opened."""

    age_s: float
    user_s: float
    unsampled_s: float


class Coverage:
    """Goes on with `events`, if sampling has already begun."""

    def __init__(
        self,
        members: dict[int, Member],
        sampled: SampledProcesses,
        waiter: select.epoll,
        events: Events | None,
    ) -> None:
        self._members = members
        self._sampled = sampled
        self._waiter = waiter
        self._events = events
        # Each process's CPU time when its threads were last looked at.
        self._seen: dict[int, float] = {}
        self._cpu_s = self._unsampled_s = 0.0
        self._credit_s = _FORKS_ALLOWANCE_S
        self._inherit = True
        self._looks = 0
        self._opened = _Opening(0.0, 0.0, 0.0)

    @property
    def costs_too_much(self) -> bool:
        return self._events is not None and self._events.inherit and not self._inherit

    def read(self) -> None:
        if events := self._events:
            self._sampled.add(events.read(), events.period_s)
            self._credit_s -= events.forks_cost_s
            self._inherit &= self._credit_s > 0
            events.forks_cost_s = 0

    def follow(self, age_s: float, used: Usage, nodes: int) -> None:
        if not self._members:
            return
        cpu_s, user_s = max(used.cpu_s or 0, self._sampled.sampled_s), used.cpu_user_s or 0
        share = _YOUNG_FORKS_SHARE if age_s < YOUNG_S else _LATER_FORKS_SHARE
        earned_s = (cpu_s - self._cpu_s) * share
        self._cpu_s = cpu_s
        self._credit_s = min(self._credit_s + earned_s, max(_FORKS_ALLOWANCE_S, earned_s))
        self._inherit |= self._credit_s >= _FORKS_ALLOWANCE_S / 2
        period_s = 1 / profile_rate(age_s, used.cpu_peak_cores or 1, nodes)
        events, unsampled_s = self._events, user_s - self._sampled.sampled_s
        least_s = max(_LACKING_S, _LACKING_SHARE * (user_s - self._opened.user_s))
        lacks = unsampled_s - self._opened.unsampled_s > least_s and age_s > 2 * self._opened.age_s
        # An inherited event's period can't be changed, so all are opened anew.
        if (
            not events
            or lacks
            or period_s >= 1.9 * events.period_s
            or events.inherit != self._inherit
        ):
            self.read()
            self.close()
            events = self._events = Events(period_s, self._inherit, self._waiter)
            self._seen = {}
            self._opened = _Opening(age_s, user_s, unsampled_s)
        # A thread may have moved to other CPUs, or have been started by one that passes on nothing.
        self._looks += 1
        thorough = unsampled_s > self._unsampled_s + _BUSY_S or not self._looks % _LOOK_EVERY
        self._unsampled_s = unsampled_s if thorough else min(unsampled_s, self._unsampled_s)
        self._cover(events, thorough or not self._seen)

    def drop(self, descriptor: int) -> None:
        if self._events:
            self._events.drop(descriptor)

    def close(self) -> None:
        if self._events:
            self._events.close()
            self._events = None

    def _cover(self, events: Events, thorough: bool) -> None:
        members, seen = self._members, self._seen
        due = members.keys() - events.covered.keys() - seen.keys() if events.inherit else set()
        if thorough:
            due |= {pid for pid, each in members.items() if each.cpu_s > seen.get(pid, 0) + _BUSY_S}
            self._seen = seen = {pid: seen[pid] for pid in seen.keys() & members.keys()}
        for count, pid in enumerate(sorted(due, key=lambda pid: -members[pid].cpu_s)):
            if count < _MOST_AT_ONCE or members[pid].cpu_s > _BUSY_S:
                events.cover(pid)
                self._sampled.meet(pid)
            seen[pid] = members[pid].cpu_s
