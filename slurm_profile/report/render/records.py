"""Rows of plain values: as CSV, and as a table in the terminal."""

import csv
from collections.abc import Container, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TextIO

from slurm_profile.report.views.parts import WIDEST_CELL
from slurm_profile.slurm import states
from slurm_profile.text.words import printable

if TYPE_CHECKING:
    from rich.console import JustifyMethod
    from rich.table import Table

_STATE_STYLES = {states.COMPLETED: "green", states.PROBED: ""} | dict.fromkeys(
    states.ACTIVE, "cyan"
)


def write_records(columns: Sequence[str], rows: Iterable[Iterable[Any]], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows(map(_cell, row) for row in rows)


def records_table(
    headings: list[str], rows: Sequence[list[str]], words: Container[str], width: int
) -> "Table":
    """A table for the terminal. The columns in `words` are set to the left."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        justify: JustifyMethod = "left" if heading in words else "right"
        table.add_column(Text(printable(heading)), justify=justify, overflow="fold")
    squeeze(table, headings, rows, width)
    for row in rows:
        table.add_row(
            *(
                Text(printable(cell), _STATE_STYLES.get(cell, "red") if heading == "State" else "")
                for heading, cell in zip(headings, row, strict=True)
            )
        )
    return table


def squeeze(
    table: "Table", headings: Sequence[str], rows: Sequence[Sequence[str]], width: int
) -> None:
    """Fit a wide table into `width`: break headings between words, and leave short cells whole."""
    columns = list(zip(headings, *rows, strict=False))
    if sum(max(map(len, cells)) + 2 for cells in columns) - 2 > width:
        least = [max(map(len, [*heading.split(), *cells, ""])) for heading, *cells in columns]
        if sum(min(each, WIDEST_CELL) + 2 for each in least) - 2 <= width:
            for column, each in zip(table.columns, least, strict=False):
                column.width = each if each <= WIDEST_CELL else None


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or isinstance(value, int | float):
        return value and round(value, 6)
    if not isinstance(value, str):
        return printable(str(value))
    # A spreadsheet would run a cell that starts like a formula.
    return printable(f"'{value}" if value.lstrip().startswith(tuple("=+-@")) else value)
