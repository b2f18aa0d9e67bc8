"""The source lines of addresses, from a file's debug information."""

import bisect
import itertools
import os
from collections import Counter
from typing import Any, BinaryIO

from elftools.elf.elffile import ELFFile


class Lines:
    def __init__(self, file: BinaryIO) -> None:
        self._debug: Any = ELFFile(file).get_dwarf_info(False, follow_links=False)
        self._ranges = self._debug.get_aranges()

    def hottest(self, times: dict[int, float]) -> tuple[str, int] | None:
        """Of one function's addresses, the file and line with the most time."""
        addresses, found = sorted(times), Counter[tuple[int, int]]()
        at = self._ranges.cu_offset_at_addr(addresses[0]) if self._ranges else None
        # Clang writes no table of ranges, so each unit must be tried.
        units = self._debug.iter_CUs() if at is None else [self._debug.get_CU_at(at)]
        for unit in units:
            program = self._debug.line_program_for_CU(unit)
            states = (
                [entry.state for entry in program.get_entries() if entry.state] if program else []
            )
            for state, following in itertools.pairwise(states):
                if state.line and not state.end_sequence:
                    span = (bisect.bisect_left(addresses, s.address) for s in (state, following))
                    for address in addresses[slice(*span)]:
                        found[state.file, state.line] += round(1000 * times[address])
            if found:
                number, line = found.most_common(1)[0][0]
                return _path(program.header, number), line
        return None


def _path(header: Any, number: int) -> str:
    """The path of a line table's file `number`. Before DWARF 5, files and folders count from 1."""
    files, folders = list(header.file_entry), list(header.include_directory)
    if header.version < 5:
        number -= 1
        folders.insert(0, b"")
    entry = files[number]
    return os.fsdecode(os.path.join(folders[entry.dir_index], entry.name))
