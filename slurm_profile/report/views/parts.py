"""The parts that views are made of. Each medium has one way to show each."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import NamedTuple, TypeVar

from slurm_profile.analysis.findings import MINOR, Finding
from slurm_profile.text.units import UNKNOWN
from slurm_profile.text.words import either, listed

# Pairs of a name and its value.
Facts = list[tuple[str, str]]
_T = TypeVar("_T")
# Each heading, and what makes an item's cell under it. None leaves the column out.
Columns = Mapping[str, Callable[[_T], str] | None]
_MOST_NAME_CHARACTERS = 60
WIDEST_CELL = 16


class Name(str):
    """A cell that names a job, a user, an account or a node, to which the portal has a link."""

    kind = key = ""


def named(kind: str, key: str | None, text: str | None = None) -> str:
    if not key or key == UNKNOWN:
        return text or UNKNOWN
    name = Name(key if text is None else text)
    name.kind = kind
    name.key = key
    return name


class Gauge(NamedTuple):
    """One resource: what was used, of what, and the share where both are known."""

    label: str
    used: str
    of: str | None
    share: float | None

    @property
    def amount(self) -> str:
        return f"{self.used} of {self.of}" if self.of else self.used


class Share(NamedTuple):
    """A part of a bar. `place` chooses its colour."""

    label: str
    share: float
    place: int


class Split(NamedTuple):
    """A bar of several parts, and what is said of it."""

    sentence: str
    parts: list[Share]


class Bar(NamedTuple):
    """A stretch of time. `place` chooses its colour, and `name` is written on it."""

    start_s: float
    end_s: float
    place: int
    text: str
    name: str = ""


class Lane(NamedTuple):
    label: str
    bars: list[Bar]
    is_marked: bool = False


class Gantt(NamedTuple):
    """Bars along one axis of time. `keys` are the colours' meanings, with their places."""

    span_s: float
    lanes: list[Lane]
    keys: list[tuple[str, int]]


class Table(NamedTuple):
    """Cells that are ready to show."""

    title: str
    headings: list[str]
    rows: list[list[str]]
    remark: str = ""


GOOD = "good"
MIXED = "mixed"
BAD = "bad"
OPEN = "open"


class Answers(NamedTuple):
    """A page's first screen: did it go well, where did the time go, and what should change.

    A verdict's paragraphs that appear here are not shown again. `lines` get a Copy button if
    `can_paste` is true.
    """

    tone: str
    outcome: str
    well: Sequence[str]
    splits: Sequence[Split]
    time: Sequence[str]
    change: str
    lines: Sequence[str] = ()
    remark: str = ""
    can_paste: bool = True


class Unknown(NamedTuple):
    """What was not measured, and why, with how to get it."""

    what: str
    why: str


class Verdict(NamedTuple):
    """What is said first of a job, an array, a comparison or a cluster, in this order."""

    headline: str
    about: str = ""
    paragraphs: Sequence[str] = ()
    notes: Sequence[str] = ()
    findings: Sequence[Finding] = ()
    gauges: Sequence[Gauge] = ()
    request: Sequence[str] = ()
    gauges_title: str = "Used against requested"
    request_title: str = "For the next run"
    request_remark: str = ""
    split: Split | None = None
    unknown: Sequence[Unknown] = ()
    wall: Split | None = None

    @property
    def main_findings(self) -> list[Finding]:
        """The findings to show in full: all but minor ones, and always the headline's own."""
        return [f for n, f in enumerate(self.findings) if f.loudness != MINOR or not n]

    @property
    def minor_findings(self) -> list[Finding]:
        return [finding for finding in self.findings[1:] if finding.loudness == MINOR]

    @property
    def request_lines(self) -> list[str]:
        return [f"#SBATCH {option}" for option in self.request]


def table_of(
    title: str,
    items: Sequence[_T],
    columns: Columns[_T],
    remark: str = "",
    empty: Set[str] = frozenset(),
) -> Table:
    """A row for each item. A column is left out if all of its cells are among `empty`."""
    cells = {heading: [cell(item) for item in items] for heading, cell in columns.items() if cell}
    cells = {heading: each for heading, each in cells.items() if not each or set(each) - empty}
    return Table(title, list(cells), [*map(list, zip(*cells.values(), strict=True))], remark)


def narrowed(table: Table, width: int, optional: Sequence[str]) -> Table:
    """Drop `optional` columns, in their order, until the table fits in `width` characters."""
    columns = dict(zip(table.headings, zip(table.headings, *table.rows, strict=True), strict=True))
    # A heading may take several lines, and so may a long name.
    widths = {
        heading: min(max(map(len, [*heading.split(), *cells[1:]])), WIDEST_CELL) + 2
        for heading, cells in columns.items()
    }
    for heading in optional:
        if sum(widths[each] for each in columns) - 2 > width and heading in list(columns)[1:]:
            del columns[heading]
    headings, *rows = map(list, zip(*columns.values(), strict=True))
    return table._replace(headings=headings, rows=rows)


def job_title(label: str, name: str, kind: str = "Job") -> str:
    """How a mail's subject begins."""
    short = name if len(name) <= _MOST_NAME_CHARACTERS else name[:_MOST_NAME_CHARACTERS] + "…"
    return f"{kind} {label} ({short})"


def request_remark(removed: list[str], rivals: list[str]) -> str:
    """What must leave a job script when the next request goes in."""
    said = []
    if removed:
        said.append(f"Remove {listed(removed, 10)}.")
    if rivals:
        said.append(f"If it is there, remove {either(rivals)}.")
    return " ".join(said)
