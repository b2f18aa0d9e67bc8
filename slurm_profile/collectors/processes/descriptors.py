"""Look at the open descriptors of the processes that move data, using /proc alone.

One look serves both the split into files and pipes, and the figures of each mount. No file system
is touched, so none can hang it.
"""

import contextlib
import math
import os
import stat
import time
from collections import deque
from typing import NamedTuple

from slurm_profile.collectors.budget import Budget
from slurm_profile.collectors.kernel_files import TICK_S, field_after, read_bytes
from slurm_profile.collectors.processes.tree import NO_COUNTS, PLACES, Counts, Member
from slurm_profile.system.files import list_folder
from slurm_profile.text.units import KIB

_MOST_DESCRIPTORS = 256
# A process is looked at once it has moved `_WORTH_BYTES`. A sample looks at the busiest few.
_WORTH_BYTES = 16 * KIB
_MOST_PROCESSES = 16
# Looks get `_ALLOWANCE_S` of CPU time at the start. They earn more whenever the job's age doubles,
# and at least `_TIME_SHARE` of the time that passes, so that they are spread over the whole run.
_ALLOWANCE_S = 0.1
_PER_DOUBLING_S = 0.03
_TIME_SHARE = 0.0001
# What a process moves after its last look gets no mount. So once the budget is spent, the busiest
# process still gets a look if it has moved this share of the bytes that all looks have covered.
# That makes at most six more looks each time that those bytes double.
_OVERDUE_SHARE = 0.125
# How often a look tries to catch a file that is open only for moments.
GLIMPSES = 24
# On a CPU that we share with a writer, we mostly run while it waits for its disk with no file open.
# So it gets more tries, each after a pause in which it can go on.
_WRITERS_TRIES = 8
_TRY_PAUSE_S = 0.0001
_MOST_UNTAKEN_LOOKS = 4 * _MOST_PROCESSES
_READ = PLACES["read_bytes"]
_WRITTEN = PLACES["written_bytes"]
_DISK_WRITTEN = PLACES["disk_written_bytes"]


class Descriptor(NamedTuple):
    """An open descriptor. Only a file has a `mount`.

    `step_bytes` is how far its position has advanced since the last look at its process.
    """

    number: int
    name: str
    reads: bool
    writes: bool
    position: int
    mount: int | None
    step_bytes: int = 0
    is_new: bool = True

    @property
    def is_standard(self) -> bool:
        return self.number <= 2


class Transfer(NamedTuple):
    """A process's reads or its writes. `disk_bytes` is what the kernel counted for storage."""

    size_bytes: float
    calls: float
    disk_bytes: float


class Look(NamedTuple):
    """A process's descriptors, and what it moved in the `span_s` since the last look at it.

    If it `has_reaped` a child in that time, the kernel has added the child's bytes to its own.
    `fleeting` is a file that was closed again so soon that it is known only by its name.
    Its `position` may be that of a file that took its number next.
    """

    pid: int
    span_s: float
    read: Transfer
    written: Transfer
    has_reaped: bool
    descriptors: list[Descriptor]
    fleeting: Descriptor | None = None


class _LastLook(NamedTuple):
    clock_s: float | None
    counts: Counts
    children_faults: int
    positions: dict[tuple[int, str], int]


_NEVER_LOOKED = _LastLook(None, NO_COUNTS, 0, {})


class DescriptorWatch:
    """Looks at a job's processes at each sample, within a budget of CPU time."""

    def __init__(self, proc: str = "/proc") -> None:
        self.glimpses = GLIMPSES
        self._proc = proc
        self._last: dict[Member, _LastLook] = {}
        self._due: set[Member] = set()
        self._untaken: deque[tuple[Member, Look]] = deque(maxlen=_MOST_UNTAKEN_LOOKS)
        self._covered_bytes = 0.0
        self._budget = Budget(_ALLOWANCE_S)
        self._earned_until_s = time.monotonic()
        self._born_s = self._earned_until_s - 1

    def update(
        self, members: dict[int, Member], changed: list[Member], thorough: bool = False
    ) -> dict[Member, Look]:
        """Take this sample's looks. A `thorough` sample does so even if the budget is spent."""
        self._due.update(m for m in changed if self._unseen_bytes(m) >= _WORTH_BYTES)
        self._due = {member for member in self._due if members.get(member.pid) is member}
        busiest = self._choose(thorough)
        if not busiest:
            return {}
        looks = {}
        with self._budget:
            self._due.difference_update(busiest)
            for member in busiest:
                self._covered_bytes += self._unseen_bytes(member)
                if look := self._look_at(member):
                    looks[member] = look
            if len(self._last) > 2 * len(members):
                self._last = {m: last for m, last in self._last.items() if m.pid in members}
        self._untaken.extend(looks.items())
        return looks

    def take_looks(self) -> list[tuple[Member, Look]]:
        """The latest looks since the last call, for a collector that begins late."""
        looks = list(self._untaken)
        self._untaken.clear()
        return looks

    def _choose(self, thorough: bool) -> list[Member]:
        """The processes that this sample looks at."""
        if not self._due:
            return []
        if self._can_afford_looks() or thorough:
            return sorted(self._due, key=self._unseen_bytes, reverse=True)[:_MOST_PROCESSES]
        busiest = max(self._due, key=self._unseen_bytes)
        if self._unseen_bytes(busiest) >= _OVERDUE_SHARE * self._covered_bytes:
            return [busiest]
        return []

    def _can_afford_looks(self) -> bool:
        before_s, now_s = self._earned_until_s, time.monotonic()
        self._earned_until_s = now_s
        doublings = math.log2((now_s - self._born_s) / (before_s - self._born_s))
        self._budget.add(max(doublings * _PER_DOUBLING_S, (now_s - before_s) * _TIME_SHARE))
        return self._budget.left_s > 0

    def _unseen_bytes(self, member: Member) -> float:
        now, before = member.counts, self._last.get(member, _NEVER_LOOKED).counts
        return now[_READ] - before[_READ] + now[_WRITTEN] - before[_WRITTEN]

    def _catch_file(
        self, pid: int, descriptors: list[Descriptor], is_writer: bool
    ) -> Descriptor | None:
        found = _fleeting_file(pid, descriptors, self.glimpses, self._proc)
        for _ in range(_WRITERS_TRIES):
            if found or not is_writer:
                break
            time.sleep(_TRY_PAUSE_S)
            found = _fleeting_file(pid, descriptors, GLIMPSES, self._proc)
        return found

    def _look_at(self, member: Member) -> Look | None:
        last, now_s = self._last.get(member, _NEVER_LOOKED), time.monotonic()
        descriptors = read_descriptors(member.pid, last.positions, self._proc)
        if not descriptors:
            return None
        files = [each for each in descriptors if each.mount is not None]
        stepped_bytes = sum(each.step_bytes for each in files if each.reads or each.writes)
        fleeting = None
        if stepped_bytes <= self._unseen_bytes(member) / 2:
            to_disk_bytes = member.counts[_DISK_WRITTEN] - last.counts[_DISK_WRITTEN]
            has_unseen_file = to_disk_bytes > 2 * stepped_bytes + _WORTH_BYTES
            fleeting = self._catch_file(member.pid, descriptors, has_unseen_file)
        if fleeting:
            fleeting = fleeting._replace(
                is_new=(fleeting.number, fleeting.name) not in last.positions
            )
            files.append(fleeting)
        positions = {(each.number, each.name): each.position for each in files}
        self._last[member] = _LastLook(now_s, member.counts, member.stat.children_faults, positions)

        def gained(*names: str) -> Transfer:
            places = [PLACES[name] for name in names]
            return Transfer(*[max(member.counts[at] - last.counts[at], 0) for at in places])

        span_s = member.stat.age_s() if last.clock_s is None else now_s - last.clock_s
        return Look(
            pid=member.pid,
            span_s=max(span_s, TICK_S),
            read=gained("read_bytes", "read_calls", "disk_read_bytes"),
            written=gained("written_bytes", "write_calls", "disk_written_bytes"),
            has_reaped=member.stat.children_faults != last.children_faults,
            descriptors=descriptors,
            fleeting=fleeting,
        )


def read_descriptors(
    pid: int, positions: dict[tuple[int, str], int], proc: str = "/proc"
) -> list[Descriptor]:
    """`positions` are those of its files at the last look, by their number and name."""
    descriptors = []
    for number in list_folder(f"{proc}/{pid}/fd")[:_MOST_DESCRIPTORS]:
        with contextlib.suppress(OSError, ValueError):
            name = os.readlink(f"{proc}/{pid}/fd/{number}")
            info = read_bytes(f"{proc}/{pid}/fdinfo/{number}")
            flags = int(field_after(info, b"flags:"), 8)
            access = flags & os.O_ACCMODE
            position = int(field_after(info, b"pos:"))
            before = positions.get((int(number), name))
            is_folder = flags & os.O_TMPFILE == os.O_DIRECTORY  # The first has the second's bit.
            # A folder's position is no count of bytes, and appending begins with a jump to the end.
            has_jumped = is_folder or (flags & os.O_APPEND and not before)
            descriptor = Descriptor(
                number=int(number),
                name=name,
                reads=access != os.O_WRONLY and not is_folder,
                writes=access != os.O_RDONLY,
                position=position,
                mount=int(field_after(info, b"mnt_id:")) if _is_file(name) else None,
                step_bytes=0 if has_jumped else max(position - (before or 0), 0),
                is_new=before is None,
            )
            descriptors.append(descriptor)
    return descriptors


def _fleeting_file(
    pid: int, descriptors: list[Descriptor], glimpses: int, proc: str
) -> Descriptor | None:
    """Watch the lowest free number, which the kernel gives to the next file that is opened."""
    taken = {each.number for each in descriptors}
    number = min(set(range(3, len(taken) + 4)) - taken)
    link = f"{proc}/{pid}/fd/{number}"
    name = ""
    for _ in range(glimpses):
        with contextlib.suppress(OSError):
            name = name or os.readlink(link)
            if not _is_file(name):
                return None
            # The link's own permissions say how the file is open. By now it may be the next file.
            mode = os.lstat(link).st_mode
            reads, writes = bool(mode & stat.S_IRUSR), bool(mode & stat.S_IWUSR)
            position = _furthest_position(f"{proc}/{pid}/fdinfo/{number}")
            return Descriptor(number, name, reads, writes, position, mount=None)
    return None


def _furthest_position(fdinfo: str) -> int:
    """How far any file gets that has this number in the next moments. It shows their size."""
    return max(int(field_after(read_bytes(fdinfo), b"pos:") or 0) for _ in range(GLIMPSES))


def _is_file(name: str) -> bool:
    if name.startswith("/dev/shm/"):
        return True
    return name.startswith("/") and not name.startswith(("/dev/", "/proc/", "/sys/"))
