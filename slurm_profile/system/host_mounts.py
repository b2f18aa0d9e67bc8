"""This host's mounts, read with psutil. The recording path uses `mounts.py` instead."""

import os
from typing import NamedTuple

import psutil


class FileSystem(NamedTuple):
    fstype: str
    device: str


def file_system_of(path: str) -> FileSystem | None:
    """The file system on which a path lies, or would lie if it existed."""
    path = os.path.realpath(path) + "/"
    mounts = psutil.disk_partitions(all=True)
    above = [mount for mount in mounts if path.startswith(mount.mountpoint.rstrip("/") + "/")]
    # Of two mounts at one place, the later one hides the earlier.
    nearest = max(reversed(above), key=lambda mount: len(mount.mountpoint), default=None)
    return FileSystem(nearest.fstype, nearest.device) if nearest else None
