"""A mirror is a folder that looks like one of the user's: small files are copied, the rest linked.

Links are symbolic, since a write through a hard link would count as one inside the mirror.
"""

import contextlib
import filecmp
import os
import shutil
import stat
from typing import NamedTuple

from slurm_profile.record.guard.bounds import is_within
from slurm_profile.system.files import list_folder
from slurm_profile.trials.layout import Layout

# The most links for the working folder's neighbours, and for those of each folder further up.
_MOST_NEIGHBOURS = 10_000
_MOST_FURTHER = 500
_LOG_ENDINGS = (".out", ".err", ".log")


class _Identity(NamedTuple):
    """What shows that a file has changed.

    `content` is what a copy shares with its original: the kind, the size and the date.
    """

    inode: int
    changed_ns: int
    content: tuple[int, int, int]


class Mirror:
    """A mirror in the folder `tree`, which stands for `/`: each real path lies at `tree + path`."""

    def __init__(self, layout: Layout, tree: str) -> None:
        self.layout = layout
        self.tree = tree
        self.folder = tree + layout.source
        # The trial's own `.git` folders above the mirror.
        self.repositories: list[str] = []
        self._made: dict[str, _Identity] = {}

    @property
    def roots(self) -> list[str]:
        """The trial's folder, and its copies of the folders that the user's links lead to."""
        return [self.tree + root for root in self.layout.roots]

    @property
    def has_links(self) -> bool:
        return bool(self.layout.too_large or self.layout.left_alone)

    def fill(self) -> None:
        layout = self.layout
        tree = self.tree
        for path in layout.folders:
            os.makedirs(tree + path)
        for path in layout.copies:
            with contextlib.suppress(FileNotFoundError):  # Another job may have removed it.
                shutil.copy2(path, tree + path)
                self._made[tree + path] = _identity(tree + path)
        for path in layout.pipes:
            os.mkfifo(tree + path, 0o600)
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
                present = set(list_folder(self.tree + folder))
                for name in set(_likely_inputs(folder, most)) - present:
                    path = os.path.join(folder, name)
                    if name == ".git" and os.access(f"{path}/config", os.R_OK):
                        self._show_repository(path)
                    else:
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
        if not os.path.isfile(path):
            return real in self.layout.pipes
        if not os.path.isfile(real) or _identity(path).content != _identity(real).content:
            return False
        return filecmp.cmp(path, real, shallow=False)

    def _show_repository(self, git_folder: str) -> None:
        """Make a `.git` in the mirror that points git at the user's real files.

        Among the mirror's links, git would take those files for gone.
        """
        own = self.tree + git_folder
        os.mkdir(own)
        self.repositories.append(own)
        for name in list_folder(git_folder):
            if os.path.isfile(f"{git_folder}/{name}"):  # git would lock a link's real file.
                shutil.copy2(f"{git_folder}/{name}", f"{own}/{name}")
            else:
                os.symlink(f"{git_folder}/{name}", f"{own}/{name}")
        root = os.path.dirname(git_folder).replace("\\", "\\\\").replace('"', '\\"')
        with open(f"{own}/config", "ab") as config:
            config.write(os.fsencode(f'\n[core]\n\tworktree = "{root}"\n'))

    def _link(self, path: str, target: str) -> None:
        os.symlink(target, self.tree + path)
        self._made[self.tree + path] = _identity(self.tree + path)


def _likely_inputs(folder: str, most: int) -> list[str]:
    """At most `most` names in a folder: all, or all but jobs' logs, or only its subfolders."""
    names = list_folder(folder)
    if len(names) <= most:
        return names
    without_logs = [name for name in names if not name.endswith(_LOG_ENDINGS)]
    if len(without_logs) <= most:
        return without_logs
    try:
        with os.scandir(folder) as entries:
            subfolders = [entry.name for entry in entries if entry.is_dir()]
    except OSError:
        return []
    return subfolders if len(subfolders) <= most else []


def _identity(path: str) -> _Identity:
    status = os.lstat(path)
    content = stat.S_IFMT(status.st_mode), status.st_size, status.st_mtime_ns
    return _Identity(status.st_ino, status.st_ctime_ns, content)
