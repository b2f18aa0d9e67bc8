"""Copy on write: a trial that writes to a linked input gets its own file in the link's place."""

import contextlib
import errno
import itertools
import os
import shutil

from slurm_profile.record.guard.bounds import Bounds
from slurm_profile.system.files import replacing

# Larger files and folders are not copied: each trial would do so, while it is being timed.
MOST_COPIED_BYTES = 1 << 30
_MOST_NAMES = 100_000
# A folder with more names than this is taken for data, which a program enters only to read.
_MOST_NAMES_TO_ENTER = 1000
# In a linked folder of few files, the small ones are copied, since git refuses a link for its HEAD.
_SMALL_FILE_BYTES = 1 << 16
_MOST_SMALL_FILES = 200
_MOST_LINKS = 40  # As in the kernel.


def resolved(path: str, follows_link: bool) -> str:
    """The path as the kernel resolves it. Raises OSError if its folder does not exist."""
    folder, name = os.path.split(path.rstrip("/") or "/")
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        path = os.path.normpath(os.path.join(os.readlink(f"/proc/self/fd/{descriptor}"), name))
    finally:
        os.close(descriptor)
    return os.path.realpath(path) if follows_link and os.path.islink(path) else path


def make_own(path: str, follows_link: bool, keeps_content: bool, bounds: Bounds) -> None:
    """Replace each link on the way to `path` that leads out of a mirror.

    Raises OSError, also for what is too large to copy.
    """
    place = "/"
    waiting = _names(path)
    followed = 0
    while waiting and followed < _MOST_LINKS:
        entry = os.path.normpath(os.path.join(place, waiting.pop(0)))
        if not os.path.islink(entry) or not (waiting or follows_link):
            place = entry
            continue
        target = os.path.join(place, os.readlink(entry))
        if bounds.needs_copy(entry, os.path.normpath(target)):
            _replace_link(entry, keeps_content)
            place = entry
        else:
            place, waiting = "/", _names(target) + waiting
            followed += 1


def enter(path: str, bounds: Bounds) -> None:
    """Make a linked folder the trial's own before it goes in, as it may write there.

    Raises OSError.
    """
    folder = resolved(path, True)
    if bounds.owns(folder):
        return
    # In a --writable folder, nothing would refuse the writes that follow.
    if bounds.allows(folder) or not _has_more_names(path, _MOST_NAMES_TO_ENTER):
        make_own(path, True, True, bounds)


def _has_more_names(folder: str, most: int) -> bool:
    with os.scandir(folder) as entries:
        return any(itertools.islice(entries, most, None))


def _names(path: str) -> list[str]:
    return [name for name in path.split("/") if name]


def _replace_link(link: str, keeps_content: bool) -> None:
    source = os.path.realpath(link)
    if os.path.isdir(source):
        _unfold(link, source)
    elif os.path.isfile(source):
        if keeps_content and os.path.getsize(source) > MOST_COPIED_BYTES:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
        with replacing(link, os.stat(source).st_mode & 0o777) as copy:
            if keeps_content:
                with open(source, "rb") as original:
                    shutil.copyfileobj(original, copy, 1 << 20)
            if not os.path.islink(link):  # Another node's guard was quicker.
                raise FileExistsError
    elif not os.path.lexists(source):
        os.unlink(link)


def _is_small_file(path: str) -> bool:
    if os.path.islink(path) or not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    return os.path.getsize(path) < _SMALL_FILE_BYTES


def _unfold(link: str, source: str) -> None:
    """Turn a linked folder into a real one, with copies of small files and links to the rest."""
    if _has_more_names(source, _MOST_NAMES):
        raise OSError(errno.EMLINK, f"its folder has over {_MOST_NAMES:,} files")
    staged = os.path.join(os.path.dirname(link), f".profjob-{os.urandom(8).hex()}")
    os.mkdir(staged)
    try:
        names = os.listdir(source)
        for name in names:
            real, own = os.path.join(source, name), os.path.join(staged, name)
            if len(names) <= _MOST_SMALL_FILES and _is_small_file(real):
                shutil.copy2(real, own)
            else:
                os.symlink(real, own)
        with contextlib.suppress(OSError):  # Another node's guard may have been quicker.
            os.unlink(link)
            os.rename(staged, link)
    finally:
        shutil.rmtree(staged, ignore_errors=True)
