"""A mirror is a folder that looks like one of the user's: small files are copied, the rest linked.

Links are symbolic, since a write through a hard link would count as one inside the mirror.
"""

import contextlib
import os
import shutil
import stat

from slurm_profile.record.guard.bounds import is_within
from slurm_profile.system.files import list_folder
from slurm_profile.trials.layout import Layout

# The most links for the working folder's neighbours, and for those of each folder further up.
_MOST_NEIGHBOURS, _MOST_FURTHER = 10_000, 500


class Mirror:
    """The mirror of each real path lies at that path below `tree`, which stands for `/`."""

    def __init__(self, layout: Layout, tree: str) -> None:
        self.layout, self.tree = layout, tree
        self.folder = tree + layout.source
        self._made: dict[str, tuple[int, ...]] = {}

    @property
    def roots(self) -> list[str]:
        """The trial's folder, and its copies of the folders that the user's links lead to."""
        return [self.tree + root for root in self.layout.roots]

    @property
    def has_links(self) -> bool:
        return bool(self.layout.too_large or self.layout.left_alone)

    def fill(self) -> None:
        layout, tree = self.layout, self.tree
        for path in layout.folders:
            os.makedirs(tree + path)
        for path in layout.copies:
            with contextlib.suppress(FileNotFoundError):  # Another job may have removed it.
                shutil.copy2(path, tree + path)
                self._made[tree + path] = _identity(tree + path)
        for path in (*layout.too_large, *layout.left_alone):
            self._link(path, path)
        for path, target in layout.inner_links.items():
            if is_within(path, [layout.source]) and is_within(target, [layout.source]):
                self._link(path, os.path.relpath(target, os.path.dirname(path)))
            else:
                self._link(path, tree + target)

    def link_surroundings(self) -> None:
        """Fill the folders above the mirror with links, so that `../input` is found."""
        filled = set()
        for folder in self.layout.roots:
            most = _MOST_NEIGHBOURS
            while (folder := os.path.dirname(folder)) not in filled:
                filled.add(folder)
                names = list_folder(folder)
                if len(names) <= most:
                    for name in set(names) - set(list_folder(self.tree + folder)):
                        path = os.path.join(folder, name)
                        os.symlink(path, self.tree + path)
                most = _MOST_FURTHER

    def is_input(self, path: str) -> bool:
        """Whether this file or link of the mirror is still as the user has it."""
        if self._made.get(path) == _identity(path):
            return True
        # The guard makes links and copies too, when the trial writes in a linked folder.
        real = path.removeprefix(self.tree)
        if os.path.islink(path):
            return os.path.realpath(path) == os.path.realpath(real)
        return os.path.isfile(real) and _identity(path)[1:] == _identity(real)[1:]

    def _link(self, path: str, target: str) -> None:
        os.symlink(target, self.tree + path)
        self._made[self.tree + path] = _identity(self.tree + path)


def _identity(path: str) -> tuple[int, ...]:
    """A copy has its original's time of change, so any write gives it another."""
    status = os.lstat(path)
    return status.st_ino, stat.S_IFMT(status.st_mode), status.st_size, status.st_mtime_ns
