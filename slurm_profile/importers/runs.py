"""A table of runs: `name`, and `elapsed_s` or `rate`. An unknown column is a parameter."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from slurm_profile.importers import values
from slurm_profile.importers.sheet import Row, Sheet, find_header, read_sheet
from slurm_profile.importers.text_file import BadTable, TextFile
from slurm_profile.store.imports import ID_PREFIX, Run
from slurm_profile.text.durations import parse_duration
from slurm_profile.text.numerals import POINT, parse_number, possible_values
from slurm_profile.text.words import printable

# Each column of numbers, how it is read, and its least value.
_NUMBERS: dict[str, tuple[Callable[[str, str | None], float], float]] = {
    "elapsed_s": (parse_duration, 1e-15),
    "rate": (parse_number, 1e-15),
    "work": (parse_number, 1e-15),
    "nodes": (values.count, 1),
    "cpus": (values.count, 1),
    "gpus": (values.count, 0),
}
_TEXTS = ("name", "partition", "unit")
_LARGEST = 1e18
_TOTALS = ("total", "totals", "grand total", "average")
_NO_VALUE = {"na", "n/a", "#n/a", "nan", "null", "none", "unknown", "-", "–", "\u2014", "?", "\\n"}


def read_table(file: TextFile, now: float, mark: str | None = None) -> list[Run]:
    """All of the file's runs, or an error that names the line. `mark` is any known decimal mark."""
    try:
        sheet = read_sheet(file, _column_of, _is_header)
        if sheet is None:
            raise BadTable(
                None,
                "no line is a header with `name`, and `elapsed_s` or `rate`\n"
                "For example: name,partition,nodes,elapsed_s",
            )
        if not sheet.rows:
            raise BadTable(None, "there are no runs under its header")
        _refuse_totals(sheet.rows)
        marks = _marks(sheet, mark)
        found = [(row.line, _fields(row, marks)) for row in sheet.rows]
    except BadTable as error:
        raise error.refusal(file.name) from None
    # A run is known by what it says, however it is spelled. Equal rows are repeats.
    seen: Counter[str] = Counter()
    runs = []
    for line, fields in found:
        content = json.dumps(fields, sort_keys=True)
        seen[content] += 1
        digest = hashlib.sha256(f"{content} {seen[content]}".encode()).hexdigest()[:12]
        fields["parameters"] = json.dumps(fields["parameters"])
        runs.append(Run(ID_PREFIX + digest, file=file.name, line=line, import_time=now, **fields))
    return runs


def is_table(start: str) -> bool:
    """Whether a file that begins so is a table of runs."""
    return find_header(re.split("\r\n?|\n", start), _column_of, _is_header) is not None


def _column_of(heading: str) -> str:
    """The column that a heading means, such as `elapsed_s` for `Elapsed (s)`."""
    plain = re.sub(r"[\W_]+", "_", heading.lower()).strip("_")
    return plain if plain in _NUMBERS or plain in _TEXTS else heading.lower()


def _is_header(columns: list[str]) -> bool:
    return "name" in columns and ("elapsed_s" in columns or "rate" in columns)


def _refuse_totals(rows: list[Row]) -> None:
    name = rows[-1].cells.get("name", "")
    if name.lower().rstrip(":") in _TOTALS and name != rows[0].cells.get("name"):
        message = f"`{name}` looks like a summary, not a run\nDelete that row, or rename it."
        raise BadTable(rows[-1].line, message)


def _marks(sheet: Sheet, given: str | None) -> dict[str, str | None]:
    """Each column's decimal mark: by its own cells, else by the other columns of numbers."""
    names = dict.fromkeys(name for row in sheet.rows for name in row.cells)
    cells = {name: [row.cells.get(name, "") for row in sheet.rows] for name in names}
    overall = values.decimal_mark(cell for name in _NUMBERS for cell in cells.get(name, []))

    def mark_of(name: str, column: list[str]) -> str | None:
        if name not in _NUMBERS and sheet.delimiter == ",":  # `1,2` may be a list.
            return given or overall or POINT
        # Where commas part the cells, a point is a decimal point. Elsewhere it may mark thousands.
        usual = sheet.delimiter != ";" and not any("," in cell for cell in column)
        return given or values.decimal_mark(column) or overall or (POINT if usual else None)

    return {name: mark_of(name, column) for name, column in cells.items()}


def _fields(row: Row, marks: dict[str, str | None]) -> dict[str, Any]:
    fields: dict[str, Any] = {"nodes": 1, "parameters": {}}
    for name, text in row.cells.items():
        if name in _TEXTS:
            fields[name] = text
        elif name not in _NUMBERS:
            fields["parameters"][name] = _parameter(text, marks[name])
        elif text.lower() not in _NO_VALUE:
            fields[name] = _number(row.line, name, text, marks[name])
    if "name" not in fields:
        raise BadTable(row.line, "it has no `name`")
    if "elapsed_s" not in fields and "rate" not in fields:
        raise BadTable(row.line, "it has neither `elapsed_s` nor `rate`")
    return fields


def _number(line: int, name: str, text: str, mark: str | None) -> float:
    read, least = _NUMBERS[name]
    try:
        value = read(text, mark)
        if not least <= value < _LARGEST:
            too_small = "must not be negative" if not least else "must be above 0"
            raise ValueError(too_small if value < least else "is too large")
    except ValueError as error:
        raise BadTable(line, f"{name} `{printable(text[:60])}` {error}") from None
    return value


def _parameter(text: str, mark: str | None) -> str:
    """A label stays as it is written, unless it is a number in the table's own style."""
    found = possible_values(text)
    plain_characters = set("0123456789+-eEdD")
    if mark == POINT:
        plain_characters.add(POINT)
    is_plain = set(text) <= plain_characters
    return f"{found[mark]:.15g}" if mark and mark in found and not is_plain else text
