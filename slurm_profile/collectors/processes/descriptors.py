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
            access = int(field_after(info, b"flags:"), 8) & os.O_ACCMODE
            special = name.startswith(("/dev/", "/proc/", "/sys/")) and name[:9] != "/dev/shm/"
            is_file = name.startswith("/") and not special
            mount = int(field_after(info, b"mnt_id:")) if is_file else None
            ways = access != os.O_WRONLY, access != os.O_RDONLY
            ends.append(End(number, name, *ways, int(field_after(info, b"pos:")), mount))
    return ends
