"""Which of a folder's contents a trial gets as copies, and which as links."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from slurm_profile.record.guard.bounds import is_within
from slurm_profile.system.files import list_folder
from slurm_profile.system.program_names import SCRIPT_ENDINGS
from slurm_profile.text.units import GIB, MIB


class Budget(NamedTuple):
    """How much of a folder may be copied.

    Once subfolders have had `entries` names, further ones are linked whole. A folder that one of
    the user's links leads to is laid out too, if it has at most `outside_entries` names. SQLite
    resolves a link itself and would then write beside the original, so its databases have a budget
    of their own, `database_bytes`. `is_guarded` says that the guard copies a linked file before a
    trial writes to it.
    """

    file_bytes: int
    total_bytes: int
    entries: int
    outside_entries: int
    database_bytes: int
    is_guarded: bool


CONFINED = Budget(16 * MIB, 256 * MIB, 20_000, 2000, GIB, is_guarded=True)
UNCONFINED = Budget(GIB, GIB, 20_000, 2000, GIB, is_guarded=False)
CACHE = Budget(0, 0, 200, 0, 0, is_guarded=True)

# A folder that has one of these names, or holds one of these files, is software.
_SOFTWARE = (".git", ".hg", ".svn", ".pixi", ".conda")
_ENVIRONMENTS = ("pyvenv.cfg", "conda-meta")
_SQLITE_START = b"SQLite format 3\0"
_SQLITE_ENDINGS = ("-wal", "-shm", "-journal")
_SQLITE_PAGE_BYTES = 512


class Layout:
    """The plan of a mirror of `source`. All its paths are the real ones.

    The folders in `ours` are never entered. What is in `copied` is copied whatever its size. A link
    to a folder that `granted` names stays as it is, so that `../folder` is the real one.
    """

    def __init__(
        self,
        source: str,
        budget: Budget,
        ours: Sequence[str],
        copied: Sequence[str] = (),
        granted: Sequence[str] = (),
    ) -> None:
        self.source = source
        # The source and each folder outside it, with the name by which the trial knows it.
        self.roots = {source: "."}
        self.folders: list[str] = []
        self.copies: list[str] = []
        # What the budget has no room for. It is linked.
        self.too_large: list[str] = []
        # Software, the user's links to other places, and what can't be read. It is linked too.
        self.left_alone: list[str] = []
        # Named pipes. The trial gets new ones.
        self.pipes: list[str] = []
        # The user's links to something in the roots, with their targets.
        self.inner_links: dict[str, str] = {}
        self._budget = budget
        self._ours = list(ours)
        self._copied = list(copied)
        self._granted = list(granted)
        self._left_entries = budget.entries
        self._sizes: dict[str, int] = {}
        self._links: list[str] = []

        self._scan(source)
        for link in self._links:  # Each scan adds to this list.
            target = os.path.realpath(link)
            if self._can_be_root(target):
                self.roots[target] = self.name_of(link)
                self._scan(target)
        for link in self._links:
            self._add_link(link)
        self._choose_copies()

    def name_of(self, path: str) -> str:
        """The name of a path in one of the roots, from within the working folder."""
        root = next(root for root in self.roots if is_within(path, [root]))
        return os.path.normpath(os.path.join(self.roots[root], os.path.relpath(path, root)))

    def _scan(self, root: str) -> None:
        """Note all that lies in `root`, breadth first, so that what lies nearest is copied."""
        waiting = [root]
        for folder in waiting:
            self.folders.append(folder)
            for name in sorted(list_folder(folder)):
                path = os.path.join(folder, name)
                if os.path.islink(path):
                    self._links.append(path)
                elif not os.path.isdir(path):
                    self._add_file(path)
                elif self._takes_folder(path):
                    waiting.append(path)

    def _takes_folder(self, path: str) -> bool:
        """Whether a subfolder becomes a real folder in the mirror.

        If not, it is noted as a link.
        """
        names = list_folder(path)
        is_closed = path in self._ours or not os.access(path, os.R_OK | os.X_OK)
        if self._is_wanted(path) and not is_closed:
            return True
        if is_closed or _is_software(path, names):
            self.left_alone.append(path)
            return False
        if len(names) >= self._left_entries:
            self.too_large.append(path)
            return False
        self._left_entries -= len(names) + 1
        return True

    def _add_file(self, path: str) -> None:
        if Path(path).is_fifo():
            self.pipes.append(path)
        elif os.path.isfile(path) and os.access(path, os.R_OK):
            with contextlib.suppress(FileNotFoundError):  # Another job may have removed it.
                self._sizes[path] = os.path.getsize(path)
        else:
            self.left_alone.append(path)

    def _add_link(self, link: str) -> None:
        """Decide how to mirror one of the user's links.

        A link to a file elsewhere stays a link where it can, since a script may look beside itself.
        """
        target = os.path.realpath(link)
        is_program = os.access(target, os.X_OK) or target.endswith(SCRIPT_ENDINGS)
        is_exposed = not (self._budget.is_guarded or is_program)
        # A database's latest changes may lie in its log, which the copy would lack.
        is_whole_database = _is_database(target) and not os.path.exists(f"{target}-wal")
        if is_within(target, list(self.roots)):
            self.inner_links[link] = target
        elif is_exposed or is_whole_database or self._is_wanted(target):
            self._add_file(link)
        else:
            self.left_alone.append(link)

    def _can_be_root(self, folder: str) -> bool:
        """Whether to mirror a folder outside the source that a link leads to.

        A program that resolves a link to an output folder must find the trial's own folder there.
        """
        if not os.path.isdir(folder):
            return False
        if _overlaps(folder, [*self.roots, *self._ours, "/dev", "/proc", "/sys"]):
            return False
        if self._is_wanted(folder):
            return True
        is_named = any(is_within(place, [folder]) for place in self._granted)
        if is_named or not os.access(folder, os.R_OK | os.W_OK):
            return False
        most = min(self._budget.outside_entries, self._left_entries)
        return not _is_software(folder, list_folder(folder)) and _has_fewer_names(folder, most)

    def _is_wanted(self, path: str) -> bool:
        return _overlaps(path, self._copied)

    def _choose_copies(self) -> None:
        """Choose which files to copy.

        Small ones come first, so large ones leave no script linked.
        """
        left_bytes = self._budget.total_bytes
        database_bytes = self._budget.database_bytes
        copies: dict[str, None] = {}
        for path in sorted(self._sizes, key=self._copy_order):
            size_bytes = self._sizes[path]
            is_log = path.endswith(_SQLITE_ENDINGS) and path.rpartition("-")[0] in copies
            if is_log or (self._copied and self._is_wanted(os.path.realpath(path))):
                copies[path] = None
            elif size_bytes < min(self._budget.file_bytes, left_bytes):
                copies[path] = None
                left_bytes -= size_bytes
            elif size_bytes < database_bytes and _is_database(path):
                copies[path] = None
                database_bytes -= size_bytes
            else:
                self.too_large.append(path)
        self.copies = list(copies)

    def _copy_order(self, path: str) -> tuple[bool, bool]:
        """The sort key for copying. A database's logs come last, since they go only if it does."""
        return path.endswith(_SQLITE_ENDINGS), self._sizes[path] >= MIB


def _overlaps(path: str, places: list[str]) -> bool:
    return is_within(path, places) or any(is_within(place, [path]) for place in places)


def _is_software(folder: str, names: list[str]) -> bool:
    return os.path.basename(folder) in _SOFTWARE or any(name in names for name in _ENVIRONMENTS)


def _has_fewer_names(folder: str, limit: int) -> bool:
    count = 0
    for _, folders, files in os.walk(folder):
        count += len(folders) + len(files)
        if count >= limit:
            return False
    return True


def _is_database(path: str) -> bool:
    """Whether a file is an SQLite database that the user could write to."""
    try:
        if not (os.path.isfile(path) and os.access(path, os.W_OK)):
            return False
        if os.path.getsize(path) % _SQLITE_PAGE_BYTES:
            return False
        with open(path, "rb") as file:
            return file.read(len(_SQLITE_START)) == _SQLITE_START
    except OSError:
        return False
