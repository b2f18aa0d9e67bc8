"""How much memory was taken, between two samples, by the processes that then ended.

A process takes each page by a fault, and its faults go to its parent's count when it ends. So
they tell of workers that no sample has seen.
"""

from typing import NamedTuple

from slurm_profile.collectors.kernel_files import PAGE_BYTES, TICK_S, field_after, read_bytes
from slurm_profile.collectors.processes.process import Stat
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.text.units import GIB, MIB

# Until it has used this much CPU time, a process says little of how it will go on.
STARTING_S = 0.2
_HUGE_PAGE_BYTES = 2 * MIB
# About as fast as the kernel clears huge pages on one core.
_CLEARED_BYTES_PER_S = 25 * GIB


class Reaped(NamedTuple):
    """The faults of all that have left the tree, and by id the own faults of the latest."""

    faults: int
    own_faults: dict[int, int]


class Taken(NamedTuple):
    """`ended` are the members that have ended, and `all_bytes` what all ended processes took.

    `all_bytes` is None if their faults have reached no parent. `others_bytes` leaves out the
    members that are `counted`, whose own last faults are known, and what any member is likely to
    have taken and freed again.
    """

    ended: list[Member]
    counted: set[Member]
    all_bytes: int | None
    others_bytes: int


NOTHING_TAKEN = Taken([], set(), 0, 0)


class _Look(NamedTuple):
    stat: Stat
    anon_bytes: int
    # Faults that have added nothing to its size.
    spare_faults_per_s: float


class EndedPages:
    def __init__(self, proc: str = "/proc") -> None:
        self._proc = proc
        self._looks: dict[Member, _Look] = {}
        self._zombies: dict[Member, int] = {}
        self._reaped_faults = self._awaited_faults = 0
        self._system_s = 0.0
        self._huge_faults = self._read_huge_faults()

    def update(
        self,
        length_s: float,
        members: dict[int, Member],
        changed: list[Member],
        reaped: Reaped,
        system_s: float,
    ) -> Taken:
        """`system_s` is the time that all of the job has spent in the kernel so far."""
        faults = reaped.faults - self._reaped_faults
        if not (changed or faults) and len(members) == len(self._looks) + len(self._zombies):
            self._awaited_faults = 0
            return NOTHING_TAKEN
        ended_s = system_s - self._system_s
        self._reaped_faults, self._system_s = reaped.faults, system_s
        for member in changed:
            if member.memory.peak_bytes and members.get(member.pid) is member:
                old = self._looks.get(member)
                faults += member.stat.children_faults - (old.stat.children_faults if old else 0)
                ended_s -= member.stat.system_s - (old.stat.system_s if old else 0)
                self._looks[member] = _look_at(member, old, length_s)
            elif members.get(member.pid) is member:
                faults += _all_faults(member.stat) - self._zombies.get(member, 0)
                self._zombies[member] = _all_faults(member.stat)
        for member in [m for m in self._zombies if members.get(m.pid) is not m]:
            faults -= self._zombies.pop(member)
        ended = self._pop_ended(members)
        faults -= sum(_all_faults(look.stat) for look in ended.values())

        # A process that ends in mid-sample reaches its parent's count only in the next one.
        is_whole = faults >= 0
        late_faults, self._awaited_faults = self._awaited_faults, max(-faults, 0)
        faults = max(faults - late_faults, 0)
        counted = {member for member in ended if member.pid in reaped.own_faults}
        explained = 0.0
        for member, look in ended.items():
            if member in counted:
                explained += reaped.own_faults[member.pid] - look.stat.minor_faults
            elif member.cpu_s >= STARTING_S:
                explained += 2 * look.spare_faults_per_s * length_s
        others = 0 if late_faults else max(faults - int(explained), 0)
        huge_bytes = self._huge_bytes(ended_s)
        all_bytes = _bytes_of(faults, huge_bytes) if is_whole else None
        return Taken(list(ended), counted, all_bytes, _bytes_of(others, huge_bytes))

    def _pop_ended(self, members: dict[int, Member]) -> dict[Member, _Look]:
        if len(self._looks) == len(members) and not self._zombies:
            return {}
        ended = [m for m in self._looks if members.get(m.pid) is not m or m in self._zombies]
        return {member: self._looks.pop(member) for member in ended}

    def _huge_bytes(self, ended_s: float) -> int:
        """The most in huge pages. Only the whole node counts them, but they take time to clear."""
        before, self._huge_faults = self._huge_faults, self._read_huge_faults()
        cleared_bytes = int((max(ended_s, 0) + TICK_S) * _CLEARED_BYTES_PER_S)
        return min((self._huge_faults - before) * _HUGE_PAGE_BYTES, cleared_bytes)

    def _read_huge_faults(self) -> int:
        text = read_bytes(f"{self._proc}/vmstat", whole=True)
        return int(field_after(text, b"\nthp_fault_alloc ") or 0)


def _look_at(member: Member, old: _Look | None, length_s: float) -> _Look:
    stat, anon_bytes = member.stat, member.memory.anon_bytes
    faults = stat.minor_faults - (old.stat.minor_faults if old else 0)
    grown_pages = max(anon_bytes - (old.anon_bytes if old else 0), 0) // PAGE_BYTES
    took_s = max(min(length_s, stat.age_s()), TICK_S)
    return _Look(stat, anon_bytes, max(faults - grown_pages, 0) / took_s)


def _all_faults(stat: Stat) -> int:
    return stat.minor_faults + stat.children_faults


def _bytes_of(faults: int, huge_bytes: int) -> int:
    return faults * PAGE_BYTES + min(faults * _HUGE_PAGE_BYTES, huge_bytes)
