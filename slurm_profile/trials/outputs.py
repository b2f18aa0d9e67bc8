"""Keep what a trial wrote, in a form that can be copied back over the working folder."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator

from slurm_profile.record.guard.bounds import is_within
from slurm_profile.record.guard.links import MOST_COPIED_BYTES
from slurm_profile.system.files import remove, replacing
from slurm_profile.text.words import printable
from slurm_profile.trials.mirror import Mirror


def keep_outputs(work: Mirror, target: str) -> None:
    """Move what was written or changed in the mirror to `target`, a new folder. Raises OSError."""
    for root in work.roots:
        _remove_inputs(work, root)
    left_bytes = MOST_COPIED_BYTES
    for link in [link for root in work.roots for link in _links_in(root)]:
        with contextlib.suppress(OSError):
            if _is_moved_input(work, link):
                left_bytes -= _replace_with_copy(work, link, left_bytes)
            else:
                _lead_out_of_tree(work, link)
    os.rename(work.folder, target)
    for root, name in list(work.layout.roots.items())[1:]:
        place = os.path.join(os.path.realpath(target), name)
        # If the trial has put something else in the link's place, these stay in the tree.
        with contextlib.suppress(OSError):
            if os.listdir(work.tree + root) and os.path.realpath(place) == place:
                os.makedirs(os.path.dirname(place), exist_ok=True)
                os.rename(work.tree + root, place)
    for repository in work.repositories:
        shutil.rmtree(repository, ignore_errors=True)
    _remove_surroundings(work.tree)


def _remove_inputs(work: Mirror, root: str) -> None:
    for place, folders, files in os.walk(root, topdown=False):
        for name in (*files, *folders):
            path = os.path.join(place, name)
            with contextlib.suppress(OSError):  # A folder that has outputs stays.
                if os.path.islink(path) or not os.path.isdir(path):
                    if work.is_input(path):
                        os.unlink(path)
                elif os.path.isdir(path.removeprefix(work.tree)):
                    os.rmdir(path)


def _links_in(root: str) -> Iterator[str]:
    for place, folders, files in os.walk(root):
        paths = (os.path.join(place, name) for name in (*files, *folders))
        yield from filter(os.path.islink, paths)


def _is_moved_input(work: Mirror, link: str) -> bool:
    """Whether a link is one of the mirror's own under a new name, as after a program's backup.

    Such a link stands for the file's content, which it would lose once the file is replaced.
    """
    target = os.readlink(link)
    if is_within(target, [work.tree]):
        return False
    return is_within(target, list(work.layout.roots))


def _replace_with_copy(work: Mirror, link: str, most_bytes: int) -> int:
    """Replace a link with a copy of its file, and return the bytes that this took.

    A file that is too large is left out, and named in the log.
    """
    original = os.readlink(link)
    os.unlink(link)
    if os.path.islink(original):  # It stood for a link of the user's.
        os.symlink(os.path.realpath(original), link)
        return 0
    if not os.path.isfile(original) or os.path.getsize(original) > most_bytes:
        name = work.layout.name_of(link.removeprefix(work.tree))
        message = f"profjob: {name} is not kept: it is your {original} under another name"
        print(printable(message), file=sys.stderr)
        return 0
    with open(original, "rb") as source, replacing(link) as copy:
        shutil.copyfileobj(source, copy)
    shutil.copystat(original, link)
    return os.path.getsize(link)


def _lead_out_of_tree(work: Mirror, link: str) -> None:
    """Point a trial's own link at the output that it means, or else at the user's file."""
    text = os.readlink(link)
    target = os.path.normpath(os.path.join(os.path.dirname(link), text))
    if not is_within(target, [work.tree]):
        return
    real = target.removeprefix(work.tree) or "/"
    if os.path.lexists(target) and is_within(target, work.roots):
        folder = work.layout.name_of(os.path.dirname(link).removeprefix(work.tree))
        lasting = os.path.relpath(f"/{work.layout.name_of(real)}", f"/{folder}")
    elif os.path.isabs(text) or os.path.exists(real):
        lasting = real
    else:
        return
    if lasting != text:
        os.unlink(link)
        os.symlink(lasting, link)


def _remove_surroundings(tree: str) -> None:
    """Remove a tree's links and empty folders.

    Files stay: an unconfined trial may write to `..`.
    """
    for place, folders, files in os.walk(tree, topdown=False):
        paths = (os.path.join(place, name) for name in (*files, *folders))
        remove(*filter(os.path.islink, paths))
        with contextlib.suppress(OSError):
            os.rmdir(place)
