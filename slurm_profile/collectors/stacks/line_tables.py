"""Find an instruction's line in its code object's table. Python has had three formats of that."""

import bisect
import functools
import itertools
import re

# Since 3.11 only an entry's first byte has the top bit. It has the entry's kind in the next four
# bits, and in the last three how many instructions it covers. A module's table can be long, so it
# is read with the methods of `bytes`, and not byte by byte.
_INNER_BYTES = bytes(range(128))
_LENGTHS = bytes(2 * ((byte & 7) + 1) for byte in range(256))
_KINDS = bytes(byte >> 3 & 15 for byte in range(256))
# These kinds go down one line and two. These are followed by the number of lines.
_ONE_DOWN, _TWO_DOWN = 11, 12
_WITH_NUMBER = (13, 14)
_NUMBER = re.compile(rb"[\xe8-\xf7]([\x40-\x7f]*[\x00-\x3f])")
_NO_LINE = -128


def line_at(table: bytes, first_line: int, offset: int, minor: int) -> int:
    """The line of the instruction `offset` bytes into the code, or 0 if it has none there."""
    if minor >= 11:
        return _since_3_11(table, first_line, offset)
    end, line = 0, first_line
    for length, step in zip(table[::2], memoryview(table).cast("b")[1::2], strict=False):
        if minor == 10 and step != _NO_LINE:  # A pair is a stretch's length, and its own line.
            line += step
        end += length
        if end > offset:
            break
        if minor < 10:  # A pair leads to the next stretch, and its line.
            line += step
    return line


def _since_3_11(table: bytes, line: int, offset: int) -> int:
    heads = table.translate(None, _INNER_BYTES)
    ends = list(itertools.accumulate(heads[: max(offset, 0) // 2 + 1].translate(_LENGTHS)))
    count = bisect.bisect(ends, offset) + 1
    # Without the GIL, a thread may run its own copy of the bytecode, which lies elsewhere.
    if count > len(ends) or offset < -2:
        return 0
    kinds = heads[:count].translate(_KINDS)
    numbers = _NUMBER.findall(table)[: sum(map(kinds.count, _WITH_NUMBER))]
    return line + kinds.count(_ONE_DOWN) + 2 * kinds.count(_TWO_DOWN) + sum(map(_signed, numbers))


@functools.lru_cache(4096)
def _signed(data: bytes) -> int:
    """Six bits in each byte, the lowest first. The lowest of all is the sign."""
    number = sum((byte & 63) << 6 * place for place, byte in enumerate(data[:6]))
    return -(number >> 1) if number & 1 else number >> 1
