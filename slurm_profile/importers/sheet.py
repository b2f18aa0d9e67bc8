"""From a file's text to rows of cells under their headings."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from slurm_profile.importers.text_file import MAX_LINE_CHARACTERS, BadTable, TextFile, check_lines

DELIMITERS = (",", ";", "\t", "|")
# Both are far above real use. The first is about a million runs.
MAX_TABLE_BYTES = 64 << 20
MAX_COLUMNS = 1000
_MOST_TITLE_LINES = 100


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


class Sheet(NamedTuple):
    delimiter: str
    rows: list[Row]


def read_sheet(
    file: TextFile, column_of: Callable[[str], str], is_header: Callable[[list[str]], bool]
) -> Sheet | None:
    """None if no line is a header. `column_of` gives each heading its one spelling."""
    if file.size_bytes > MAX_TABLE_BYTES:
        raise BadTable(
            None, "it is too large for a table of runs: over 64 MiB\nImport it in parts."
        )
    file.start()  # Refuses a workbook.
    text = file.whole()
    check_lines(text)
    lines = io.StringIO(text, newline=None).readlines()
    if (found := find_header(lines, column_of, is_header)) is None:
        return None
    index, delimiter, columns = found
    return Sheet(delimiter, _rows(lines, index + 1, delimiter, columns, column_of))


def find_header(
    lines: list[str], column_of: Callable[[str], str], is_header: Callable[[list[str]], bool]
) -> tuple[int, str, list[str]] | None:
    """The header's place among the lines, its delimiter and its columns."""
    for index, line in enumerate(lines[:_MOST_TITLE_LINES]):
        for delimiter in DELIMITERS:
            cells = next(
                csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), []
            )
            columns = [column_of(_tidy(cell)) for cell in cells]
            if is_header(columns):
                return index, delimiter, columns
    return None


def _tidy(cell: str) -> str:
    """A cell with its spaces evened out and its accents composed: a Mac writes `ü` in two parts."""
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
    rows = []
    line = first + 1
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
    """Refuse a row with an open quote, which would swallow the rows after it."""
    if len(texts) > 1 and sum(text.count('"') for text in texts) % 2:
        raise BadTable(line, "a quotation mark is never closed")


def _by_column(line: int, cells: list[str], columns: list[str], delimiter: str) -> dict[str, str]:
    named = len(columns) - next(i for i, name in enumerate(reversed(columns)) if name)
    if any(cells[named:]):
        message = f"it has {len(cells)} values, and the header {named}"
        if delimiter == ",":
            message += "\nPut quotes around a value that has a comma in it."
        raise BadTable(line, message)
    return {name: cell for name, cell in zip(columns, cells, strict=False) if name and cell}
