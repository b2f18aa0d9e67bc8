"""Which files a process's reads and writes went to, as far as glimpses of its descriptors show.

The kernel counts bytes by process, and not by file. How far a file's position has moved is sure.
The rest is given to a file only where nothing else can explain it.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from slurm_profile.collectors.processes.descriptors import End
from slurm_profile.collectors.processes.tree import COUNT_FIELDS, Member
from slurm_profile.text.units import KIB

_BYTES, _CALLS, _DISK = (
    [COUNT_FIELDS.index(name) for name in pair]
    for pair in (
        ("read_bytes", "written_bytes"),
        ("read_calls", "write_calls"),
        ("disk_read_bytes", "disk_written_bytes"),
    )
)
# A process goes from file to file if so many of its last looks each found a new one.
_LOOKS, _LEAST_NEW = 24, 3
_SMALL_BYTES = 256 * KIB


class Moved(NamedTuple):
    """Bytes that were read or written in that file, or in `small_files` like it."""

    end: End
    is_written: bool
    size_bytes: float
    small_files: float = 0


class Traffic:
    """That of one process."""

    def __init__(self, member: Member) -> None:
        self._member, self._counts = member, (0.0,) * len(COUNT_FIELDS)
        self._children_faults = 0
        self._positions: dict[tuple[str, str], int] = {}
        self._ways = [_Way(False), _Way(True)]

    @property
    def unseen_bytes(self) -> float:
        return sum(self._member.counts[place] - self._counts[place] for place in _BYTES)

    def is_explained_by(self, ends: list[End]) -> bool:
        """Whether these files' positions have moved by about as much as it has."""
        files = (end for end in ends if end.mount is not None and (end.reads or end.writes))
        moved_bytes = sum(end.position - self._positions.get(end[:2], 0) for end in files)
        return moved_bytes > self.unseen_bytes / 2

    def look(self, ends: list[End]) -> Iterator[Moved]:
        member, files = self._member, [end for end in ends if end.mount is not None]
        more = [now - old for now, old in zip(member.counts, self._counts, strict=True)]
        # The kernel has added what its ended children moved, which was not through these.
        has_reaped = member.stat.children_faults != self._children_faults
        self._counts, self._children_faults = member.counts, member.stat.children_faults
        before, self._positions = self._positions, {end[:2]: end.position for end in files}
        for way in self._ways:
            own = [end for end in files if way.goes_through(end)]
            steps = {end: max(end.position - before.get(end[:2], 0), 0) for end in own}
            size_bytes = max(more[_BYTES[way.writes]], 0)
            moved = way.by_position(steps, size_bytes)
            yield from moved
            rest_bytes = 0 if has_reaped else size_bytes - sum(each.size_bytes for each in moved)
            new = [end for end in own if end[:2] not in before and int(end.number) > 2]
            others = any(way.goes_through(end) and end.mount is None for end in ends)
            stored_bytes = max(more[_DISK[way.writes]] - (size_bytes - rest_bytes), 0)
            sure_bytes = min(rest_bytes, stored_bytes) if others else rest_bytes
            yield from way.explain(own, new, rest_bytes, sure_bytes, more[_CALLS[way.writes]])


class _Way:
    """A process's reading, or its writing."""

    def __init__(self, writes: bool) -> None:
        self.writes = writes
        # For each of the last looks: a file that was new then, and what has yet to be explained.
        self._new: deque[End | None] = deque(maxlen=_LOOKS)
        self._waiting: deque[tuple[float, float]] = deque(maxlen=_LOOKS)
        # How far each position was ahead of the process's count of bytes, at the last look.
        self._ahead: dict[End, float] = {}

    def goes_through(self, end: End) -> bool:
        # A terminal is open both ways, and nobody reads from their standard output.
        return end.writes if self.writes else end.reads and end.number not in ("1", "2")

    def by_position(self, steps: dict[End, int], size_bytes: float) -> list[Moved]:
        """The part of `size_bytes` that these steps of the files' positions explain.

        Positions also move by seeks, so they never count for more than `size_bytes`. They are read
        a moment after the count, so one that was ahead may be matched by the next look's bytes.
        """
        stepped_bytes = sum(steps.values())
        share = min(size_bytes / (stepped_bytes or 1), 1)
        moved = [Moved(end, self.writes, step * share) for end, step in steps.items()]
        if size_bytes > stepped_bytes and self._ahead:
            late_share = min((size_bytes - stepped_bytes) / sum(self._ahead.values()), 1)
            for end, ahead_bytes in self._ahead.items():
                moved.append(Moved(end, self.writes, ahead_bytes * late_share))
        self._ahead = {end: step * (1 - share) for end, step in steps.items() if step and share < 1}
        return moved

    def explain(
        self, files: list[End], new: list[End], rest_bytes: float, sure_bytes: float, calls: float
    ) -> Iterator[Moved]:
        """`sure_bytes` of the rest went to files of some kind."""
        self._new.append(new[-1] if new else None)
        seen = list(filter(None, self._new))
        usual = [end for end in seen if end.mount == seen[-1].mount]
        opened = [end for end in files if int(end.number) > 2]
        if len(usual) >= max(_LEAST_NEW, 0.75 * len(seen)):
            size_bytes, calls = map(sum, zip((rest_bytes, calls), *self._waiting, strict=True))
            self._waiting.clear()
            # No file was seen further in than its size, and none is smaller than a call.
            each_bytes = max(*(end.position for end in usual), size_bytes / max(calls, 1), 1)
            count = size_bytes / each_bytes * (each_bytes <= _SMALL_BYTES)
            # Large files are open for long, so what they did not show may be a pipe's.
            yield Moved(usual[-1], self.writes, size_bytes if count else sure_bytes, count)
        elif opened and not new and len({end.mount for end in opened}) == 1:
            yield Moved(opened[-1], self.writes, sure_bytes)  # As by `pwrite`, or after a seek.
        else:
            self._waiting.append((rest_bytes, calls))
