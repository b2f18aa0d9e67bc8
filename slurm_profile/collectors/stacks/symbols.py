"""Find the symbols that a loaded program or library exports, in the process's own memory.

Its file is never opened, so it may lie in a container, or have been replaced since.
"""

import os
import struct

from slurm_profile.collectors.kernel_files import read_bytes

_HEADER = struct.Struct("<6s26xQ14xHH")
_SEGMENT = struct.Struct("<I4xQQ16xQ")
_SYMBOL = struct.Struct("<I2xHQ8x")
_LOADED, _DYNAMIC = 1, 2
_STRINGS, _SYMBOLS, _GNU_HASH = 5, 6, 0x6FFFFEF5
_MOST_DYNAMIC_BYTES = 1 << 14
_LONGEST_CHAIN = 1000


class Unreadable(Exception):
    """The memory is gone, or does not hold what it should, as when it changed in mid-read."""


def read_at(memory: int, address: int, size: int) -> bytes:
    """Read from `memory`, a descriptor of `/proc/PID/mem`."""
    try:
        data = os.pread(memory, size, address)
    except (OSError, OverflowError):
        raise Unreadable from None
    if len(data) < size:
        raise Unreadable
    return data


def word_at(memory: int, address: int) -> int:
    return int.from_bytes(read_at(memory, address, 8), "little")


def interpreter_images(pid: int) -> list[int]:
    """The addresses of a process's program and of any libpython. The program's symbols win."""
    try:
        program = os.readlink(b"/proc/%d/exe" % pid)
    except OSError:
        return []
    own, libraries = [], []
    for line in read_bytes(f"/proc/{pid}/maps", whole=True).splitlines():
        fields = line.split(None, 5)
        if len(fields) < 6 or int(fields[2], 16):
            continue
        start = int(fields[0].partition(b"-")[0], 16)
        if fields[5] == program:
            own.append(start)
        elif b"/libpython" in fields[5]:
            libraries.append(start)
    return own[:1] + libraries


class Exports:
    """The exported symbols of the 64-bit, little-endian ELF image at `base`. Raises Unreadable."""

    def __init__(self, memory: int, base: int) -> None:
        self._memory = memory
        magic, table_at, each_bytes, count = _HEADER.unpack(read_at(memory, base, _HEADER.size))
        if magic != b"\x7fELF\2\1" or not _SEGMENT.size <= each_bytes <= 256:
            raise Unreadable
        table = read_at(memory, base + table_at, each_bytes * count)
        segments = [_SEGMENT.unpack_from(table, n * each_bytes) for n in range(count)]
        first = min((to - at for kind, at, to, _ in segments if kind == _LOADED), default=0)
        self._shift = base - first
        self._tables: dict[int, int] = {}
        for kind, _, address, size in segments:
            if kind == _DYNAMIC:
                size = min(size, _MOST_DYNAMIC_BYTES) // 16 * 16
                entries = struct.iter_unpack("<QQ", read_at(memory, self._shift + address, size))
                # glibc's loader has added the shift to these, and musl's has not.
                self._tables = {tag: at if at >= base else at + self._shift for tag, at in entries}
        if not self._tables.keys() >= {_STRINGS, _SYMBOLS, _GNU_HASH}:
            raise Unreadable

    def address_of(self, name: str) -> int | None:
        memory, wanted = self._memory, name.encode() + b"\0"
        code = 5381
        for byte in wanted[:-1]:
            code = (code * 33 + byte) & 0xFFFFFFFF
        table_at = self._tables[_GNU_HASH]
        buckets, first, filter_words = struct.unpack("<III", read_at(memory, table_at, 12))
        if not buckets:
            return None
        buckets_at = table_at + 16 + 8 * filter_words
        start = self._number_at(buckets_at + 4 * (code % buckets))
        if start < first:
            return None
        for index in range(start, start + _LONGEST_CHAIN):
            chained = self._number_at(buckets_at + 4 * (buckets + index - first))
            if chained | 1 == code | 1:
                entry = read_at(memory, self._tables[_SYMBOLS] + index * _SYMBOL.size, _SYMBOL.size)
                name_at, section, address = _SYMBOL.unpack(entry)
                found = read_at(memory, self._tables[_STRINGS] + name_at, len(wanted))
                if section and found == wanted:
                    return self._shift + int(address)
            if chained & 1:  # The last of its chain.
                break
        return None

    def _number_at(self, address: int) -> int:
        return int.from_bytes(read_at(self._memory, address, 4), "little")
