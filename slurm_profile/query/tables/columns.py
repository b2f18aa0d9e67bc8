"""The stored columns of a job in SQL, and how rows get into a table and out of it."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from slurm_profile.model import figures
from slurm_profile.model.arithmetic import are_all_unknown
from slurm_profile.model.formula import literal
from slurm_profile.model.row import JobRow, RowFinding
from slurm_profile.store.format import column_types
from slurm_profile.text.words import storable

_SQL_TYPES = {str: "VARCHAR", int: "BIGINT", float: "DOUBLE", bool: "BOOLEAN"}
# DuckDB may compare a row with each value of a plain list, so a longer one is made a table.
_MOST_COMPARED = 12
_LARGEST_INTEGER = 1 << 62

FINDING = {name: _SQL_TYPES[kinds[0]] for name, kinds in column_types(RowFinding).items()}
_FINDINGS_TYPE = f"STRUCT({', '.join(f'{name} {kind}' for name, kind in FINDING.items())})[]"
# Each stored column's type.
STORED = {each.name: _SQL_TYPES[each.unit.kind] for each in figures.STORED}
STORED["findings"] = _FINDINGS_TYPE
_PROPERTIES = [name for name in STORED if name not in JobRow._fields]
_FLAG_PLACES = [place for place, name in enumerate(JobRow._fields) if STORED[name] == "BOOLEAN"]


def names(columns: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in columns)


# A query that selects these gives values that `row_from` takes.
ROW_COLUMNS = names(JobRow._fields)
# The same, but quicker: the rows will have no findings.
BARE_ROW_COLUMNS = f"{names(JobRow._fields[:-1])}, NULL"
# An empty table with all stored columns.
_UNKNOWNS = ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in STORED.items())
NO_JOBS = f"SELECT {_UNKNOWNS} WHERE false"


def row_from(values: Sequence[Any]) -> JobRow:
    """The row of a query's line that begins with `ROW_COLUMNS`."""
    fields = list(values[: len(JobRow._fields)])
    for place in _FLAG_PLACES:
        fields[place] = bool(fields[place])
    fields[-1] = tuple(RowFinding(**each) for each in fields[-1] or ())
    return JobRow._make(fields)


def select_rows(rows: Sequence[JobRow], further: Mapping[str, Sequence[Any]] = {}) -> str:
    """A query that gives these rows, with `further` columns of texts or of whole numbers."""
    if not rows:
        return NO_JOBS
    columns: dict[str, Sequence[Any]] = dict(
        zip(JobRow._fields, zip(*rows, strict=True), strict=True)
    )
    for name in _PROPERTIES:
        columns[name] = list(map(attrgetter(name), rows))
    if any(columns["findings"]):
        columns["findings"] = [[each._asdict() for each in row.findings] for row in rows]
    cells = [_select_column(name, kind, columns[name]) for name, kind in STORED.items()]
    for name, values in further.items():
        kind = "BIGINT" if isinstance(values[0], int) else "VARCHAR"
        cells.append(_select_column(name, kind, values))
    return f"SELECT {', '.join(cells)}"


def select_columns(kinds: Mapping[str, str], lines: Sequence[Sequence[Any]]) -> str:
    """A query that gives these lines, whose columns have those names and types."""
    cells = [
        _select_column(name, kind, [line[place] for line in lines])
        for place, (name, kind) in enumerate(kinds.items())
    ]
    return f"SELECT {', '.join(cells)}"


def select_texts(texts: Iterable[str]) -> str:
    """A query that gives these texts, in one column."""
    return select_columns({"text": "VARCHAR"}, [(text,) for text in texts])


def among(column: str, values: Iterable[str]) -> str:
    """The condition that a column has one of these texts."""
    cells = [literal(value) for value in values]
    if len(cells) > _MOST_COMPARED:
        return f"{column} IN (VALUES {', '.join(f'({cell})' for cell in cells)})"
    return f"{column} IN ({', '.join(cells) or 'NULL'})"


def parquet(files: list[str], places: str = "") -> str:
    """A table of these files. Columns are read by name, and one that a file lacks is unknown.

    `places` names further columns that say where a row is, such as `filename`.
    """
    columns = f"*, {places}" if places else "*"
    return f"({NO_JOBS} UNION ALL BY NAME SELECT {columns} FROM {whole_parquet(files)})"


def whole_parquet(files: list[str]) -> str:
    """A table of files that have every stored column. It is quicker to plan than `parquet`."""
    paths = ", ".join(map(literal, files))
    return f"read_parquet([{paths}], hive_partitioning = false, union_by_name = true)"


def _select_column(name: str, kind: str, values: Sequence[Any]) -> str:
    """The values go to DuckDB as JSON, which is quicker than any way that needs no NumPy."""
    import orjson

    # One column must be a list, or the query would give one row.
    if values and name != "label" and are_all_unknown(values):
        return f'NULL::{kind} AS "{name}"'
    try:
        data = orjson.dumps(values)
    except orjson.JSONEncodeError:
        data = orjson.dumps([_storable(value) for value in values])
    text = data.decode().replace("'", "''")
    return f"""unnest(from_json('{text}', '["{kind}"]')) AS "{name}" """


def _storable(value: Any) -> Any:
    """A text with bytes that are not UTF-8 is escaped, and too large a number is unknown."""
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, int) and abs(value) >= _LARGEST_INTEGER:
        return None
    return value
