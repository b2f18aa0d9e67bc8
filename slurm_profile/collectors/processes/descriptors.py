"""A process's open descriptors, from /proc alone. No file system is touched."""

import contextlib
import os
from typing import NamedTuple

from slurm_profile.collectors.kernel_files import field_after, read_bytes
from slurm_profile.system.files import list_folder

_MOST_DESCRIPTORS = 256


class End(NamedTuple):
    """An open descriptor. Only a file has a `mount`."""

    number: str
    name: str
    reads: bool
    writes: bool
    position: int
    mount: int | None


def ends_of(pid: int, proc: str = "/proc") -> list[End]:
    ends = []
    for number in list_folder(f"{proc}/{pid}/fd")[:_MOST_DESCRIPTORS]:
        with contextlib.suppress(OSError, ValueError):
            name = os.readlink(f"{proc}/{pid}/fd/{number}")
            info = read_bytes(f"{proc}/{pid}/fdinfo/{number}")
            flags = int(field_after(info, b"flags:"), 8)
            access, is_folder = flags & os.O_ACCMODE, flags & os.O_DIRECTORY
            mount = int(field_after(info, b"mnt_id:")) if _is_file(name) else None
            # A folder's position is no count of bytes.
            ways = access != os.O_WRONLY and not is_folder, access != os.O_RDONLY
            ends.append(End(number, name, *ways, int(field_after(info, b"pos:")), mount))
    return ends


def fleeting_file(pid: int, ends: list[End], glimpses: int, proc: str) -> tuple[str, str] | None:
    """The number and the name of one that is open too briefly to be among the `ends`.

    The kernel gives a new file the lowest number that is free.
    """
    taken = {int(end.number) for end in ends}
    number = str(min(set(range(3, len(taken) + 4)) - taken))
    for _ in range(glimpses):
        with contextlib.suppress(OSError):
            name = os.readlink(f"{proc}/{pid}/fd/{number}")
            return (number, name) if _is_file(name) else None
    return None


def _is_file(name: str) -> bool:
    special = name.startswith(("/dev/", "/proc/", "/sys/")) and name[:9] != "/dev/shm/"
    return name.startswith("/") and not special
