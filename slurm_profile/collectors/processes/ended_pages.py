"""How much memory was taken, between two samples, by the processes that then ended.

A process takes each page by a fault, and the job's count of faults keeps those of ended processes.
So the faults that no live process explains tell of workers that no sample has seen.
"""

from typing import NamedTuple

from slurm_profile.collectors.base import Reading
from slurm_profile.collectors.kernel_files import PAGE_BYTES, TICK_S, read_vmstat
from slurm_profile.collectors.processes.process import Reaped, Stat
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.text.units import GIB, MIB

# Until it has used this much CPU time, a process says little of how it will go on.
STARTING_S = 0.2
_HUGE_PAGE_BYTES = 2 * MIB
# About as fast as the kernel clears huge pages on one core.
_CLEARED_BYTES_PER_S = 25 * GIB


class Taken(NamedTuple):
    """The memory that processes took between the last sample and their end.

    `ended` are the members that have ended, and `counted` those of them whose own last faults are
    known. `all_bytes` is None if the faults have reached no parent. `others_bytes` leaves out the
    counted members, and what any member is likely to have taken and freed again.
    """

    ended: list[Member]
    counted: set[Member]
    all_bytes: int | None
    others_bytes: int


NOTHING_TAKEN = Taken([], set(), 0, 0)


class _Look(NamedTuple):
    """A live process as it was last seen. Its spare faults added nothing to its size."""

    stat: Stat
    anon_bytes: int
    spare_faults_per_s: float


class Unexplained(NamedTuple):
    """The job's faults and system time between two samples that are no live process's own."""

    faults: int
    system_s: float
    ended: dict[Member, _Look]
    # Some faults were missing from the last sample, and have only now reached a parent.
    has_late_faults: bool
    is_whole: bool


class EndedPages:
    def __init__(self, proc: str = "/proc") -> None:
        self._proc = proc
        self._looks: dict[Member, _Look] = {}
        self._faults = self._awaited_faults = 0
        self._system_s = 0.0
        self._huge_faults = read_vmstat("thp_fault_alloc", proc)

    def follow(
        self, length_s: float, members: dict[int, Member], changed: list[Member], totals: Reading
    ) -> Unexplained:
        """Call it at each sample, with the time since the last one and the job's totals."""
        faults = int(totals.get("minor_faults", 0)) - self._faults
        system_s = totals.get("cpu_system_s", 0) - self._system_s
        self._faults += faults
        self._system_s += system_s
        ended = {}
        for member in changed:
            old = self._looks.get(member)
            if member.memory.peak_bytes and members.get(member.pid) is member:
                faults -= member.stat.minor_faults - (old.stat.minor_faults if old else 0)
                system_s -= member.stat.system_s - (old.stat.system_s if old else 0)
                self._looks[member] = _look_at(member, old, length_s)
            elif old:
                ended[member] = self._looks.pop(member)
        if changed or len(members) != len(self._looks):
            for member in [m for m in self._looks if members.get(m.pid) is not m]:
                ended[member] = self._looks.pop(member)
        # A process that ends in mid-sample reaches its parent's count only in the next one.
        late_faults = self._awaited_faults
        self._awaited_faults = max(-faults, 0)
        return Unexplained(
            max(faults - late_faults, 0), system_s, ended, late_faults > 0, is_whole=faults >= 0
        )

    def taken(self, unexplained: Unexplained, length_s: float, reaped: list[Reaped]) -> Taken:
        own_faults = {child.pid: child.minor_faults for child in reaped}
        counted = {member for member in unexplained.ended if member.pid in own_faults}
        explained = 0.0
        for member, look in unexplained.ended.items():
            if member in counted:
                explained += own_faults[member.pid] - look.stat.minor_faults
            elif member.cpu_s >= STARTING_S:
                explained += 2 * look.spare_faults_per_s * length_s
        others = 0 if unexplained.has_late_faults else max(unexplained.faults - int(explained), 0)
        huge_bytes = self._huge_bytes(unexplained.system_s)
        all_bytes = _bytes_of(unexplained.faults, huge_bytes) if unexplained.is_whole else None
        return Taken(list(unexplained.ended), counted, all_bytes, _bytes_of(others, huge_bytes))

    def _huge_bytes(self, system_s: float) -> int:
        """The most that ended processes can have taken in huge pages.

        Only the whole node counts those, but clearing each takes its process system time.
        """
        before = self._huge_faults
        self._huge_faults = read_vmstat("thp_fault_alloc", self._proc)
        cleared_bytes = int((max(system_s, 0) + TICK_S) * _CLEARED_BYTES_PER_S)
        return min((self._huge_faults - before) * _HUGE_PAGE_BYTES, cleared_bytes)


def _look_at(member: Member, old: _Look | None, length_s: float) -> _Look:
    stat, anon_bytes = member.stat, member.memory.anon_bytes
    faults = stat.minor_faults - (old.stat.minor_faults if old else 0)
    grown_pages = max(anon_bytes - (old.anon_bytes if old else 0), 0) // PAGE_BYTES
    took_s = max(min(length_s, stat.age_s()), TICK_S)
    return _Look(stat, anon_bytes, max(faults - grown_pages, 0) / took_s)


def _bytes_of(faults: int, huge_bytes: int) -> int:
    return faults * PAGE_BYTES + min(faults * _HUGE_PAGE_BYTES, huge_bytes)
