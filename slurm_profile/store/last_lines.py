"""The last lines of a failed job's output files, for its owner's mail.

The site's mailer may not read users' files, so the agent has them read as the job's user, and
kept beside the recording.
"""

import contextlib
import json
import os
import stat
from collections.abc import Iterable

from slurm_profile.model.recording import Recording
from slurm_profile.store.layout import SUFFIX
from slurm_profile.store.reader import read_owned

MOST_LINES = 200
_MOST_BYTES = 1 << 16
_MOST_CHARACTERS = 300


def read_last_lines(paths: Iterable[str], count: int) -> dict[str, list[str]]:
    """The last lines of each of these files that is text, and belongs to the caller."""
    found = {}
    for path in paths:
        with contextlib.suppress(OSError, ValueError):
            if lines := _last_lines(path)[-count:]:
                found[path] = lines
    return found


def last_lines_path(recording: str) -> str:
    return recording.removesuffix(SUFFIX) + ".lines"


def last_lines_bytes(paths: Iterable[str], count: int) -> bytes:
    return json.dumps(read_last_lines(paths, count)).encode()


def kept_last_lines(recordings: Iterable[Recording]) -> dict[str, list[str]] | None:
    """The last lines that the agent has kept, by file. None if it has kept none so far."""
    for each in recordings:
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError, RecursionError):
            found = json.loads(read_owned(last_lines_path(each.path), each.owner))
            return {
                path: [str(line)[:_MOST_CHARACTERS] for line in lines[-MOST_LINES:]]
                for path, lines in list(found.items())[:4]
            }
    return None


def _last_lines(path: str) -> list[str]:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        info = os.fstat(file.fileno())
        if not stat.S_ISREG(info.st_mode) or info.st_uid != os.geteuid():
            return []
        file.seek(max(info.st_size - _MOST_BYTES, 0))
        data = file.read(_MOST_BYTES)
    lines = [] if b"\0" in data else data.decode(errors="replace").rstrip().splitlines()
    return [line.expandtabs()[:_MOST_CHARACTERS] for line in lines]
