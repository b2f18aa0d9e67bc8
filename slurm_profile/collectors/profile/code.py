"""The files of code that were sampled, their functions, and where a process has mapped them."""

import bisect
import os
import time

from slurm_profile.collectors.kernel_files import read_bytes
from slurm_profile.collectors.profile.kinds import library_kind

# A file's path, inode and generation. The last is 0 where it is not known.
FileKey = tuple[bytes, int, int]
# A mapping's first address, the address after its last, its offset in its file, and that file.
Mapping = tuple[int, int, int, FileKey]

UNKNOWN_CODE: FileKey = b"[unknown]", 0, 0
_MOST_OFFSETS = 4000
_MOST_FUNCTIONS = 4000
_MOST_NAME_CHARACTERS = 200


class Function:
    """The code of one name in one file. All of a file's code without a name has None."""

    __slots__ = ("cpu_s", "kind", "name", "reference")

    def __init__(self, name: str | None, kind: str, reference: bool = False) -> None:
        self.name = name
        self.kind = kind
        self.reference = reference
        self.cpu_s = 0.0


class CodeFile:
    """A program or a library. `pid` is a process through which it can be opened."""

    def __init__(self, key: FileKey) -> None:
        path = os.fsdecode(key[0]).removesuffix(" (deleted)")
        self.inode = key[1]
        self.can_be_named = path[:1] == "/" and not path.startswith(("//", "/memfd:", "/dev/"))
        known = self.can_be_named or path in ("[vdso]", "[unknown]")
        self.path = path if known else "[generated code]"
        self.pid = 0
        self.seen_time = time.time()
        self.rest = Function(None, library_kind(self.path))
        self.functions = {(self.rest.name, self.rest.kind): self.rest}
        # The time at each offset: all of it, and that whose function is not known yet.
        self.offsets: dict[int, float] = {}
        self.unnamed: dict[int, float] = {}
        # By a function's name, its source file and line, and its shares of scalar and of SSE code.
        self.sources: dict[str | None, tuple[str, int]] = {}
        self.narrow: dict[str | None, tuple[float, float]] = {}
        self._starts: list[int] = []
        self._ranges: list[tuple[int, Function]] = []

    def function_at(self, offset: int) -> Function | None:
        """The function at that offset, or None if it has yet to be looked up."""
        index = bisect.bisect(self._starts, offset) - 1
        if index >= 0 and offset < self._ranges[index][0]:
            return self._ranges[index][1]
        return None if self.can_be_named else self.rest

    def add(self, offset: int, cpu_s: float) -> bool:
        """Add a sample at that offset. Returns whether its function is known."""
        if self.can_be_named:
            self.offsets[offset] = self.offsets.get(offset, 0) + cpu_s
            if len(self.offsets) > _MOST_OFFSETS:
                self.offsets = _hotter_half(self.offsets)
        function = self.function_at(offset)
        (function or self.rest).cpu_s += cpu_s
        if function is None:
            self.unnamed[offset] = self.unnamed.get(offset, 0) + cpu_s
            if len(self.unnamed) > _MOST_OFFSETS:
                self.unnamed = _hotter_half(self.unnamed)
        return function is not None

    def learn(self, ranges: list[tuple[int, int, str | None, str, bool]]) -> None:
        """Take in named ranges: each has a start, an end, a name, a kind and the reference flag."""
        for start, end, name, kind, reference in ranges:
            index = bisect.bisect(self._starts, start)
            if self._starts[index - 1 : index] != [start]:
                name = name and name[:_MOST_NAME_CHARACTERS]
                function = self.functions.get((name, kind), self.rest)
                if (name, kind) not in self.functions and len(self.functions) < _MOST_FUNCTIONS:
                    function = self.functions[name, kind] = Function(name, kind)
                function.reference = reference
                self._starts.insert(index, start)
                self._ranges.insert(index, (end, function))
        for offset in list(self.unnamed):
            if found := self.function_at(offset):
                found.cpu_s += self.unnamed[offset]
                self.rest.cpu_s -= self.unnamed.pop(offset)

    def give_up(self) -> None:
        self.can_be_named = False
        self.unnamed = {}
        self.offsets = {}


def _hotter_half(times: dict[int, float]) -> dict[int, float]:
    return dict(sorted(times.items(), key=lambda pair: -pair[1])[: len(times) // 2])


def add_mapping(mappings: list[Mapping], new: Mapping) -> None:
    """Insert a mapping in order of address, in place of any that it overlaps."""
    first, last = bisect.bisect(mappings, (new[0],)), bisect.bisect(mappings, (new[1],))
    if first > 0 and mappings[first - 1][1] > new[0]:
        first -= 1
    mappings[first:last] = [new]


def read_mappings(pid: int) -> list[Mapping]:
    found: list[Mapping] = []
    for line in read_bytes(f"/proc/{pid}/maps", whole=True).splitlines():
        if b"xp " in line[:40]:
            span, _, offset, _, inode, *path = line.split(None, 5)
            start, end = (int(address, 16) for address in span.split(b"-"))
            found.append((start, end, int(offset, 16), (b"".join(path), int(inode), 0)))
    return found
