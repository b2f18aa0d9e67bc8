"""Ask anything in SQL, of the jobs that you may read. It changes nothing.

The table `jobs` has a row for each attempt at a job, and `findings` one for each of its findings.
NULL is unknown, and times are Unix times. For the columns: SELECT * FROM jobs LIMIT 1
"""

import argparse
import datetime
import decimal
import math
import sys
from typing import Any

from slurm_profile.cli.support import filters, output
from slurm_profile.errors import ProfjobError
from slurm_profile.model.choice import Choice
from slurm_profile.query.tables.database import Answer
from slurm_profile.query.tables.source import known_jobs
from slurm_profile.report.render.records import records_table, write_records
from slurm_profile.report.views.cluster.gaps import gap_notes
from slurm_profile.text.units import show_precise

EXAMPLES = (
    'profjob query "SELECT program, sum(core_hours) FROM jobs GROUP BY 1 ORDER BY 2 DESC"',
    "profjob query --csv \"SELECT job, user, fix FROM findings WHERE finding = 'idle_cores'\"",
)

_MOST_SHOWN = 1000
_MOST_SQL_BYTES = 1 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sql", metavar="SQL", help="one SELECT; - for standard input")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--csv", action="store_true", help="print CSV")


def run(args: argparse.Namespace) -> None:
    sql = _from_input() if args.sql == "-" else args.sql
    _, finder = output.open_store()
    reading = filters.reading_of(finder)._replace(judges_imports="findings" in sql.lower())
    with known_jobs(reading, Choice()) as known:
        answer = known.tables.ask(sql)
        rows = (list(map(_plain, row)) for row in answer.rows)
        if args.csv:
            write_records(answer.columns, rows, sys.stdout)
        elif args.json:
            names = _distinct(answer.columns)
            output.print_json([dict(zip(names, row, strict=True)) for row in rows])
        else:
            _show(Answer(answer.columns, rows))
    sys.stdout.flush()
    for note in gap_notes(known.gaps):
        print(note, file=sys.stderr)


def _from_input() -> str:
    from slurm_profile.text.decoding import encoding_of

    if len(data := sys.stdin.buffer.read(_MOST_SQL_BYTES + 1)) > _MOST_SQL_BYTES:
        raise ProfjobError("the SQL is longer than 1 MiB")
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError:
        raise ProfjobError("the SQL is not text\nSave it as UTF-8.") from None


def _show(answer: Answer) -> None:
    rows = [row for _, row in zip(range(_MOST_SHOWN + 1), answer.rows, strict=False)]
    words = {n for row in rows for n, v in zip(answer.columns, row, strict=True) if type(v) is str}
    cells = [[_shown(value) for value in row] for row in rows[:_MOST_SHOWN]]
    console = output.console()
    table = records_table(answer.columns, cells, words, 1 << 16)
    # Squeezed into the window, many columns would show nothing.
    width = console.measure(table, options=console.options.update_width(1 << 16)).maximum
    if width > console.width and len(answer.columns) > 6:
        console.width = width
    console.print(table)
    if rows[_MOST_SHOWN:]:
        print(f"These are the first {_MOST_SHOWN:,} rows; --csv gives them all.", file=sys.stderr)


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return show_precise(value)
    return "NULL" if value is None else str(value)


def _plain(value: Any) -> Any:
    """A value of DuckDB's, as one that JSON can hold."""
    if isinstance(value, float | decimal.Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, datetime.date):
        return value.isoformat()
    return value if value is None or isinstance(value, int | str) else str(value)


def _distinct(names: list[str]) -> list[str]:
    """The names, with a number after each that is a repeat: `n`, `n_1`, `n_2`."""
    return [
        f"{name}_{count}" if (count := names[:place].count(name)) else name
        for place, name in enumerate(names)
    ]
