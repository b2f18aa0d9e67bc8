"""Follow a tree of processes, and lose none of their use when they end.

The kernel adds a process's use to its parent's when the parent waits for it, so the tree's use is
the sum over its live members, plus what has left the tree. Parents are read before their
children: a child that ends in mid-read is then missed for one reading, and never counted twice.
"""

from collections.abc import Callable, Iterable

from slurm_profile.collectors.budget import Budget
from slurm_profile.collectors.kernel_files import PAGE_BYTES, read_bytes
from slurm_profile.collectors.processes.new_pids import NewPids
from slurm_profile.collectors.processes.process import (
    IO_FIELDS,
    Memory,
    Stat,
    cpu_clock_s,
    read_io,
    read_memory,
    read_schedule,
    read_stat,
)

# A process's counts include those of the children that it has waited for.
COUNT_FIELDS = ("cpu_user_s", "cpu_system_s", "major_faults", "minor_faults", *IO_FIELDS)
PLACES = {name: place for place, name in enumerate(COUNT_FIELDS)}
Counts = tuple[float, ...]
NO_COUNTS: Counts = (0,) * len(COUNT_FIELDS)

# Reading the members' files in /proc gets `ALLOWANCE_S` of CPU time at the start. Each sample adds
# `PER_READING_S`, or `SHARE_OF_USE` of the CPU time that they have used if that is more.
ALLOWANCE_S = 0.25
PER_READING_S = 0.0008
SHARE_OF_USE = 0.0001
# The cost of reading one member until it has been measured, and how many members are read even when
# the budget is spent.
_FIRST_COST_S = 0.0001
_LEAST_READ = 4
# All members are read if their memory may be this many times its peak so far.
_NEW_PEAK = 1.01
# A sleeping process can still be swapped out, so each reading looks again at a few.
_SLEEPERS_PER_READING = 4


def add_counts(counts: Iterable[Counts]) -> Counts:
    return tuple(map(sum, zip(NO_COUNTS, *counts, strict=True)))


class Member:
    """A live process of the tree. Its files were last read when it had used `read_s`.

    `moved_bytes` is how much of its memory may have changed between its last two readings.
    `generated_bytes` is how much it is known to have read from devices such as /dev/zero, and
    `to_files_bytes` how much it is known to have written to files.
    It `has_lost_io` if its last I/O went to a parent whose counts we may not read.
    """

    __slots__ = (
        "counts",
        "cpu_s",
        "generated_bytes",
        "has_lost_io",
        "memory",
        "moved_bytes",
        "pid",
        "read_s",
        "schedule",
        "stat",
        "to_files_bytes",
    )

    def __init__(self, pid: int, stat: Stat) -> None:
        self.pid = pid
        self.stat = stat
        self.cpu_s = self.read_s = self.generated_bytes = self.to_files_bytes = 0.0
        self.moved_bytes = 0
        self.has_lost_io = False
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
        # The roots whose I/O is hidden from us, and with it that of the members they waited for.
        self.unreadable_roots: set[int] = set()
        # The last seen use of the members that nobody in the tree waited for.
        self.unclaimed = NO_COUNTS
        self.unwaited = 0
        self.cpu_wait_s: float | None = None
        self.context_switches: int | None = None
        self.proc = proc
        self._excluded = excluded
        self.clock = cpu_clock_s if proc == "/proc" else lambda pid: None
        # One root is a new process, so older ones can be passed over. Several may be of any age.
        self._new_pids = NewPids(min(self.handed_to) if len(self.handed_to) == 1 else None, proc)
        self._budget = Budget(ALLOWANCE_S)
        self._cost_s = _FIRST_COST_S
        self._counts = NO_COUNTS
        self._resident_bytes = self._most_bytes = 0
        self._skipped: list[Member] = []
        self._reused: list[int] = []
        self._reapers: set[int | None] = set()
        self._may_swap = read_bytes(f"{proc}/swaps").count(b"\n") > 1
        self._turn = 0

    def refresh(self, thorough: bool = False) -> list[Member]:
        """Bring the members up to date, and return those that have changed.

        CPU time is always exact. Unless `thorough`, or memory seems to be at a new peak, the other
        figures are read within the budget.
        """
        before_bytes, size = self._resident_bytes, len(self.members)
        changed = self._read(self._due(thorough))
        # Estimate the growth of the members that were skipped, from that of those that were read.
        grown_bytes = max(self._resident_bytes - before_bytes, 0)
        unseen_bytes = grown_bytes * len(self._skipped) / (len(changed) or 1)
        for member in self._discover():
            self._update(member, member.stat)
            changed.append(member)
        if self._skipped and self._resident_bytes + unseen_bytes > _NEW_PEAK * self._most_bytes:
            left_s = self._budget.left_s
            changed += self._read(self._due(thorough=True))
            self._budget.left_s = left_s
        if not self._skipped:
            self._most_bytes = max(self._most_bytes, self._resident_bytes)
        if changed or len(self.members) != size:
            self._counts = add_counts([self.unclaimed, *[m.counts for m in self.members.values()]])
        return changed

    def counts(self) -> Counts:
        """The use of the live members and of the unclaimed ones."""
        unread_s = sum([member.cpu_s - member.read_s for member in self._skipped])
        return (self._counts[0] + unread_s, *self._counts[1:])

    def counts_under(self, root: int | None) -> Counts:
        """The use of the live members that descend from one root."""
        under = {root}
        for pid, member in self.members.items():
            if member.stat.parent in under:
                under.add(pid)
        return add_counts(member.counts for pid, member in self.members.items() if pid in under)

    def _due(self, thorough: bool) -> set[Member]:
        """The members whose files are worth reading: those that have run, within the budget."""
        due, ran, used_s, clock = set(), {}, 0.0, self.clock
        for pid, member in self.members.items():
            clock_s = clock(pid)
            if clock_s is None or clock_s < member.cpu_s:  # Gone, or its id has been reused.
                due.add(member)
            elif clock_s > member.read_s:
                ran[member] = clock_s
                used_s += clock_s - member.cpu_s
        self._budget.add(max(PER_READING_S, used_s * SHARE_OF_USE))
        room = max(int(self._budget.left_s / self._cost_s), _LEAST_READ)
        self._skipped = []
        if len(ran) > room and not thorough:
            # A parent's figures hold its ended children's use, so they can't wait.
            parents = self._reapers.union([member.stat.parent for member in self.members.values()])
            others = [member for member in ran if member.pid not in parents]
            # Memory and I/O take CPU time, so those that have run the most are read first.
            others.sort(key=lambda member: member.read_s - ran[member])
            self._skipped = others[room:]
            for member in self._skipped:
                member.cpu_s = ran.pop(member)
        self._reapers = set()
        if self._may_swap and self.members:
            sleepers = list(self.members.values())
            self._turn = (self._turn + _SLEEPERS_PER_READING) % len(sleepers)
            due.update(sleepers[self._turn :][:_SLEEPERS_PER_READING])
        return due.union(ran)

    def _read(self, due: set[Member]) -> list[Member]:
        """Read these members' files, and release those that have ended. Returns the changed."""
        if not due:
            return []
        changed: list[Member] = []
        gone: dict[int, Member] = {}
        # The members that have waited for a child. Their children may have ended without having
        # run.
        reaping: set[int] = set()
        before_s = self._budget.left_s
        with self._budget:
            for pid, member in self.members.items():
                parent = member.stat.parent
                may_be_reaped = parent in reaping and self._has_ended(member)
                if not (member in due or parent in gone or may_be_reaped):
                    continue
                stat = read_stat(pid, self.proc)
                if stat is None or stat.start_ticks != member.stat.start_ticks:
                    gone[pid] = member
                    if stat:
                        self._reused.append(pid)
                    continue
                if stat.is_dead:
                    member.stat = stat
                    gone[pid] = member
                    continue
                if stat.children_faults != member.stat.children_faults:
                    reaping.add(pid)
                self._update(member, stat)
                changed.append(member)
            self._release(gone)
        if len(changed) >= _LEAST_READ:
            self._cost_s = max((before_s - self._budget.left_s) / len(changed), 1e-6)
        return changed + [member for member in gone.values() if member.cpu_s > member.read_s]

    def _has_ended(self, member: Member) -> bool:
        return member.stat.state == b"Z" or not self.clock(member.pid)

    def _update(self, member: Member, stat: Stat) -> None:
        clock_s, faults = self.clock(member.pid), stat.minor_faults - member.stat.minor_faults
        # Without a fault or a change of size, its memory is as it was.
        steady = member.read_s and clock_s and stat.resident_pages == member.stat.resident_pages
        member.stat = stat
        member.read_s = member.cpu_s = (
            max(stat.user_s + stat.system_s, member.cpu_s) if clock_s is None else clock_s
        )
        system_s = min(stat.system_s, member.cpu_s)
        member.counts = (
            member.cpu_s - system_s + stat.children_user_s,
            system_s + stat.children_system_s,
            stat.major_faults,
            stat.minor_faults + stat.children_faults,
            *(read_io(f"{self.proc}/{member.pid}") or member.counts[-len(IO_FIELDS) :]),
        )
        old = member.memory
        new = old if steady and not faults else read_memory(member.pid, self.proc)
        resized = abs(new.anon_bytes - old.anon_bytes) + abs(new.shared_bytes - old.shared_bytes)
        self._resident_bytes += new.held_bytes - old.held_bytes
        member.memory = new
        member.moved_bytes = max(resized, faults * PAGE_BYTES)
        if schedule := read_schedule(member.pid, stat.threads, self.proc):
            wait_s, switches = member.schedule
            self.cpu_wait_s = (self.cpu_wait_s or 0) + max(schedule[0] - wait_s, 0)
            self.context_switches = (self.context_switches or 0) + max(schedule[1] - switches, 0)
            member.schedule = schedule

    def _release(self, gone: dict[int, Member]) -> None:
        """Remove ended members, and keep the use of those whose parent is no member."""
        for pid in gone:
            self._resident_bytes -= self.members.pop(pid).memory.held_bytes
        reapers: dict[int, int | None] = {}
        for pid, member in gone.items():
            reaper: int | None = member.stat.parent
            if parent := gone.get(member.stat.parent) or self.members.get(member.stat.parent):
                ignored = self._is_ignored(member, parent)
                reaper = None if ignored else reapers.get(parent.pid, reaper)
                if ignored:
                    self.unwaited += 1
            reapers[pid] = reaper
            member.has_lost_io = reaper in self.unreadable_roots
            counts = (member.counts[0] + member.cpu_s - member.read_s, *member.counts[1:])
            if reaper in self.handed_to:
                self.handed_to[reaper] = add_counts([self.handed_to[reaper], counts])
            elif reaper not in self.members:
                self.unclaimed = add_counts([self.unclaimed, _without_minor_faults(counts)])
        self._reapers.update(reapers.values())
        if gone:
            self._skipped = [member for member in self._skipped if member.pid not in gone]

    def _is_ignored(self, child: Member, parent: Member) -> bool:
        """Whether a child has ended without adding to its parent's counts.

        Of SA_NOCLDWAIT, /proc says nothing. It shows in a parent that has waited for no child.
        """
        if parent.stat.ignores_children:
            return True
        if child.stat.is_dead:  # It is too early to tell.
            return False
        if parent.stat.children_faults or parent.pid not in self.members or self.proc != "/proc":
            return False
        stat = read_stat(parent.pid)
        return stat is not None and stat.state != b"Z" and not stat.children_faults

    def _discover(self) -> list[Member]:
        children: dict[int, list[Member]] = {}
        reused = self._reused
        self._reused = []
        for pid in dict.fromkeys([*self._new_pids.since_last(), *reused]):
            if pid in self.members or pid in self.handed_to:
                continue
            stat = read_stat(pid, self.proc)
            if stat and not stat.is_dead and not self._excluded(pid):
                children.setdefault(stat.parent, []).append(Member(pid, stat))
        parents = [pid for pid in children if pid in self.members or pid in self.handed_to]
        found = [member for pid in parents for member in children.pop(pid)]
        for member in found:  # Grows as it goes, a generation at a time.
            self.members[member.pid] = member
            found += children.pop(member.pid, [])
        return found


def _without_minor_faults(counts: Counts) -> Counts:
    """Let the tree's minor faults fall, which tells `EndedPages` that the last ones are lost."""
    place = PLACES["minor_faults"]
    return (*counts[:place], 0, *counts[place + 1 :])
