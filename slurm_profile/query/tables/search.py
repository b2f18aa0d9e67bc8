"""Find jobs, and the names that they have, by what a user remembers of them."""

from slurm_profile.model.row import JobRow
from slurm_profile.query.tables.columns import ROW_COLUMNS, literal, row_from_stored
from slurm_profile.query.tables.database import Tables

_MOST_NAMES = 12


def matching(text: str) -> str:
    """In SQL, of the jobs that have this id, or this text in their name or their program's."""
    if not (text := text.strip()):
        return "1 = 1"
    return f"({_has_id(text)} OR {_holds('name', text)} OR {_holds('program', text)})"


def rows_with_id(tables: Tables, label: str) -> list[JobRow]:
    """With an array's tasks and a heterogeneous job's parts, the newest first."""
    # Find them by a few columns, and then read the rest of those alone.
    where = _has_id(label)
    ((first, last, undated),) = tables.rows(
        f"SELECT min(started), max(started), count(*) - count(started) FROM stored WHERE {where}"
    )
    if not undated:
        if first is None:
            return []
        where += f" AND started BETWEEN {literal(first)} AND {literal(last)}"
    order = f"{tables.ordered('started', 'DESC')}, attempt DESC"
    found = tables.rows(f"SELECT {ROW_COLUMNS} FROM stored WHERE {where} ORDER BY {order}")
    return list(map(row_from_stored, found))


def names_like(tables: Tables, text: str) -> list[tuple[str, str]]:
    """The users, accounts and partitions whose names hold it, and the node of that name."""
    found = []
    for kind in ("user", "account", "partition"):
        names = tables.rows(f'SELECT DISTINCT "{kind}" FROM stored')
        alike = [name for (name,) in names if name and text.lower() in name.lower()]
        found += [(kind, name) for name in sorted(alike, key=lambda n: (len(n), n))[:_MOST_NAMES]]
    on_node = f"SELECT 1 FROM stored WHERE instr(hosts, {literal(f',{text},')}) > 0 LIMIT 1"
    return found + [("node", text)] * len(tables.rows(on_node))


def _has_id(label: str) -> str:
    ids = f"label = {literal(label)} OR job_id = {literal(label)}"
    if label.isascii() and label.isdecimal():
        ids += f" OR (label LIKE '{label}%' AND substr(label, {len(label) + 1}, 1) IN ('_', '+'))"
    return f"({ids})"


def _holds(column: str, text: str) -> str:
    return f"instr(lower({column}), lower({literal(text)})) > 0"
