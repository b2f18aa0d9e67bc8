"""Decide which files a process's reads and writes went to, from looks at its descriptors.

The kernel counts bytes by process, and not by file. How far a file's position has moved is
certain. The rest is given to a file only where nothing else can explain it, so the results are
lower bounds.
"""

from typing import NamedTuple

from slurm_profile.collectors.kernel_files import PAGE_BYTES
from slurm_profile.collectors.processes.descriptors import Descriptor, Look
from slurm_profile.model.arithmetic import grouped
from slurm_profile.system.mounts import Mount, mount_of
from slurm_profile.text.units import KIB

# A process goes from file to file if `_LEAST_NEW` of its last `_LOOKS_KEPT` looks each found a new
# file, and `_USUAL_SHARE` of those files were on one mount. It goes on doing so while any of them
# found one, since files on a slow disk are seldom caught open.
_LOOKS_KEPT = 24
_LEAST_NEW = 3
_USUAL_SHARE = 0.75
_SMALL_BYTES = 256 * KIB
# The largest of fewer files than this says too little of how large the others are.
_LEAST_SIZES = 8
# A file that is seen beyond this share of the furthest position counts as being at its end.
_AT_END_SHARE = 0.95
# Files that were seen in mid-file may be larger by this many mean gaps between the positions.
_MARGIN_GAPS = 3
# A process only reads a file that is open both ways if it writes less than this share of its reads.
_NEGLIGIBLE_WRITES_SHARE = 0.1


class Moved(NamedTuple):
    """Bytes that were read or written in one file, or in at least `small_files` like it."""

    file: Descriptor
    is_written: bool
    size_bytes: float
    small_files: float = 0


class _Unplaced(NamedTuple):
    """What one look could give to no file. `padding_bytes` filled up the last pages of files."""

    size_bytes: float
    calls: float
    padding_bytes: float


class Direction(NamedTuple):
    """What earlier looks have shown of a process's reading, or of its writing.

    `new_files` has, for each recent look, a file that was new then. At the last look the positions
    had moved `excess_bytes` more than the process's count of bytes, and `ahead` has what was held
    back from each file for that. `early` went to a series of files before their size was known, so
    not all of those files are counted yet.
    """

    is_writing: bool
    new_files: tuple[Descriptor | None, ...] = ()
    unplaced: tuple[_Unplaced, ...] = ()
    ahead: tuple[tuple[Descriptor, float], ...] = ()
    excess_bytes: float = 0
    early: tuple[_Unplaced, ...] = ()
    is_in_series: bool = False


History = tuple[Direction, ...]
NO_HISTORY: History = (Direction(is_writing=False), Direction(is_writing=True))


def attribute(look: Look, history: History, mounts: list[Mount]) -> tuple[list[Moved], History]:
    """The files that a look's bytes went to, and the history to pass in with the next look."""
    descriptors = list(look.descriptors)
    if look.fleeting and (mount := mount_of(look.fleeting.name, mounts)):
        descriptors.append(look.fleeting._replace(mount=mount.id))
    found, later = [], []
    for direction in history:
        used = [each for each in descriptors if _carries(each, direction, look)]
        moved, after = _attribute_direction(look, used, direction)
        found += moved
        later.append(after)
    return found, tuple(later)


def _carries(descriptor: Descriptor, direction: Direction, look: Look) -> bool:
    if direction.is_writing:
        return descriptor.writes
    if descriptor.writes and descriptor.mount is not None:
        # Its one position serves both ways, so it shows reads only while little is written.
        most_bytes = _NEGLIGIBLE_WRITES_SHARE * look.read.size_bytes
        return descriptor.reads and look.written.size_bytes < most_bytes
    # A terminal is open both ways, but nobody reads from their standard output or error.
    return descriptor.reads and descriptor.number not in (1, 2)


def _attribute_direction(
    look: Look, used: list[Descriptor], direction: Direction
) -> tuple[list[Moved], Direction]:
    transfer = look.written if direction.is_writing else look.read
    files = [each for each in used if each.mount is not None]
    moved, direction = _by_position(files, transfer.size_bytes, direction)

    rest = _Unplaced(0, transfer.calls, 0)
    sure_bytes = 0.0
    if not look.has_reaped:  # Its ended children's bytes passed through other files.
        placed_bytes = sum(each.size_bytes for each in moved)
        sure_bytes = max(transfer.size_bytes - placed_bytes, 0)
        padding_bytes = transfer.disk_bytes - transfer.size_bytes if direction.is_writing else 0
        rest = _Unplaced(sure_bytes, transfer.calls, padding_bytes)
        if len(files) < len(used):  # Only what reached a disk can't have gone to a pipe.
            sure_bytes = min(sure_bytes, max(transfer.disk_bytes - placed_bytes, 0))

    opened = [each for each in files if not each.is_standard]
    new = [each for each in opened if each.is_new]
    new_files = (*direction.new_files, new[-1] if new else None)[-_LOOKS_KEPT:]
    series = _series_of_files(new_files, least=1 if direction.is_in_series else _LEAST_NEW)
    direction = direction._replace(new_files=new_files, is_in_series=bool(series))
    if any(file and file.reads and file.writes for file in new_files):
        # Files that are open both ways may not have been used this way at all, so they can't
        # claim bytes that a pipe could explain.
        rest = rest._replace(size_bytes=sure_bytes)
    if series:
        in_series, direction = _in_series(series, rest, sure_bytes, direction)
        return [*moved, in_series], direction
    if opened and not new and len({each.mount for each in opened}) == 1:
        # A position does not move with `pwrite`, and moves back with a seek.
        moved.append(Moved(opened[-1], direction.is_writing, sure_bytes))
        return moved, direction
    return moved, direction._replace(unplaced=(*direction.unplaced, rest)[-_LOOKS_KEPT:])


def _by_position(
    files: list[Descriptor], size_bytes: float, direction: Direction
) -> tuple[list[Moved], Direction]:
    """The part of `size_bytes` that the steps of the files' positions explain.

    Positions also move by seeks, so a mount gets only what the other mounts' steps can't explain.
    They are read a moment after the count, so one that was ahead may be matched by the next look's
    bytes.
    """
    stepped_bytes = sum(file.step_bytes for file in files)
    excess_bytes = max(stepped_bytes - size_bytes, 0)
    moved = []
    for on_mount in grouped(files, lambda file: file.mount).values():
        share = max(1 - excess_bytes / (sum(file.step_bytes for file in on_mount) or 1), 0)
        moved += [Moved(file, direction.is_writing, file.step_bytes * share) for file in on_mount]
    behind = [each for each in moved if each.size_bytes < each.file.step_bytes]
    ahead = tuple((each.file, each.file.step_bytes - each.size_bytes) for each in behind)
    if size_bytes > stepped_bytes and direction.ahead:
        late_share = min((size_bytes - stepped_bytes) / direction.excess_bytes, 1)
        for file, ahead_bytes in direction.ahead:
            moved.append(Moved(file, direction.is_writing, ahead_bytes * late_share))
    return moved, direction._replace(ahead=ahead, excess_bytes=excess_bytes)


def _series_of_files(new_files: tuple[Descriptor | None, ...], least: int) -> list[Descriptor]:
    """The files that were seen of a process that goes from file to file on one mount, or none."""
    seen = [file for file in new_files if file]
    usual = [file for file in seen if file.mount == seen[-1].mount]
    return usual if len(usual) >= max(least, _USUAL_SHARE * len(seen)) else []


def _in_series(
    series: list[Descriptor], rest: _Unplaced, sure_bytes: float, direction: Direction
) -> tuple[Moved, Direction]:
    """Give the unplaced bytes to a series of files, and bound their number from below.

    The kernel does not count the files that a process opens, but two bounds follow from its counts.
    """
    unplaced = (*direction.unplaced, rest)
    size_bytes = sum(each.size_bytes for each in unplaced)
    by_size, by_padding = _files_by_size(series, unplaced), _files_by_padding(unplaced)
    direction = direction._replace(unplaced=())
    if size_bytes > _SMALL_BYTES * max(by_size, by_padding):
        # Large files are open for long, so what their positions did not show may be a pipe's.
        return Moved(series[-1], direction.is_writing, sure_bytes), direction
    if len(series) < _LEAST_SIZES or not any(file.position for file in series):
        count, early = by_padding, (*direction.early, *unplaced)[-_LOOKS_KEPT:]
    else:
        missed = _files_by_size(series, direction.early) - _files_by_padding(direction.early)
        count, early = max(by_size, by_padding) + max(missed, 0), ()
    moved = Moved(series[-1], direction.is_writing, size_bytes, count)
    return moved, direction._replace(early=early)


def _files_by_size(series: list[Descriptor], unplaced: tuple[_Unplaced, ...]) -> float:
    """How many files these bytes fill, if each is as large as the largest that was seen."""
    size_bytes = sum(each.size_bytes for each in unplaced)
    call_bytes = size_bytes / max(sum(each.calls for each in unplaced), 1)
    positions = [file.position for file in series if file.position]
    return size_bytes / max(_largest_bytes(positions, call_bytes), 1)


def _largest_bytes(positions: list[int], call_bytes: float) -> float:
    """How large files may be that were seen at these positions. A call stays within one file.

    A position at which most of them stood is their end. Any other may be in mid-file, so it is
    raised by a few of the usual gaps between so many random positions.
    """
    if not positions:
        return call_bytes
    furthest = max(*positions, call_bytes)
    at_end = sum(position > _AT_END_SHARE * furthest for position in positions)
    if at_end > max(len(positions) / 2, 1):
        return furthest
    return furthest * (1 + _MARGIN_GAPS / len(positions))


def _files_by_padding(unplaced: tuple[_Unplaced, ...]) -> float:
    """Disks are written in whole pages, and each file leaves less than one page of padding."""
    pages = sum(each.padding_bytes for each in unplaced) / PAGE_BYTES
    return max(min(pages, sum(each.calls for each in unplaced)), 0)
