"""Find jobs, and the names that they have, by what a user remembers of them."""

from slurm_profile.model.formula import literal
from slurm_profile.model.row import JobRow
from slurm_profile.query.tables.columns import BARE_ROW_COLUMNS, row_from
from slurm_profile.query.tables.database import Tables

_MOST_NAMES = 12


def matching(text: str) -> str:
    """The condition that a job has this id, or this text in its name or its program's."""
    if not (text := text.strip()):
        return "true"
    return f"({_has_id(text)} OR {_holds('name', text)} OR {_holds('program', text)})"


def rows_with_id(tables: Tables, label: str) -> list[JobRow]:
    """The rows with that id, the newest first. An array's id gives its tasks, and so on."""
    # It is quicker to find when they started, and then to read only that part of the archive.
    where = _has_id(label)
    ((first, last, undated),) = tables.rows(
        f"SELECT min(started), max(started), count(*) - count(started) FROM stored WHERE {where}"
    )
    if not undated:
        if first is None:
            return []
        where += f" AND started BETWEEN {literal(first)} AND {literal(last)}"
    order = "started DESC NULLS LAST, attempt DESC"
    found = tables.rows(f"SELECT {BARE_ROW_COLUMNS} FROM stored WHERE {where} ORDER BY {order}")
    return list(map(row_from, found))


def names_like(tables: Tables, text: str) -> list[tuple[str, str]]:
    """The users, accounts and partitions whose names hold the text, and the node of that name."""
    found = []
    for kind in ("user", "account", "partition"):
        names = tables.rows(f'SELECT DISTINCT "{kind}" FROM stored')
        alike = [name for (name,) in names if name and text.lower() in name.lower()]
        found += [(kind, name) for name in sorted(alike, key=lambda n: (len(n), n))[:_MOST_NAMES]]
    on_node = f"SELECT 1 FROM stored WHERE instr(hosts, {literal(f',{text},')}) > 0 LIMIT 1"
    if tables.rows(on_node):
        found.append(("node", text))
    return found


def _has_id(label: str) -> str:
    ids = f"label = {literal(label)} OR job_id = {literal(label)}"
    if label.isascii() and label.isdecimal():
        ids += f" OR (label LIKE '{label}%' AND substr(label, {len(label) + 1}, 1) IN ('_', '+'))"
    return f"({ids})"


def _holds(column: str, text: str) -> str:
    return f"instr(lower({column}), lower({literal(text)})) > 0"
