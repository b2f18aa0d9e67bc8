"""Follow a tree of processes, and lose none of their use when they end.

The kernel adds a process's use to its parent's when the parent waits for it, so the tree's use is
the sum over its live members, plus what has left the tree. Parents are read before their
children: a child that ends in mid-read is then missed for one reading, and never counted twice.
"""

from collections.abc import Callable, Iterable

from slurm_profile.counters.files import list_folder, read_bytes
from slurm_profile.counters.process import (
    IO_FIELDS,
    Memory,
    Stat,
    cpu_clock_s,
    read_io,
    read_memory,
    read_schedule,
    read_stat,
)

COUNT_FIELDS = ("cpu_user_s", "cpu_system_s", "major_faults", *IO_FIELDS)
Counts = tuple[float, ...]
NO_COUNTS: Counts = (0,) * len(COUNT_FIELDS)

# A sleeping process can still be swapped out, so each reading looks again at a few.
_SLEEPERS_PER_READING = 4


def add_counts(counts: Iterable[Counts]) -> Counts:
    return tuple(map(sum, zip(NO_COUNTS, *counts, strict=True)))


class Member:
    """A live process of the tree."""

    __slots__ = ("clock_s", "counts", "cpu_s", "memory", "pid", "schedule", "stat")

    def __init__(self, pid: int, stat: Stat) -> None:
        self.pid = pid
        self.stat = stat
        self.clock_s: float | None = None
        self.cpu_s = 0.0
        self.counts = NO_COUNTS
        self.memory = Memory()
        self.schedule = (0.0, 0)


class ProcessTree:
    """The descendants of `roots`, without the roots themselves."""

    def __init__(
        self,
        roots: Iterable[int],
        excluded: Callable[[int], bool] = lambda pid: False,
        proc: str = "/proc",
    ) -> None:
        self.members: dict[int, Member] = {}
        # The last seen use of the members that each root has waited for.
        self.handed_to = dict.fromkeys(roots, NO_COUNTS)
        # The same, for members that nobody in the tree waited for.
        self.unclaimed = NO_COUNTS
        self.cpu_wait_s: float | None = None
        self.context_switches: int | None = None
        self.proc = proc
        self._excluded = excluded
        self._clock = cpu_clock_s if proc == "/proc" else lambda pid: None
        # One root is a new process, so older ones can be passed over. Several may be of any age.
        self._listed: set[str] | None = None if len(self.handed_to) == 1 else set()
        self._last_pid = min(self.handed_to)
        self._settled = False
        self._turn = 0

    def refresh(self) -> list[Member]:
        """Bring the members up to date, and return those that have changed."""
        changed, gone = [], {}
        self._turn = (self._turn + _SLEEPERS_PER_READING) % max(len(self.members), 1)
        due = range(self._turn - _SLEEPERS_PER_READING, self._turn)
        size = len(self.members)
        for index, (pid, member) in enumerate(self.members.items()):
            clock_s = self._clock(pid)
            # A process that has not run has nothing new to tell, unless it has lost its parent.
            asleep = clock_s is not None and clock_s == member.clock_s
            if asleep and not (member.stat.parent in gone or index in due or index - size in due):
                continue
            stat = read_stat(pid, self.proc)
            if stat is None or stat.start_ticks != member.stat.start_ticks:
                gone[pid] = member
            else:
                self._update(member, stat, clock_s)
                changed.append(member)
        self._release(gone)
        for member in self._discover():
            self._update(member, member.stat, self._clock(member.pid))
            changed.append(member)
        return changed

    def counts(self) -> Counts:
        """The use of the live members and of the unclaimed ones."""
        return add_counts([self.unclaimed, *[member.counts for member in self.members.values()]])

    def counts_under(self, root: int | None) -> Counts:
        """The use of the live members that descend from one root."""
        under = {root}
        for pid, member in self.members.items():
            if member.stat.parent in under:
                under.add(pid)
        return add_counts(member.counts for pid, member in self.members.items() if pid in under)

    def _update(self, member: Member, stat: Stat, clock_s: float | None) -> None:
        ticked_s = stat.user_s + stat.system_s
        member.stat, member.clock_s = stat, clock_s
        member.cpu_s = ticked_s if clock_s is None else clock_s
        system_s = min(stat.system_s, member.cpu_s)
        member.counts = (
            member.cpu_s - system_s + stat.children_user_s,
            system_s + stat.children_system_s,
            stat.major_faults,
            *(read_io(f"{self.proc}/{member.pid}") or member.counts[-len(IO_FIELDS) :]),
        )
        member.memory = read_memory(member.pid, self.proc)
        if schedule := read_schedule(member.pid, stat.threads, self.proc):
            wait_s, switches = member.schedule
            self.cpu_wait_s = (self.cpu_wait_s or 0) + max(schedule[0] - wait_s, 0)
            self.context_switches = (self.context_switches or 0) + max(schedule[1] - switches, 0)
            member.schedule = schedule

    def _release(self, gone: dict[int, Member]) -> None:
        for pid in gone:
            del self.members[pid]
        heirs: dict[int, int | None] = {}
        for pid, member in gone.items():
            heir: int | None = member.stat.parent
            if parent := gone.get(member.stat.parent) or self.members.get(member.stat.parent):
                heir = None if parent.stat.ignores_children else heirs.get(parent.pid, heir)
            heirs[pid] = heir
            if heir in self.handed_to:
                self.handed_to[heir] = add_counts([self.handed_to[heir], member.counts])
            elif heir not in self.members:
                self.unclaimed = add_counts([self.unclaimed, member.counts])

    def _discover(self) -> list[Member]:
        children: dict[int, list[Member]] = {}
        for pid in self._new_pids():
            known = pid in self.members or pid in self.handed_to
            if not known and (stat := read_stat(pid, self.proc)) and not self._excluded(pid):
                children.setdefault(stat.parent, []).append(Member(pid, stat))
        parents = [pid for pid in children if pid in self.members or pid in self.handed_to]
        found = [member for pid in parents for member in children.pop(pid)]
        for member in found:  # Grows as it goes, a generation at a time.
            self.members[member.pid] = member
            found += children.pop(member.pid, [])
        return found

    def _new_pids(self) -> list[int]:
        """The processes that may have started since the last look."""
        words = read_bytes(f"{self.proc}/loadavg").split()
        before, last = self._last_pid, int(words[4]) if len(words) > 4 else 0
        # One more look after each change finds a process that had its id but was not yet listed.
        if self._settled and last == before:
            return []
        self._settled, self._last_pid = last == before > 0, last
        names = {name for name in list_folder(self.proc) if name.isdigit()}
        unlisted = set() if self._listed is None else names - self._listed
        self._listed = names
        if before < last and last - before < len(names):
            issued = names.intersection(map(str, range(before + 1, last + 1)))
        elif before < last:
            issued = {name for name in names if before < int(name) <= last}
        elif before > last or not last:  # The ids have wrapped, or the kernel does not say.
            issued = {name for name in names if not 0 < last < int(name) <= before}
        else:
            issued = set()
        return sorted(map(int, issued | unlisted))
