"""From a file's bytes to rows of cells under their headings."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from slurm_profile.text.decoding import UnknownEncoding, decode

DELIMITERS = (",", ";", "\t", "|")
# Each is far above real use: a million runs, or a row with a whole job script in it.
MAX_TABLE_BYTES, MAX_LINE_CHARACTERS, MAX_COLUMNS = 64 << 20, 1 << 20, 1000
_MOST_TITLE_LINES = 100
_NOT_TEXT = {b"PK\3\4": "a workbook", b"\xd0\xcf\x11\xe0": "a workbook", b"\x1f\x8b": "compressed"}


class BadTable(Exception):
    """A table that can't be read. `line` counts from 1, and is None for the whole file."""

    def __init__(self, line: int | None, message: str) -> None:
        super().__init__(message)
        self.line = line


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


class Sheet(NamedTuple):
    delimiter: str
    rows: list[Row]


def read_sheet(
    data: bytes, column_of: Callable[[str], str], is_header: Callable[[list[str]], bool]
) -> Sheet | None:
    """None if no line is a header. `column_of` gives each heading its one spelling."""
    if len(data) > MAX_TABLE_BYTES:
        raise BadTable(
            None, "it is too large for a table of runs: over 64 MiB\nImport it in parts."
        )
    check_lines(text := decoded(data))
    lines = io.StringIO(text, newline=None).readlines()
    if (found := find_header(lines, column_of, is_header)) is None:
        return None
    index, delimiter, columns = found
    return Sheet(delimiter, _rows(lines, index + 1, delimiter, columns, column_of))


def find_header(
    lines: list[str], column_of: Callable[[str], str], is_header: Callable[[list[str]], bool]
) -> tuple[int, str, list[str]] | None:
    """Its place among the lines, its delimiter and its columns."""
    for index, line in enumerate(lines[:_MOST_TITLE_LINES]):
        for delimiter in DELIMITERS:
            cells = next(
                csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), []
            )
            columns = [column_of(_tidy(cell)) for cell in cells]
            if is_header(columns):
                return index, delimiter, columns
    return None


def decoded(data: bytes, skip: Callable[[int], None] | None = None) -> str:
    """With `skip`, which hears of the first such line, bytes that are not text are passed over."""
    for start, kind in _NOT_TEXT.items():
        if data.startswith(start):
            raise BadTable(None, f"it is {kind}, not text\nSave it as CSV.")
    try:
        text = decode(data)
    except UnknownEncoding as error:
        if skip is None:
            raise BadTable(error.line, f"{error}\nSave it as CSV in UTF-8.") from None
        skip(error.line)
        text = data.decode("utf-8", "replace")
    if "\0" in text.rstrip("\0"):
        raise BadTable(None, "it is not text\nSave it as CSV.")
    return text.replace("\ufeff", "").rstrip("\0\x1a")


def check_lines(text: str) -> None:
    """Goes from each stretch of the longest length to the last line break in it."""
    start = 0
    while len(text) - start > MAX_LINE_CHARACTERS:
        end = max(text.rfind(mark, start, start + MAX_LINE_CHARACTERS + 1) for mark in "\n\r")
        if end < 0:
            line = 1 + max(text.count(mark, 0, start) for mark in "\n\r")
            raise BadTable(line, f"it is longer than {MAX_LINE_CHARACTERS:,} characters")
        start = end + 1


def _tidy(cell: str) -> str:
    """A Mac writes `ü` as two characters."""
    cell = unicodedata.normalize("NFC", cell.replace("\u200b", ""))
    return re.sub(r"[^\S\u00a0\u202f]+", " ", cell).strip()


def _rows(
    lines: list[str],
    first: int,
    delimiter: str,
    columns: list[str],
    column_of: Callable[[str], str],
) -> list[Row]:
    if sum(map(bool, columns)) > MAX_COLUMNS:
        raise BadTable(first, f"it has more than {MAX_COLUMNS:,} columns")
    if twice := next((name for name in columns if name and columns.count(name) > 1), None):
        raise BadTable(first, f"two columns are named `{twice}`")
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    reader = csv.reader(lines[first:], delimiter=delimiter, skipinitialspace=True)
    rows, line = [], first + 1
    try:
        for raw in reader:
            cells = [_tidy(cell) for cell in raw]
            _check_quotes(line, lines[line - 1 : first + reader.line_num])
            is_remark = "".join(cells[:1]).startswith(("#", "```")) and not any(cells[1:])
            # Files that were joined end to end repeat their header.
            if any(cells) and not is_remark and list(map(column_of, cells)) != columns:
                rows.append(Row(line, _by_column(line, cells, columns, delimiter)))
            line = first + reader.line_num + 1
    except csv.Error as error:
        raise BadTable(line, f"it can't be read as CSV ({error})") from None
    return rows


def _check_quotes(line: int, texts: list[str]) -> None:
    """An open quote would swallow the rows after it."""
    if len(texts) > 1 and sum(text.count('"') for text in texts) % 2:
        raise BadTable(line, "a quotation mark is never closed")


def _by_column(line: int, cells: list[str], columns: list[str], delimiter: str) -> dict[str, str]:
    named = len(columns) - next(i for i, name in enumerate(reversed(columns)) if name)
    if any(cells[named:]):
        hint = "\nPut quotes around a value that has a comma in it." * (delimiter == ",")
        raise BadTable(line, f"it has {len(cells)} values, and the header {named}{hint}")
    return {name: cell for name, cell in zip(columns, cells, strict=False) if name and cell}
