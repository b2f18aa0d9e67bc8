"""What the kernel's high-water marks say of memory between two samples.

A mark includes the pages of mapped files, which are page cache. So it gives a range.
"""

from typing import NamedTuple

from slurm_profile.collectors.kernel_files import read_bytes
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.text.units import MIB

# Above this, mapped files may be data rather than libraries, and may grow unseen.
_MAPPED_DATA_BYTES = 64 * MIB
_REREAD_GROWTH = 1.1
_SPURT_BYTES = 32 * MIB
_NOT_CACHE = (b"/dev/", b"/SYSV", b"/memfd:")


class _Seen(NamedTuple):
    """A process's mark, its resident files, and the size of the data files that it had mapped."""

    mark_bytes: int
    file_bytes: int
    data_bytes: int

    @property
    def most_cache_bytes(self) -> int:
        """The most page cache that its mark may include: its data, and libraries of usual size."""
        libraries_bytes = min(self.file_bytes, _MAPPED_DATA_BYTES // 4)
        return max(self.file_bytes, libraries_bytes + self.data_bytes)


class _Spurt(NamedTuple):
    """The size that a process has reached, and its rise since the last sample."""

    size_bytes: int
    rise_bytes: int


class HighWater:
    """The least and the most that the marks so far allow for the workload's memory."""

    def __init__(self, proc: str = "/proc") -> None:
        # By how much the processes together may have been larger since the sample before.
        self.risen_bytes = 0
        # The processes whose mark has risen since the sample before, each with its mark then.
        self.old_marks: dict[Member, int] = {}
        self._proc = proc
        self._seen: dict[Member, _Seen] = {}
        self._read_at: dict[Member, int] = {}
        self._last_changed: list[Member] = []
        self._cache_bytes = 0
        self._highest = _Seen(0, 0, 0)

    @property
    def seen_bytes(self) -> int:
        """The highest mark that any one process was seen with."""
        return self._highest.mark_bytes

    def update(self, members: dict[int, Member], changed: list[Member]) -> int:
        """Note the new marks. Returns the least that the largest of `changed` has held."""
        least_bytes = risen_bytes = 0
        self.old_marks = {}
        spurts: dict[str, _Spurt] = {}
        for member in changed:
            mark, file_bytes = member.memory.peak_bytes, member.memory.file_bytes
            if not mark:
                continue
            old = self._seen.get(member) or _Seen(0, file_bytes, 0)
            new = self._seen[member] = _Seen(mark, file_bytes, self._data_bytes(member, old))
            cache_bytes = max(new.most_cache_bytes, old.most_cache_bytes)
            self._cache_bytes = max(self._cache_bytes, cache_bytes)
            if mark >= self._highest.mark_bytes:
                self._highest = new
            if mark > old.mark_bytes:
                self.old_marks[member] = old.mark_bytes
                least_bytes = max(least_bytes, mark - cache_bytes)
                most_held_bytes = mark - min(file_bytes, old.file_bytes)
                risen_bytes += max(most_held_bytes - member.memory.held_bytes, 0)
                if old.mark_bytes and most_held_bytes > old.mark_bytes + _SPURT_BYTES:
                    spurts[member.stat.name] = _Spurt(mark - file_bytes, mark - old.mark_bytes)
        if spurts:
            risen_bytes += self._of_ended_alike(spurts, members)
        self._last_changed = changed
        if len(self._seen) > 2 * len(members) + 64:
            self._seen = {m: seen for m, seen in self._seen.items() if m.pid in members}
            self._read_at = {m: size for m, size in self._read_at.items() if m.pid in members}
        self.risen_bytes = risen_bytes
        return least_bytes

    def of_ended(self, mark: int) -> tuple[int, int]:
        """The least and the most that an ended process with this mark has held."""
        least_bytes = max(mark - self._cache_bytes, 0)
        if mark > _REREAD_GROWTH * self._highest.mark_bytes:
            return least_bytes, mark - self._highest.file_bytes
        return least_bytes, least_bytes

    def _of_ended_alike(self, spurts: dict[str, _Spurt], members: dict[int, Member]) -> int:
        """What ended processes may have held, if they grew like a live one of the same name."""
        total_bytes = 0
        for member in self._last_changed:
            spurt, seen = spurts.get(member.stat.name), self._seen.get(member)
            if spurt and seen and (member.pid not in members or _has_ended(member)):
                total_bytes += min(spurt.size_bytes, seen.mark_bytes + spurt.rise_bytes)
        return total_bytes

    def _data_bytes(self, member: Member, old: _Seen) -> int:
        """The data that a process has mapped. It is read again only when its files have grown."""
        file_bytes = member.memory.file_bytes
        if file_bytes <= _MAPPED_DATA_BYTES:
            self._read_at.pop(member, None)
            return 0
        if file_bytes <= _REREAD_GROWTH * self._read_at.get(member, 0):
            return old.data_bytes
        self._read_at[member] = file_bytes
        return mapped_data_bytes(member.pid, self._proc)


def _has_ended(member: Member) -> bool:
    return member.stat.state == b"Z" or not member.memory.peak_bytes


def mapped_data_bytes(pid: int, proc: str = "/proc") -> int:
    """The size of the mapped files that hold no code."""
    sizes: dict[bytes, int] = {}
    code = set()
    for line in read_bytes(f"{proc}/{pid}/maps", whole=True).splitlines():
        span, access, *_rest, path = line.split(None, 5)
        if path.startswith(b"/") and not path.startswith(_NOT_CACHE):
            start, _, end = span.partition(b"-")
            sizes[path] = sizes.get(path, 0) + int(end, 16) - int(start, 16)
            if b"x" in access:
                code.add(path)
    return sum(size for path, size in sizes.items() if path not in code)
