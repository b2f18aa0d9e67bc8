"""Rows of plain values: as CSV, and as a table in the terminal."""

import csv
from collections.abc import Container, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TextIO

from slurm_profile.slurm import states
from slurm_profile.text.words import printable

if TYPE_CHECKING:
    from rich.table import Table

_STATE_STYLES = {states.COMPLETED: "green", states.PROBED: ""} | dict.fromkeys(
    states.ACTIVE, "cyan"
)


def write_records(columns: Sequence[str], rows: Iterable[Iterable[Any]], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows(map(_cell, row) for row in rows)


def records_table(headings: list[str], rows: Iterable[list[str]], words: Container[str]) -> "Table":
    """The columns in `words` are set to the left. Only names may take several lines."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(
            Text(printable(heading)),
            justify="left" if heading in words else "right",
            overflow="fold",
            no_wrap=heading in ("Job", "State") or heading not in words,
        )
    for row in rows:
        table.add_row(
            *(
                Text(printable(cell), _STATE_STYLES.get(cell, "red") if heading == "State" else "")
                for heading, cell in zip(headings, row, strict=True)
            )
        )
    return table


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or isinstance(value, int | float):
        return value and round(value, 6)
    if not isinstance(value, str):
        return printable(str(value))
    # A spreadsheet would run a cell that starts like a formula.
    return printable(f"'{value}" if value.lstrip().startswith(tuple("=+-@")) else value)
