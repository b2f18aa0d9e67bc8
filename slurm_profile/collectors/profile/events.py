"""Keep a sampling event on each thread of a job.

An event that children inherit misses none of them. But it needs a descriptor for each CPU, and each
fork copies them all. Where that is too much, each busy thread gets one event of its own instead.
"""

import contextlib
import fcntl
import operator
import os
import resource
import select

from slurm_profile.collectors.kernel_files import PAGE_BYTES
from slurm_profile.collectors.perf_events import (
    ANY_CPU,
    CPU_CLOCK,
    DUMMY,
    INHERIT,
    WITH_RECORDS,
    open_event,
)
from slurm_profile.collectors.processes.process import read_thread_schedule
from slurm_profile.collectors.profile.locked_memory import room_bytes
from slurm_profile.collectors.profile.ring import EXIT, FORK, Record, Ring
from slurm_profile.system.files import list_folder
from slurm_profile.text.units import KIB

MOST_INHERITED_CPUS = 32
MOST_INHERITED_EVENTS = 1024
# The recorder's other work must not run out of descriptors.
_SPARE_DESCRIPTORS = 128
_MOST_DESCRIPTORS = 4096
# Locked memory. A user may have `perf_event_mlock_kb`, 516 KiB by default, for each CPU.
_FIRST_RINGS_BYTES = 128 * KIB
_FIRST_RINGS = 4
_RING_BYTES = 16 * KIB
_OWN_RING_BYTES = 8 * KIB
# What sampling adds to the cost of a fork: once, and for each event that is copied.
_FORK_S = 60e-6
_COPY_S = 5e-6
_BUSY_S = 0.02
_SET_OUTPUT = 0x20002405 if os.uname().machine == "ppc64le" else 0x2405
_OWN = frozenset([ANY_CPU])
_NONE = frozenset[int]()


class Events:
    """All events of one period. `waiter` gets their descriptors, which wake it if a ring fills."""

    def __init__(self, period_s: float, inherit: bool, waiter: select.epoll) -> None:
        self.period_s = period_s
        self.inherit = inherit
        # The CPUs on which each thread is sampled.
        self.covered: dict[int, frozenset[int]] = {}
        self.forks_cost_s = 0.0
        self._waiter = waiter
        self._shared: dict[int, tuple[int, Ring]] = {}
        self._events: dict[int, Ring | None] = {}
        self._room = _free_descriptors()
        self._unlocked_bytes = room_bytes()

    def cover(self, pid: int) -> None:
        """Have all its threads sampled, wherever they may run. One that can't be is passed over."""
        for thread in map(int, list_folder(f"/proc/{pid}/task")):
            if (have := self.covered.get(thread, _NONE)) is _OWN:
                continue
            with contextlib.suppress(OSError):
                lacking = os.sched_getaffinity(thread) - have
                few = len(lacking) <= MOST_INHERITED_CPUS and self.inherit
                fits = len(self._events) + len(lacking) <= min(
                    MOST_INHERITED_EVENTS, self._room // 4
                )
                if have or (few and fits):
                    self._open_inherited(thread, lacking)
                elif _is_busy(pid, thread):
                    self._open_own(thread)

    def read(self) -> list[Record]:
        """All new records, in order of time."""
        rings = [*filter(None, self._events.values()), *(r for _, r in self._shared.values())]
        records = [record for ring in rings for record in ring.read()]
        records.sort(key=operator.itemgetter(0))
        covered = self.covered
        for _, kind, _, rest in records:
            if kind == FORK and (cpus := covered.get(rest[2], _OWN)) is not _OWN:
                covered[rest[0]] = cpus
                self.forks_cost_s += _FORK_S + _COPY_S * len(cpus)
            elif kind == EXIT:
                covered.pop(rest[0], None)
        return records

    def drop(self, descriptor: int) -> None:
        """Close an event whose threads have all ended. Read its last records first."""
        if descriptor in self._events:
            self._waiter.unregister(descriptor)
            if ring := self._events.pop(descriptor):
                ring.close()
                self._unlocked_bytes += ring.locked_bytes
            os.close(descriptor)

    def close(self) -> None:
        for descriptor in list(self._events):
            self.drop(descriptor)
        for descriptor, ring in self._shared.values():
            ring.close()
            os.close(descriptor)
        self._shared = {}

    def _open_inherited(self, thread: int, cpus: set[int]) -> None:
        for cpu in cpus:
            output = self._ring_of(cpu)
            descriptor = self._open(thread, cpu, INHERIT)
            try:
                fcntl.ioctl(descriptor, _SET_OUTPUT, output)
            except OSError:
                os.close(descriptor)
                raise
            self._keep(descriptor, None)
            self.covered[thread] = self.covered.get(thread, _NONE) | {cpu}

    def _open_own(self, thread: int) -> None:
        descriptor = self._open(thread, ANY_CPU, 0)
        self._keep(descriptor, self._mapped(descriptor, _OWN_RING_BYTES))
        self.covered[thread] = _OWN

    def _open(self, thread: int, cpu: int, flags: int) -> int:
        if 2 * (len(self._events) + len(self._shared)) >= self._room:
            raise OSError("too many open files")
        return open_event(CPU_CLOCK, thread, cpu, flags | WITH_RECORDS, self.period_s)

    def _keep(self, descriptor: int, ring: Ring | None) -> None:
        self._events[descriptor] = ring
        self._waiter.register(descriptor, select.EPOLLIN)

    def _ring_of(self, cpu: int) -> int:
        """The event that owns a CPU's ring. It is our own, never fires, and outlives the job's."""
        if cpu not in self._shared:
            descriptor = open_event(DUMMY, 0, cpu)
            size_bytes = _FIRST_RINGS_BYTES if len(self._shared) < _FIRST_RINGS else _RING_BYTES
            self._shared[cpu] = descriptor, self._mapped(descriptor, size_bytes)
        return self._shared[cpu][0]

    def _mapped(self, descriptor: int, size_bytes: int) -> Ring:
        """Map an event's ring, as large as may be locked. Closes the event if none fits."""
        try:
            if size_bytes + PAGE_BYTES > self._unlocked_bytes:
                raise OSError("no more memory may be locked")
            ring = Ring(descriptor, size_bytes)
        except OSError:
            if size_bytes > _OWN_RING_BYTES:
                return self._mapped(descriptor, size_bytes // 2)
            os.close(descriptor)
            raise
        self._unlocked_bytes -= ring.locked_bytes
        return ring


def _is_busy(pid: int, thread: int) -> bool:
    """True also if the kernel does not count."""
    schedule = read_thread_schedule(pid, thread)
    return not schedule.runs or schedule.run_s >= _BUSY_S


def _free_descriptors() -> int:
    """Raise our limit of descriptors, and return how many are free. The workload keeps its own."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    used = len(list_folder("/proc/self/fd")) + _SPARE_DESCRIPTORS
    if soft < (wanted := min(used + _MOST_DESCRIPTORS, hard)):
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft := wanted, hard))
    return min(soft - used, _MOST_DESCRIPTORS)
