"""Decode a code object's table of lines. Python has had three formats of it."""

from collections.abc import Iterator

# The kinds of entry since 3.11. Those below 10 stay on their line, and 10 to 12 go down 0 to 2.
_SAME_LINE = 10
_NO_COLUMNS = 13
_LONG = 14


def line_ranges(table: bytes, first_line: int, minor: int) -> Iterator[tuple[int, int]]:
    """The offset in bytes at which each stretch of the bytecode begins, and its line."""
    if minor >= 11:
        yield from _locations(table, first_line)
        return
    offset, line = 0, first_line
    yield offset, line
    for length, step in zip(table[::2], memoryview(table).cast("b")[1::2], strict=False):
        if minor == 10:  # Each pair is a stretch's length and its line. -128 is no line.
            if step != -128:
                line += step
            yield offset, line
            offset += length
        else:  # Each pair is the distance to the next stretch.
            offset += length
            line += step
            yield offset, line


def _locations(table: bytes, line: int) -> Iterator[tuple[int, int]]:
    offset = 0
    for at, byte in enumerate(table):
        if byte < 128:  # Only an entry's first byte has the top bit.
            continue
        kind = byte >> 3 & 15
        if kind in (_NO_COLUMNS, _LONG):
            line += _signed_number(table[at + 1 : at + 7])
        elif _SAME_LINE < kind < _NO_COLUMNS:
            line += kind - _SAME_LINE
        yield offset, line
        offset += 2 * ((byte & 7) + 1)


def _signed_number(data: bytes) -> int:
    """Six bits in each byte, the lowest first. The seventh bit says that more follow."""
    number = 0
    for place, byte in enumerate(data):
        number |= (byte & 63) << 6 * place
        if not byte & 64:
            break
    return -(number >> 1) if number & 1 else number >> 1
