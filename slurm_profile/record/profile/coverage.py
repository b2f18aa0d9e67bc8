"""See that each of a job's threads is sampled, at the rate that is now right."""

import select

from slurm_profile.collectors.processes.tree import Member
from slurm_profile.collectors.profile.events import Events
from slurm_profile.collectors.profile.processes import SampledProcesses
from slurm_profile.model.pace import YOUNG_S, profile_rate
from slurm_profile.model.usage import Usage

# Inherited events may cost forks this much, and a share of the job's CPU time: young, and later.
_FORKS_ALLOWANCE_S, _FORKS_SHARES = 0.1, (0.01, 0.0003)
# With this much of the CPU time unsampled, and this share, a thread may only seem to have events.
_LACKING_S, _LACKING_SHARE = 0.3, 0.15
_BUSY_S, _MOST_AT_ONCE, _LOOK_EVERY = 0.05, 256, 8


class Coverage:
    def __init__(
        self, members: dict[int, Member], sampled: SampledProcesses, waiter: select.epoll
    ) -> None:
        self._members, self._sampled, self._waiter = members, sampled, waiter
        self._events: Events | None = None
        # Each process's CPU time when its threads were last looked at.
        self._seen: dict[int, float] = {}
        self._cpu_s = self._unsampled_s = 0.0
        self._credit_s, self._inherit, self._looks = _FORKS_ALLOWANCE_S, True, 0
        # When the events were opened: the job's age, its user time, and how much was unsampled.
        self._opened = 0.0, 0.0, 0.0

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
        earned_s, self._cpu_s = (cpu_s - self._cpu_s) * _FORKS_SHARES[age_s >= YOUNG_S], cpu_s
        self._credit_s = min(self._credit_s + earned_s, max(_FORKS_ALLOWANCE_S, earned_s))
        self._inherit |= self._credit_s >= _FORKS_ALLOWANCE_S / 2
        period_s = 1 / profile_rate(age_s, used.cpu_peak_cores or 1, nodes)
        events, unsampled_s = self._events, user_s - self._sampled.sampled_s
        least_s = max(_LACKING_S, _LACKING_SHARE * (user_s - self._opened[1]))
        lacks = unsampled_s - self._opened[2] > least_s and age_s > 2 * self._opened[0]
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
            self._seen, self._opened = {}, (age_s, user_s, unsampled_s)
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
