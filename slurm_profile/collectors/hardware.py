"""The processor's own counts of a job's instructions, cycles and cache misses.

There are few counters, and a program may want them itself, so this runs only where it is asked to.
"""

import errno
import os
from collections.abc import Mapping

from slurm_profile.collectors import perf_events
from slurm_profile.collectors.base import Collector, Reading, Target
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.system.files import list_folder

EVENTS = {
    "cycles": (perf_events.HARDWARE, perf_events.CYCLES),
    "instructions": (perf_events.HARDWARE, perf_events.INSTRUCTIONS),
    "cache_misses": (perf_events.HARDWARE, perf_events.CACHE_MISSES),
}
_LACKING = (errno.ENOENT, errno.EOPNOTSUPP, errno.ENODEV, errno.EINVAL)
# The recorder's other work needs descriptors too.
_MOST_DESCRIPTORS = 420
# Events take turns on the processor's counters. One that ran for less than this share of the time
# is unknown.
_LEAST_RAN_SHARE = 0.1


def start(job: Target) -> Collector:
    return Hardware(job.processes)


def why_no_counters() -> str | None:
    try:
        os.close(perf_events.open_counter(*EVENTS["cycles"], 0))
    except OSError as error:
        if error.errno in _LACKING:
            return "this machine has none, as is usual for a virtual one"
        return perf_events.why_forbidden() or os.strerror(error.errno or 0)
    return None


class Hardware(Collector):
    """Counts in each process that the job began with. The kernel adds all that those start."""

    subject = "the hardware's counters"

    def __init__(
        self, members: dict[int, Member], events: Mapping[str, tuple[int, int]] = EVENTS
    ) -> None:
        self._members = members
        self._events = dict(events)
        self._problem = why_no_counters() if events is EVENTS else None
        self._known: set[Member] = set()
        self._open: dict[Member, list[tuple[str, int]]] = {}
        # For each event: its count, and the seconds for which it was wanted and ran.
        self._closed = dict.fromkeys(events, (0.0, 0.0, 0.0))

    def read(self) -> Reading:
        if self._problem:
            return {}
        self._follow()
        sums, reading = dict(self._closed), {}
        for name, descriptor in (pair for pairs in self._open.values() for pair in pairs):
            sums[name] = _added(sums[name], descriptor)
        for name, (count, wanted_s, ran_s) in sums.items():
            if name in self._events and ran_s > _LEAST_RAN_SHARE * wanted_s:
                reading[name] = count * wanted_s / ran_s
                reading.setdefault("counted_s", wanted_s)
        return reading

    def problem(self) -> str | None:
        return self._problem

    def close(self) -> None:
        for member in list(self._open):
            self._finish(member)

    def _follow(self) -> None:
        """Open counters in new processes, unless they have inherited them from a counted parent."""
        live = set(self._members.values())
        counted = {member.pid for member in self._known}
        for member in (member for member in self._members.values() if member not in self._known):
            if member.stat.parent in counted:
                counted.add(member.pid)
            else:
                self._begin(member)
        self._known = live
        # An ended process's children may still count, so its counters close only for lack of room.
        if self._descriptors() > _MOST_DESCRIPTORS / 2:
            for member in self._open.keys() - live:
                self._finish(member)

    def _begin(self, member: Member) -> None:
        pairs = self._open[member] = []
        for thread in map(int, list_folder(f"/proc/{member.pid}/task")):
            if self._descriptors() + len(self._events) > _MOST_DESCRIPTORS:
                return
            for name, event in list(self._events.items()):
                try:
                    pairs.append((name, perf_events.open_counter(*event, thread)))
                except OSError as error:  # It has ended, or the processor lacks that one event.
                    if error.errno in _LACKING:
                        del self._events[name]

    def _finish(self, member: Member) -> None:
        for name, descriptor in self._open.pop(member):
            self._closed[name] = _added(self._closed[name], descriptor)
            os.close(descriptor)

    def _descriptors(self) -> int:
        return sum(map(len, self._open.values()))


def _added(sums: tuple[float, float, float], descriptor: int) -> tuple[float, float, float]:
    count, wanted_s, ran_s = perf_events.read_counter(descriptor)
    return sums[0] + count, sums[1] + wanted_s, sums[2] + ran_s
