"""Where a trial may write, and the record of what it was refused."""

import contextlib
import os
import shlex
from typing import NamedTuple

from slurm_profile.text.words import printable

SHARED_MEMORY = "/dev/shm"
# Their files are devices, or stand for a process. Landlock lets only existing ones be written.
KERNEL_FOLDERS = ["/dev", "/proc"]
# MPI, OpenMP and PyTorch make files here, under names that nobody can know beforehand.
MEMORY_FOLDERS = [SHARED_MEMORY, "/dev/hugepages", "/dev/mqueue"]


class Bounds(NamedTuple):
    """All paths are absolute, and free of links.

    `writable` has the `mirrors`: the folders whose links to the user's files give way to copies
    when the trial writes to them. `tree` stands for `/` above the trial's folder. `shared_memory`
    has the names that were in /dev/shm before the trial. `refusals` is the file for the messages,
    and `delays` that for the seconds which each task has waited for the guard.
    """

    writable: list[str]
    mirrors: list[str]
    tree: str | None
    shared_memory: list[str]
    refusals: str
    delays: str

    def allows(self, path: str) -> bool:
        if is_within(path, self.writable):
            return True
        if path.startswith(f"{SHARED_MEMORY}/"):
            return path.split("/")[3] not in self.shared_memory
        # The kernel gives this ending to a file that has no name, as one made by memfd_create.
        return is_within(path, KERNEL_FOLDERS) or path.endswith(" (deleted)")

    def refusal(self, path: str) -> str:
        """The message for a refused write."""
        if self.tree and is_within(path, [self.tree]):
            path = path.removeprefix(self.tree) or "/"
        place = path if os.path.isdir(path) else os.path.dirname(path)
        return printable(
            f"a write to {path} was refused, since it is outside the trial's folder. Use a "
            f"path inside the working folder, or allow it with --writable {shlex.quote(place)}"
        )


def is_within(path: str, places: list[str]) -> bool:
    return any(path == place or path.startswith(f"{place.rstrip('/')}/") for place in places)


def add_note(path: str, line: str) -> None:
    with contextlib.suppress(OSError), open(path, "ab") as file:
        file.write(line.encode("utf-8", "backslashreplace") + b"\n")


def read_notes(path: str) -> list[str]:
    """Each one once. Several nodes may have added the same."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return list(dict.fromkeys(filter(None, file.read().split("\n"))))
    except OSError:
        return []
