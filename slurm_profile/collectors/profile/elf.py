"""Find the functions at some offsets of an ELF file.

It reads the symbol table itself: pyelftools takes fifty times as long, which each job would pay.
"""

import bisect
import contextlib
import os
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_HEADER = struct.Struct("<6s12xH12xQQ6xHHHHH")
_SEGMENT = struct.Struct("<I4xQQ8xQ")
_SECTION = struct.Struct("<II16xQQI20x")
_SYMBOL = struct.Struct("<IBxHQQ")
_LOADED = 1
_UNWINDING = 0x6474E550
_FUNCTIONS = (2, 10)
_CHUNK_BYTES = _SYMBOL.size << 13
X86_64 = 62


class Section(NamedTuple):
    offset: int
    size: int
    link: int


class Symbol(NamedTuple):
    """The code from `start` to `end`. Without a name, it lies before the function `following`."""

    start: int
    end: int
    name: str | None
    following: str | None = None


class Elf:
    """A 64-bit, little-endian file. Raises ValueError, OSError or struct.error for any other."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        magic, self.machine, segments_at, sections_at, *rest = _HEADER.unpack(self.read(0, 64))
        if magic != b"\x7fELF\2\1":
            raise ValueError("not a 64-bit ELF file")
        segment_bytes, segments, section_bytes, sections, names_index = rest
        table = self.read(segments_at, segment_bytes * segments)
        self._segments = [_SEGMENT.unpack_from(table, n * segment_bytes) for n in range(segments)]
        rows = list(_SECTION.iter_unpack(self.read(sections_at, section_bytes * sections)))
        self._sections = [Section(*row[2:]) for row in rows]
        names = self.read(*self._sections[names_index][:2]) if rows else b""
        self.sections = {
            names[row[0] :].partition(b"\0")[0].decode("latin-1"): Section(*row[2:]) for row in rows
        }

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self.file.fileno(), size, offset)

    def shift(self, offset: int) -> int:
        """The number to add to this offset in the file to get its address."""
        loaded = (each for each in self._segments if each[0] == _LOADED)
        return next((to - at for _, at, to, size in loaded if at <= offset < at + size), 0)

    def debug_paths(self, path: str) -> Iterator[str]:
        """Where a distribution or a build puts the symbols that it strips."""
        if note := self.sections.get(".note.gnu.build-id"):
            build = self.read(note.offset + 16, min(note.size - 16, 64)).hex()
            yield f"/usr/lib/debug/.build-id/{build[:2]}/{build[2:]}.debug"
        if link := self.sections.get(".gnu_debuglink"):
            name = os.fsdecode(self.read(link.offset, min(link.size, 256)).partition(b"\0")[0])
            yield from (os.path.join(os.path.dirname(path), d, name) for d in ("", ".debug"))

    def build_id(self) -> bytes:
        note = self.sections.get(".note.gnu.build-id")
        return self.read(note.offset, min(note.size, 80)) if note else b""

    def symbols_at(self, addresses: list[int]) -> set[Symbol]:
        """The symbols that cover these addresses, which must be sorted."""
        table = self._table()
        # The last and the first function to start before each address, and after the one before.
        last: list[list[tuple[int, int, int]]] = [[] for _ in range(len(addresses) + 1)]
        first: list[tuple[int, int] | None] = [None] * len(last)
        for at in range(0, table.size, _CHUNK_BYTES):
            data = self.read(table.offset + at, min(_CHUNK_BYTES, table.size - at))
            for name, info, section, start, size in _SYMBOL.iter_unpack(data):
                if section and info & 15 in _FUNCTIONS:
                    index = bisect.bisect_left(addresses, start)
                    if not last[index] or start > last[index][0][0]:
                        last[index] = [(start, size, name)]
                    elif start == last[index][0][0]:
                        last[index].append((start, size, name))
                    first[index] = min(first[index] or (start, name), (start, name))
        for index in reversed(range(len(addresses))):
            first[index] = first[index] or first[index + 1]
        found, aliases = {}, list[tuple[int, int, int]]()
        for index, address in enumerate(addresses):
            aliases = last[index] or aliases
            start, size, _ = max(aliases, default=(0, 1, 0))
            next_start, next_name = first[index + 1] or (1 << 62, 0)
            # Assembly often leaves the size out.
            end = min(start + size, next_start) if size else next_start
            if address < end and start not in found:
                found[start] = Symbol(start, end, self._plainest([a[2] for a in aliases]))
            elif address >= end and end not in found:
                found[end] = Symbol(end, next_start, None, self._plainest([next_name]))
        return set(found.values())

    def has_symbol(self, starts: tuple[bytes, ...]) -> bool:
        strings = self._strings()
        for at in range(0, strings.size, _CHUNK_BYTES):
            chunk = self.read(strings.offset + at, min(_CHUNK_BYTES + 32, strings.size - at))
            if any(start in chunk for start in starts):
                return True
        return False

    def end_of_function(self, address: int) -> int | None:
        """Where the next function starts, by the unwinding table that even stripped code has."""
        for _, at, base, size in (each for each in self._segments if each[0] == _UNWINDING):
            with contextlib.suppress(struct.error, ValueError):
                starts = (
                    base + n for n, _ in struct.iter_unpack("<ii", self.read(at + 12, size - 12))
                )
                return int(min(start for start in starts if start > address))
        return None

    def _table(self) -> Section:
        return self.sections.get(".symtab") or self.sections.get(".dynsym") or Section(0, 0, 0)

    def _strings(self) -> Section:
        return self._sections[self._table().link] if self._sections else Section(0, 0, 0)

    def _plainest(self, places: list[int]) -> str | None:
        """The plainest of a function's names: `malloc`, and not `__libc_malloc`."""
        texts = (self.read(self._strings().offset + at, 2048) for at in places[:16] if at)
        names = [text.partition(b"\0")[0].partition(b"@")[0].decode("latin-1") for text in texts]
        return min(names, key=lambda n: (len(n) - len(n.lstrip("_")), len(n), n), default=None)
