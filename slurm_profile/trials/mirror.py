"""A mirror is a folder that looks like one of the user's: small files are copied, the rest linked.

Links are symbolic, since a write through a hard link would count as one inside the mirror.
"""

import contextlib
import os
import shutil
import stat
from typing import NamedTuple

from slurm_profile.record.guard.bounds import is_within
from slurm_profile.system.files import list_folder
from slurm_profile.text.units import GIB, MIB


class Budget(NamedTuple):
    """What a mirror may copy. Past `entries` names in its subfolders, those are linked whole."""

    file_bytes: int
    total_bytes: int
    entries: int


# The guard copies a linked file when a confined trial writes to it, so few need copying before.
CONFINED = Budget(8 * MIB, 128 * MIB, 2000)
UNCONFINED = Budget(GIB, GIB, 20_000)
CACHE = Budget(0, 0, 200)

# A folder that has one of these names, or holds one of these files, is software.
_SOFTWARE = (".git", ".hg", ".svn", ".pixi", ".conda")
_ENVIRONMENTS = ("pyvenv.cfg", "conda-meta")
# The most links for the working folder's neighbours, and for those of each folder further up.
_MOST_NEIGHBOURS, _MOST_FURTHER = 10_000, 500


class Mirror:
    """The mirror of `source` at `folder`."""

    def __init__(self, source: str, folder: str) -> None:
        self.source, self.folder = source, folder
        self.has_links = False
        self._left_bytes = self._left_entries = 0
        self._made: dict[str, tuple[int, ...]] = {}

    def fill(self, budget: Budget, linked: list[str]) -> None:
        """Breadth first, so that what lies nearest is copied. Folders in `linked` never are."""
        os.makedirs(self.folder)
        self._left_bytes, self._left_entries = budget.total_bytes, budget.entries
        waiting = [""]
        for inner in waiting:
            for name in sorted(list_folder(os.path.join(self.source, inner))):
                relative = os.path.join(inner, name)
                real, own = os.path.join(self.source, relative), os.path.join(self.folder, relative)
                with contextlib.suppress(FileNotFoundError):  # Another job may have removed it.
                    self._add(real, own, budget, real in linked)
                    self._made[own] = _identity(own)
                if os.path.isdir(own) and not os.path.islink(own):
                    waiting.append(relative)

    def _add(self, real: str, own: str, budget: Budget, must_link: bool) -> None:
        size_bytes = _size_bytes(real)
        entries = None if must_link else _entries(real)
        if os.path.islink(real) and is_within(os.path.realpath(real), [self.source]):
            os.symlink(os.path.relpath(os.path.realpath(real), os.path.dirname(real)), own)
        elif entries is not None and entries < self._left_entries:
            os.mkdir(own)
            self._left_entries -= entries + 1
        elif size_bytes is not None and size_bytes < min(budget.file_bytes, self._left_bytes):
            shutil.copy2(real, own)
            self._left_bytes -= size_bytes
        else:
            os.symlink(real, own)
            self.has_links = True

    def keep_outputs(self, target: str) -> None:
        """Move what was written or changed in the mirror to `target`, a new folder."""
        for place, folders, files in os.walk(self.folder, topdown=False):
            for name in (*files, *folders):
                path = os.path.join(place, name)
                with contextlib.suppress(OSError):  # A folder that has outputs stays.
                    if os.path.isdir(path) and not os.path.islink(path):
                        if path in self._made:
                            os.rmdir(path)
                    elif self._is_input(path):
                        os.unlink(path)
        os.rename(self.folder, target)

    def _is_input(self, path: str) -> bool:
        if self._made.get(path) == _identity(path):
            return True
        # The guard makes links too, when the trial writes in a linked folder.
        if os.path.islink(path) and os.path.isabs(target := os.readlink(path)):
            return os.path.basename(target) == os.path.basename(path)
        return False


def link_surroundings(source: str, tree: str) -> None:
    """Fill the folders above the mirror `tree + source` with links, so that `../input` is found."""
    most = _MOST_NEIGHBOURS
    while source != "/":
        source, own_name = os.path.split(source)
        names = list_folder(source)
        if len(names) <= most:
            for name in set(names) - {own_name}:
                path = os.path.join(source, name)
                os.symlink(path, tree + path)
        most = _MOST_FURTHER


def _entries(path: str) -> int | None:
    """How many names a folder has. None for software, and for what is no folder to look into."""
    if os.path.islink(path) or not (os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK)):
        return None
    names = list_folder(path)
    if os.path.basename(path) in _SOFTWARE or any(name in names for name in _ENVIRONMENTS):
        return None
    return len(names)


def _size_bytes(path: str) -> int | None:
    """Of a plain file that can be copied. A program that is a link may look beside its target."""
    if os.path.islink(path) and os.access(path, os.X_OK):
        return None
    return os.path.getsize(path) if os.path.isfile(path) and os.access(path, os.R_OK) else None


def _identity(path: str) -> tuple[int, ...]:
    """A copy has its original's time of change, so any write gives it another."""
    status = os.lstat(path)
    return status.st_ino, stat.S_IFMT(status.st_mode), status.st_size, status.st_mtime_ns
