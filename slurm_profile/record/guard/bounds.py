"""Where a trial may write, and the record of what it was refused."""

import contextlib
import os
import shlex
from typing import NamedTuple

from slurm_profile.text.words import printable

SHARED_MEMORY = "/dev/shm"
# Files in these folders are devices, or stand for a process. Landlock lets only existing ones be
# written.
KERNEL_FOLDERS = ["/dev", "/proc"]
# MPI, OpenMP and PyTorch make files here, under names that nobody can know beforehand.
MEMORY_FOLDERS = [SHARED_MEMORY, "/dev/hugepages", "/dev/mqueue"]


class Bounds(NamedTuple):
    """The places that a trial may write to. All paths are absolute, and free of links.

    `writable` are the trial's own places. They include the `mirrors`: folders whose links to the
    user's files are replaced by copies when the trial writes to them. `tree` stands for `/` above
    the trial's folder. `shared_memory` has the names that were in /dev/shm before the trial.

    `refusals` is the file for the messages, and `delays` that for the seconds which each task has
    waited for the guard. `granted` are the places that the user has opened with --writable.
    `workdir` is the real working folder, unless the trial runs in it.
    """

    writable: list[str]
    mirrors: list[str]
    tree: str | None
    shared_memory: list[str]
    refusals: str
    delays: str
    granted: list[str]
    workdir: str | None

    def owns(self, path: str) -> bool:
        """Whether a write there changes none of the user's files."""
        if is_within(path, self.writable):
            return True
        if path.startswith(f"{SHARED_MEMORY}/"):
            return path.split("/")[3] not in self.shared_memory
        # The kernel gives this ending to a file that has no name, as one made by memfd_create.
        return is_within(path, KERNEL_FOLDERS) or path.endswith(" (deleted)")

    def allows(self, path: str) -> bool:
        """Whether the trial may write there. A granted parent never opens the working folder."""
        if self.owns(path):
            return True
        granted = self.granted
        if self.workdir and is_within(path, [self.workdir]):
            granted = [place for place in granted if is_within(place, [self.workdir])]
        return is_within(path, granted)

    def holds_workdir(self, path: str) -> bool:
        """Whether to move this folder would take the working folder along."""
        return self.workdir is not None and is_within(self.workdir, [path])

    def needs_copy(self, link: str, target: str) -> bool:
        """Whether this link must be replaced by a copy before a write goes through it."""
        if not is_within(link, self.mirrors):
            return False
        if self.tree and is_within(link, [self.tree]):
            return not self.owns(target)
        return not self.allows(target)

    def refusal(self, path: str, maker: str | None = "touch") -> str:
        """The message for a refused write, with the narrowest path that would allow it.

        `maker` is the command that creates the path. It is None for a call that needs the right
        to change the whole folder, as one that removes or renames does.
        """
        if self.tree and is_within(path, [self.tree]):
            path = path.removeprefix(self.tree) or "/"
        place = path if maker else os.path.dirname(path)
        allow = f"allow it with --writable {shlex.quote(place)}"
        if maker and not os.path.exists(place):
            allow = f"create it with `{maker}` and {allow}"
        if self.workdir and is_within(path, [self.workdir]):
            return printable(
                f"a write to {path} was refused, since that is your real file and not the trial's "
                "copy. If the program found it by resolving a link, add --copy with the link's "
                f"name. If it was given the full path, give it a relative one. Or {allow}"
            )
        return printable(
            f"a write to {path} was refused, since it is outside the trial's folder. Use a "
            f"path inside the working folder, or {allow}"
        )


def is_within(path: str, places: list[str]) -> bool:
    return any(path == place or path.startswith(f"{place.rstrip('/')}/") for place in places)


def add_note(path: str, line: str) -> None:
    with contextlib.suppress(OSError), open(path, "ab") as file:
        file.write(line.encode("utf-8", "backslashreplace") + b"\n")


def read_notes(path: str) -> list[str]:
    """The distinct lines of a file of notes. Several nodes may have added the same one."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return list(dict.fromkeys(filter(None, file.read().split("\n"))))
    except OSError:
        return []
