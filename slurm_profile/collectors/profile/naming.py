"""The helper process that names sampled code, so that a hang or a crash costs only the names.

It reads a request as JSON, and prints a line for each thing that it learns, the most needed first.
A line has a word, the file's index in the request, and what `CodeFile` keeps under that word.
"""

import contextlib
import ctypes
import json
import os
import re
import resource
import signal
import sys
from collections.abc import Iterator
from typing import Any

from slurm_profile.collectors.profile import kinds
from slurm_profile.collectors.profile.demangle import demangled
from slurm_profile.collectors.profile.elf import X86_64, Elf, Symbol
from slurm_profile.model.profile import MATH, PROGRAM
from slurm_profile.system.launcher import find_libraries

# A function gets its line and its instructions looked at from this share of the time on.
_DETAILED_SHARE = 0.01
_SSE_BYTES = rb"\x0f[\x51\x58\x59\x5c\x5e]"
_COPIES = ("memmove", "memset")


class _File:
    """A sampled file. Opening raises an exception if it can't be read, or has been replaced."""

    def __init__(self, path: str, inode: int, pid: int, seen_time: float, times: list[int]) -> None:
        self.path = path
        self.kind = kinds.library_kind(path)
        self.times = dict(zip(times[::2], (ms / 1000 for ms in times[1::2]), strict=True))
        # Through the process, a container's files are found, and a program that was deleted.
        root = f"/proc/{pid}/root"
        self.elf = None
        for each in (root + path, f"/proc/{pid}/exe", path):
            with contextlib.suppress(OSError):
                info = os.stat(each)
                # An inode may have gone to a new file, unless a process still holds it.
                if info.st_ino == inode and (each != path or info.st_mtime <= seen_time):
                    self.elf = _opened(each)
                    break
        if self.elf is None:
            raise FileNotFoundError(path)
        self.code, self.debug = self.elf, self.elf
        roots = (r + p for p in self.code.debug_paths(path) for r in (root, ""))
        if ".debug_line" not in self.code.sections:
            for each in filter(os.path.isfile, roots):
                if (other := _opened(each)).build_id() == self.code.build_id():
                    self.debug = other
                    break
        self.by_name: dict[tuple[str | None, str], dict[int, float]] = {}

    def ranges(self) -> Iterator[tuple[int, int, str | None, str, bool]]:
        by_shift: dict[int, list[int]] = {}
        for offset in sorted(self.times):
            shift = self.code.shift(offset)
            by_shift.setdefault(shift, []).append(offset + shift)
        tuned = None
        for shift, addresses in by_shift.items():
            for symbol in self._with_copies(self.debug.symbols_at(addresses), shift):
                name = symbol.name and demangled(symbol.name)
                kind = kinds.function_kind(self.kind, name, symbol.following)
                reference = kind == MATH and kinds.is_reference(self.path, name)
                if reference and tuned is None:
                    tuned = self.debug.has_symbol(kinds.TUNED_SYMBOLS)
                inside = (a - shift for a in addresses if symbol.start <= a < symbol.end)
                self.by_name.setdefault((name, kind), {}).update({o: self.times[o] for o in inside})
                yield symbol.start - shift, symbol.end - shift, name, kind, reference and not tuned

    def _with_copies(self, symbols: set[Symbol], shift: int) -> list[Symbol]:
        """Name the C library's stripped copy routines, by asking our own copy where they are."""
        found = list(symbols)
        if not os.path.basename(self.path).startswith(("libc.", "libc-")):
            return found
        from slurm_profile.collectors.profile.code import read_mappings

        inode = os.fstat(self.code.file.fileno()).st_ino
        own = [each for each in read_mappings(os.getpid()) if each[3][1] == inode]
        if not own:
            return found
        for name in _COPIES:
            address = ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value or 0
            start = address - own[0][0] + own[0][2] + shift
            end = self.code.end_of_function(start) or start
            for gap in [s for s in found if not s.name and s.start <= start < end <= s.end]:
                found.remove(gap)
                found += [
                    gap._replace(end=start),
                    Symbol(start, end, name),
                    gap._replace(start=end),
                ]
        return [symbol for symbol in found if symbol.start < symbol.end]


def _opened(path: str) -> Elf:
    return Elf(open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb"))


def _details(files: dict[int, _File], total_s: float) -> None:
    find_libraries()
    hot = [
        (sum(times.values()), index, name, times)
        for index, file in files.items()
        for (name, kind), times in file.by_name.items()
        if kind in (PROGRAM, MATH) and sum(times.values()) > _DETAILED_SHARE * total_s
    ]
    hot.sort(key=lambda each: -each[0])
    with open("/proc/cpuinfo", "rb") as cpus:
        has_avx2 = b" avx2 " in cpus.read(8192)
    for _, index, name, times in hot:
        code = files[index].code
        if has_avx2 and code.machine == X86_64 and _may_compute(code, times):
            with _ignoring_errors():
                from slurm_profile.collectors.profile.instructions import narrow_shares

                _say("narrow", index, [name, narrow_shares(code.read, times)])
    lines: dict[int, Any] = {}
    for _, index, name, times in hot:
        if name and ".debug_line" in (file := files[index]).debug.sections:
            with _ignoring_errors():
                from slurm_profile.collectors.profile.lines import Lines

                lines[index] = lines.get(index) or Lines(file.debug.file)
                at = {offset + file.code.shift(offset): s for offset, s in times.items()}
                if source := lines[index].hottest(at):
                    _say("sources", index, [name, source])


def _may_compute(code: Elf, times: dict[int, float]) -> bool:
    """Whether bytes near its hot places look like SSE's arithmetic. It spares loading capstone."""
    hottest = sorted(times, key=times.__getitem__)[-100:]
    near = (at for at in hottest if re.search(_SSE_BYTES, code.read(max(at - 48, 0), 96)))
    return sum(times[at] for at in near) > sum(times[at] for at in hottest) / 3


def _ignoring_errors() -> contextlib.suppress:
    """Ignore any error: users' files may be damaged in any way, or too large for our memory."""
    return contextlib.suppress(Exception)


def _say(word: str, index: int, value: Any) -> None:
    print(json.dumps([word, index, value]), flush=True)


def main() -> None:
    request = json.load(sys.stdin)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.alarm(request["limit_s"])  # Even if the recorder has been killed.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (request["limit_bytes"],) * 2)
    files = {}
    for index, facts in enumerate(request["files"]):
        ranges = None
        with _ignoring_errors():
            ranges = list((file := _File(*facts)).ranges())
            files[index] = file
        _say("ranges", index, ranges)
    if request["total_s"]:
        _details(files, request["total_s"])
    _say("cost", 0, sum(os.times()[:2]))


if __name__ == "__main__":
    main()
    os._exit(0)
