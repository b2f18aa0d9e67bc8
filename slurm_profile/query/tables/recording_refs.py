"""References from a job's row to the recordings that it was made of.

They show whether a second row of the job has all that the first has, and whether a file may go.
"""

import hashlib
import os
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from slurm_profile.model.recording import Recording
from slurm_profile.store.reader import read_owned


class RecordingRef(NamedTuple):
    """`name` stands for the file's name, and `digest` for its bytes. The times are whole seconds.

    Only the site's archive keeps digests. Elsewhere they are empty.
    """

    name: str
    digest: str
    start_time: int
    length_s: int


def name_of(path: str) -> str:
    """A short name for a recording, which is the same in a shard and in a pack."""
    folder_and_file = "/".join(path.split(os.sep)[-2:])
    return f"{zlib.crc32(os.fsencode(folder_and_file)):08x}"


def digest_of(path: str, owner: int | None) -> str:
    """A digest of the recording's bytes. Raises OSError."""
    return hashlib.sha256(read_owned(path, owner)).hexdigest()[:16]


def ref_to(recording: Recording, digest: str = "") -> RecordingRef:
    start_time = round(recording.header.start_time)
    length_s = round(recording.end_time) - start_time
    return RecordingRef(name_of(recording.path), digest, start_time, length_s)


def refs_text(refs: Iterable[RecordingRef]) -> str:
    """The references as the column `recordings` holds them."""
    return " ".join(":".join(map(str, ref)) for ref in sorted(set(refs)))


def refs_in(text: str | None) -> list[RecordingRef]:
    refs = []
    for word in (text or "").split():
        name, digest, start_time, length_s = word.split(":")
        refs.append(RecordingRef(name, digest, int(start_time), int(length_s)))
    return refs
