"""The file systems that a process sees. Nothing here touches one, so nothing can hang on one."""

import os
from typing import NamedTuple


class Mount(NamedTuple):
    """One mount. `root` is the folder of the file system that appears at `place`."""

    id: int
    root: str
    place: str
    kind: str
    source: str = ""


def read_mounts(process: str = "/proc/self") -> list[Mount]:
    try:
        with open(f"{process}/mountinfo", "rb") as file:
            lines = os.fsdecode(file.read()).replace("\\040", "\0").splitlines()
    except OSError:
        return []
    rows = (([w.replace("\0", " ") for w in line.split(" ")]) for line in lines if " - " in line)
    return [Mount(int(row[0]), row[3], row[4], *row[row.index("-") + 1 :][:2]) for row in rows]


def mount_of(path: str, mounts: list[Mount]) -> Mount | None:
    """The mount that holds an absolute path without links. A later mount hides an earlier one."""
    holding = (m for m in reversed(mounts) if f"{path}/".startswith(f"{m.place.rstrip('/')}/"))
    return max(holding, key=lambda mount: len(mount.place), default=None)
