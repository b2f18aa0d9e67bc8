"""The memory of a set of processes, with shared pages counted once and page cache left out."""

import math
import time

from slurm_profile.collectors.budget import Budget
from slurm_profile.collectors.kernel_files import PAGE_BYTES, field_after, read_bytes
from slurm_profile.collectors.processes.process import read_memory
from slurm_profile.collectors.processes.tree import Member

# Reading proportional sizes walks page tables, about 10 ms a GiB, and can stall the process.
# It gets this much CPU time at the start, and then this share of the time that passes.
ALLOWANCE_S = 0.25
TIME_SHARE = 0.0002
# No sample is taken during a walk, so a longer one is given up.
LONGEST_WALK_S = 2.0
# An error of this share of the total is not worth a walk.
_NEGLIGIBLE = 0.01
# A shared page that a forked process writes to is copied, and no resident size shows that. So
# faults for this share of the peak start a walk even beyond the budget.
_COPIED_SHARE = 0.05


class TreeMemory:
    """Adds up the members' memory. Between walks, it follows their cheap resident sizes."""

    def __init__(self, proc: str = "/proc") -> None:
        self._proc = proc
        self._budget = Budget(ALLOWANCE_S)
        self._added_until_s = time.monotonic()
        self._moved_bytes = math.inf
        # For each process at the last walk: the anonymous bytes that were other processes' share.
        self._others_share: dict[Member, int] = {}
        self._shared_bytes = self._total_bytes = self._most_bytes = 0
        # Each process's faults at the last walk, less the pages that it then had.
        self._faults: dict[Member, int] = {}
        self._needed_fault_share = _COPIED_SHARE
        # The most that they may have held at a time when no walk could tell.
        self.unread_bytes = 0

    def total_bytes(self, members: dict[int, Member], moved_bytes: float) -> int:
        """The members' memory. `moved_bytes` is how much may have changed since the last call."""
        self._moved_bytes += moved_bytes
        walk = self._moved_bytes > _NEGLIGIBLE * self._total_bytes and self._can_afford_walk()
        if moved_bytes or walk:
            users = [
                m
                for m in members.values()
                if m.memory.peak_bytes and not uses_parents_memory(m, members)
            ]
            self._total_bytes = self._add_up(users, members, walk) if users else 0
        return self._total_bytes

    def _add_up(self, users: list[Member], members: dict[int, Member], walk: bool) -> int:
        anon = [member.memory.anon_bytes for member in users]
        shared = [member.memory.shared_bytes for member in users]
        forks = len(users) > 1 and any(member.stat.forked for member in users)
        if not forks and sum(shared) - max(shared) <= _NEGLIGIBLE * sum(anon):
            self._others_share = {}
            self._shared_bytes = 0
            self._moved_bytes = 0
            return sum(anon) + max(shared)

        def estimate() -> int:
            anon_bytes = max(sum(self._own_bytes(member, members) for member in users), max(anon))
            return anon_bytes + min(max(self._shared_bytes, max(shared)), sum(shared))

        before_bytes, (faulted_bytes, copied_bytes) = estimate(), self._copied(users)
        at_peak = before_bytes + copied_bytes > (1 + _COPIED_SHARE) * self._most_bytes
        is_urgent = (
            at_peak and copied_bytes and faulted_bytes > self._needed_fault_share * self._most_bytes
        )
        if walk or is_urgent:
            with self._budget:
                if not self._walk(users):
                    self.unread_bytes = max(self.unread_bytes, before_bytes + copied_bytes)
        total_bytes = estimate()
        # A program that frees and allocates without end faults too, and must not cost a walk each.
        if is_urgent and total_bytes < before_bytes + _COPIED_SHARE / 2 * self._most_bytes:
            self._needed_fault_share *= 2
        self._most_bytes = max(self._most_bytes, total_bytes)
        return total_bytes

    def _copied(self, users: list[Member]) -> tuple[int, int]:
        """Since the last walk: the bytes of faults that added no page, and of possible copies."""
        faulted_bytes = copied_bytes = 0
        for member in users:
            if others_bytes := self._others_share.get(member):
                size = max(_spare_faults(member) - self._faults[member], 0) * PAGE_BYTES
                faulted_bytes += size
                copied_bytes += min(size, others_bytes)
        return faulted_bytes, copied_bytes

    def _own_bytes(self, member: Member, members: dict[int, Member]) -> int:
        anon_bytes = member.memory.anon_bytes
        if member in self._others_share:
            return max(anon_bytes - self._others_share[member], 0)
        if not member.stat.forked:
            return anon_bytes
        # It owns only the pages that it has touched since the fork.
        touched_bytes = min(anon_bytes, member.stat.minor_faults * PAGE_BYTES)
        parent = members.get(member.stat.parent)
        if parent is None or parent.stat.name != member.stat.name or not parent.memory.peak_bytes:
            return touched_bytes
        # Huge pages take few faults, so it also owns all that exceeds its parent's peak.
        return max(touched_bytes, anon_bytes - parent.memory.peak_bytes)

    def _can_afford_walk(self) -> bool:
        before_s = self._added_until_s
        self._added_until_s = time.monotonic()
        self._budget.add((self._added_until_s - before_s) * TIME_SHARE)
        return self._budget.left_s > 0

    def _walk(self, users: list[Member]) -> bool:
        """Read each process's share of its shared pages. Returns whether that finished in time."""
        sizes, deadline_s = {}, time.thread_time() + LONGEST_WALK_S
        for member in users:
            if time.thread_time() > deadline_s:
                return False
            sizes[member] = self._proportional(member)
        pairs = [(member.memory, read_memory(member.pid, self._proc)) for member in users]
        # Shares add up to the whole only if they are read at one moment. A page that a process
        # maps or drops in mid-walk can count twice, so it is left out.
        moved_bytes = sum(abs(new.shared_bytes - old.shared_bytes) for old, new in pairs)
        self._shared_bytes = sum(size[1] for size in sizes.values() if size) - moved_bytes
        # Anonymous pages gain sharers only by a fork, so only a process that shrank spoils the
        # walk.
        if all(new.anon_bytes >= 0.9 * old.anon_bytes for old, new in pairs):
            self._others_share = {member: size[0] for member, size in sizes.items() if size}
            self._faults = {member: _spare_faults(member) for member in users}
            self._moved_bytes = math.inf if moved_bytes else 0
        return True

    def _proportional(self, member: Member) -> tuple[int, int] | None:
        """Others' part of a process's anonymous memory, and its own part of shared memory."""
        text = read_bytes(f"{self._proc}/{member.pid}/smaps_rollup")
        anon, own_anon, own_shared, resident, own = (
            field_after(text, label)
            for label in (b"\nAnonymous:", b"\nPss_Anon:", b"\nPss_Shmem:", b"\nRss:", b"\nPss:")
        )
        if own_anon:
            return (int(anon) - int(own_anon)) * 1024, int(own_shared) * 1024
        if not own:
            return None
        # Before Linux 5.3 the share is not split by kind, so spread it evenly.
        others = 1 - int(own) / max(int(resident), 1)
        return round(int(anon) * 1024 * others), round(member.memory.shared_bytes * (1 - others))


def _spare_faults(member: Member) -> int:
    return member.stat.minor_faults - member.memory.anon_bytes // PAGE_BYTES


def uses_parents_memory(member: Member, members: dict[int, Member]) -> bool:
    """Whether it runs in its parent's very memory, as between vfork and exec."""
    parent = members.get(member.stat.parent) if member.stat.forked else None
    return (
        parent is not None
        and parent.stat.state == b"D"
        and parent.stat.virtual_bytes == member.stat.virtual_bytes
        and member.stat.minor_faults < 16
    )
