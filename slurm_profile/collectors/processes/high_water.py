"""What the kernel's high-water marks say of memory between two samples.

A mark includes the pages of mapped files, which are page cache. So it gives a range.
"""

from slurm_profile.collectors.kernel_files import read_bytes
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.text.units import MIB

# Above this, mapped files may be data rather than libraries, and may grow unseen.
_MAPPED_DATA_BYTES = 64 * MIB
_REREAD_GROWTH, _SPURT_BYTES = 1.1, 32 * MIB
_NOT_CACHE = (b"/dev/", b"/SYSV", b"/memfd:")


class HighWater:
    """The least and the most that the marks so far allow for the workload's memory."""

    def __init__(self, proc: str = "/proc") -> None:
        # By how much the processes together may have been larger since the sample before.
        self.risen_bytes = 0
        # The processes whose mark has risen since the sample before, each with its mark then.
        self.old_marks: dict[Member, int] = {}
        self._proc = proc
        # For each process: its mark, its resident files, and the data that it had mapped.
        self._seen: dict[Member, tuple[int, int, int]] = {}
        self._read_at: dict[Member, int] = {}
        self._last_changed: list[Member] = []
        self._cache_bytes = 0
        self._highest = (0, 0)

    @property
    def seen_bytes(self) -> int:
        """The highest mark that any one process was seen with."""
        return self._highest[0]

    def update(self, members: dict[int, Member], changed: list[Member]) -> int:
        """Returns the least that the largest of `changed` has held."""
        least_bytes = risen_bytes = 0
        self.old_marks = {}
        grown: dict[str, tuple[int, int]] = {}
        for member in (member for member in changed if member.memory.peak_bytes):
            mark, file_bytes = member.memory.peak_bytes, member.memory.file_bytes
            old_mark, old_file_bytes, old_data_bytes = self._seen.get(member, (0, file_bytes, 0))
            data_bytes = self._data_bytes(member, old_data_bytes)
            self._seen[member] = mark, file_bytes, data_bytes
            cache_bytes = max(
                _cache(file_bytes, data_bytes), _cache(old_file_bytes, old_data_bytes)
            )
            self._cache_bytes = max(self._cache_bytes, cache_bytes)
            if mark >= self._highest[0]:
                self._highest = mark, file_bytes
            if mark > old_mark:
                self.old_marks[member] = old_mark
                least_bytes = max(least_bytes, mark - cache_bytes)
                unseen_bytes = mark - min(file_bytes, old_file_bytes) - sum(member.memory[:2])
                risen_bytes += max(unseen_bytes, 0)
                if old_mark and unseen_bytes + sum(member.memory[:2]) > old_mark + _SPURT_BYTES:
                    grown[member.stat.name] = mark - file_bytes, mark - old_mark
        risen_bytes += self._of_twins(grown, members) if grown else 0
        self._last_changed = changed
        if len(self._seen) > 2 * len(members) + 64:
            self._seen = {m: seen for m, seen in self._seen.items() if m.pid in members}
            self._read_at = {m: size for m, size in self._read_at.items() if m.pid in members}
        self.risen_bytes = risen_bytes
        return least_bytes

    def of_ended(self, mark: int) -> tuple[int, int]:
        """The least and the most that an ended process with this mark has held."""
        seen_mark, file_bytes = self._highest
        least_bytes = max(mark - self._cache_bytes, 0)
        return least_bytes, mark - file_bytes if mark > _REREAD_GROWTH * seen_mark else least_bytes

    def _of_twins(self, grown: dict[str, tuple[int, int]], members: dict[int, Member]) -> int:
        """Where a process has grown fast, its twins may have done so too before they ended."""
        return sum(
            min(size_bytes, self._seen[member][0] + rise_bytes)
            for member in self._last_changed
            if member.stat.name in grown and member in self._seen
            if member.pid not in members or _has_ended(member)
            for size_bytes, rise_bytes in [grown[member.stat.name]]
        )

    def _data_bytes(self, member: Member, old_bytes: int) -> int:
        file_bytes = member.memory.file_bytes
        if file_bytes <= _MAPPED_DATA_BYTES:
            self._read_at.pop(member, None)
            return 0
        if file_bytes <= _REREAD_GROWTH * self._read_at.get(member, 0):
            return old_bytes
        self._read_at[member] = file_bytes
        return mapped_data_bytes(member.pid, self._proc)


def _has_ended(member: Member) -> bool:
    return member.stat.state == b"Z" or not member.memory.peak_bytes


def _cache(file_bytes: int, data_bytes: int) -> int:
    """The most that a process may have had of cached files, beside libraries of the usual size."""
    return max(file_bytes, min(file_bytes, _MAPPED_DATA_BYTES // 4) + data_bytes)


def mapped_data_bytes(pid: int, proc: str = "/proc") -> int:
    """The size of the mapped files that hold no code."""
    sizes: dict[bytes, int] = {}
    code = set()
    for line in read_bytes(f"{proc}/{pid}/maps", whole=True).splitlines():
        span, access, *_rest, path = line.split(None, 5)
        if path.startswith(b"/") and not path.startswith(_NOT_CACHE):
            start, _, end = span.partition(b"-")
            sizes[path] = sizes.get(path, 0) + int(end, 16) - int(start, 16)
            code |= {path} if b"x" in access else set()
    return sum(size for path, size in sizes.items() if path not in code)
