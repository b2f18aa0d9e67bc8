"""The memory of a set of processes, with shared pages counted once and page cache left out."""

import time

from slurm_profile.counters.files import PAGE_BYTES, field_after, read_bytes
from slurm_profile.counters.process import read_memory
from slurm_profile.counters.processes import Member
from slurm_profile.units import MIB

# Reading proportional sizes walks page tables, about 10 ms a GiB, and can stall the process.
# It gets this much CPU time at the start, and then this share of the time that passes.
ALLOWANCE_S = 0.25
TIME_SHARE = 0.0003
# Above this, mapped files are data rather than libraries, and may grow unseen between readings.
MAPPED_DATA_BYTES = 64 * MIB


def peak_without_cache(high_water_bytes: int, file_bytes: int) -> int:
    """What a high-water mark of resident memory proves, given the mapped files that were seen."""
    if file_bytes > max(MAPPED_DATA_BYTES, high_water_bytes / 10):
        return 0
    return max(high_water_bytes - file_bytes, 0)


class TreeMemory:
    """Adds up the members' memory. Between walks, it follows their cheap resident sizes."""

    def __init__(self, proc: str = "/proc") -> None:
        self._proc = proc
        self._credit_s = ALLOWANCE_S
        self._credited_at = time.monotonic()
        self._stale = True
        # For each process at the last walk: the anonymous bytes that were other processes' share.
        self._others_share: dict[Member, int] = {}
        self._shared_bytes = 0

    def total_bytes(self, members: dict[int, Member], changed: bool) -> int:
        users = [m for m in members.values() if m.memory.peak_bytes and not borrows(m, members)]
        if not users:
            return 0
        forks = any(m.stat.forked for m in users)
        if len(users) == 1 or not (forks or sum(m.memory.shared_bytes > 0 for m in users) > 1):
            self._others_share, self._shared_bytes = {}, 0
            return sum(m.memory.anon_bytes + m.memory.shared_bytes for m in users)
        self._stale = self._stale or changed
        if self._stale and self._can_afford_walk():
            self._walk(users)
        anon_bytes = max(sum(map(self._own_bytes, users)), *[m.memory.anon_bytes for m in users])
        shared = [m.memory.shared_bytes for m in users]
        return anon_bytes + min(max(self._shared_bytes, *shared), sum(shared))

    def _own_bytes(self, member: Member) -> int:
        anon_bytes = member.memory.anon_bytes
        if member in self._others_share:
            return max(anon_bytes - self._others_share[member], 0)
        if member.stat.forked:  # It owns only the pages that it has touched since the fork.
            return min(anon_bytes, member.stat.minor_faults * PAGE_BYTES)
        return anon_bytes

    def _can_afford_walk(self) -> bool:
        now = time.monotonic()
        self._credit_s = min(self._credit_s + (now - self._credited_at) * TIME_SHARE, ALLOWANCE_S)
        self._credited_at = now
        return self._credit_s > 0

    def _walk(self, users: list[Member]) -> None:
        started_s = time.thread_time()
        sizes = {member: self._proportional(member) for member in users}
        pairs = [(member.memory, read_memory(member.pid, self._proc)) for member in users]
        self._credit_s -= time.thread_time() - started_s
        # Shares add up to the whole only if they are read at one moment. A page that a process
        # maps or drops in mid-walk can count twice, so it is left out.
        moved_bytes = sum(abs(new.shared_bytes - old.shared_bytes) for old, new in pairs)
        self._shared_bytes = sum(size[1] for size in sizes.values() if size) - moved_bytes
        # Anonymous pages gain sharers only by a fork, so here only shrinking misleads.
        if all(new.anon_bytes >= 0.9 * old.anon_bytes for old, new in pairs):
            self._others_share = {member: size[0] for member, size in sizes.items() if size}
            self._stale = moved_bytes > 0

    def _proportional(self, member: Member) -> tuple[int, int] | None:
        """Others' share of its anonymous memory, and its own share of shared memory."""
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


def borrows(member: Member, members: dict[int, Member]) -> bool:
    """Whether it runs in its parent's very memory, as between vfork and exec."""
    parent = members.get(member.stat.parent) if member.stat.forked else None
    return (
        parent is not None
        and parent.stat.state == b"D"
        and parent.stat.virtual_bytes == member.stat.virtual_bytes
        and member.stat.minor_faults < 16
    )
