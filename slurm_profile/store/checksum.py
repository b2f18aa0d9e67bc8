"""A checksum inside a Parquet file, without which a flipped bit would pass as another number.

It is a CRC-32 of the whole file, and lies among the keys and values of the footer, where it is
replaced in the same step as the file. It is taken with zeros in its own place.
"""

import os
import zlib
from typing import BinaryIO

KEY = "profjob_crc32"
BLANK = "00000000"
_MAGIC = b"PAR1"
# The key, and the type and length of its value, as Thrift's compact protocol writes them.
_BEFORE_VALUE = KEY.encode() + b"\x18\x08"
_TAIL_BYTES = 4096
_CHUNK_BYTES = 1 << 20


class Damaged(Exception):
    """The file is not as it was written."""


def seal(path: str) -> None:
    """Put the checksum into a new file that has `BLANK` under `KEY`."""
    with open(path, "r+b") as file:
        place = _place(file)
        if place is None:
            raise OSError(f"{path} has no room for its checksum")
        checksum = _computed(file, place)
        file.seek(place)
        file.write(checksum)
        file.flush()
        os.fsync(file.fileno())


def checksum_of(path: str, check: bool = False) -> bytes | None:
    """The one that the file has, if any. Raises Damaged if it is cut off, or fails the `check`."""
    with open(path, "rb") as file:
        place = _place(file)
        if place is None:
            return None
        file.seek(place)
        stored = file.read(len(BLANK))
        if check and stored != _computed(file, place):
            raise Damaged
        return stored


def _place(file: BinaryIO) -> int | None:
    start = file.seek(max(os.fstat(file.fileno()).st_size - _TAIL_BYTES, 0))
    tail = file.read()
    if not tail.endswith(_MAGIC):
        raise Damaged
    found = tail.rfind(_BEFORE_VALUE)
    return None if found < 0 else start + found + len(_BEFORE_VALUE)


def _computed(file: BinaryIO, place: int) -> bytes:
    file.seek(0)
    crc = 0
    while chunk := file.read(min(place - file.tell(), _CHUNK_BYTES)):
        crc = zlib.crc32(chunk, crc)
    file.seek(place + len(BLANK))
    crc = zlib.crc32(BLANK.encode() + file.read(), crc)
    return f"{crc:08x}".encode()
