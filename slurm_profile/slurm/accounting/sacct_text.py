"""Split what `sacct` printed into rows: with `--parsable2`, `--parsable` or in fixed width.

sacct quotes nothing, so a name or a comment may hold the delimiter, or a line break.
"""

import csv
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator

from slurm_profile.slurm.accounting.jobs import COLUMNS, Row

# Hears of each line that is passed over: its number, and why.
Skip = Callable[[int, str], None]

_MOST_TITLE_LINES = 20
# A row may be broken over this many lines, and hold this many delimiters in its texts.
_MOST_LINES, _MOST_SURPLUS = 200, 200

_USED = {
    *COLUMNS.lower().split(","),
    *("allocgres", "allocnodes", "elapsedraw", "ncpus", "reqcpus", "reqnodes", "reqtres"),
    *("timelimitraw", "uid", "consumedenergy"),
}
# Where it is a toss-up which of them holds a delimiter, the earlier one here does.
_FREE_TEXT = (
    *("jobname", "submitline", "comment", "admincomment", "systemcomment", "constraints"),
    *("extra", "workdir", "stdout", "stderr", "stdin", "container", "wckey", "licenses"),
)
_ID = r"\d+(?:_(?:\d*|\[[^|]*)|\+\d*)?(?:\.[\w+]*)?\+?"
_CLOCK = r"[\d:.-]*\+?|[A-Za-z_]+\+?"
_SHAPES = {
    name: re.compile(pattern, re.ASCII).fullmatch
    for pattern, names in {
        _ID: "jobid jobidraw",
        r"[A-Z_]+(?: by -?\d*)?\+?|": "state",
        r"(?:\d+:\d+)?": "exitcode derivedexitcode",
        _CLOCK: "elapsed timelimit totalcpu usercpu systemcpu cputime suspended",
        r"[\d.]*[KMGTP]?[cn?]?\+?": "alloccpus ncpus nnodes allocnodes ntasks reqcpus reqmem "
        "consumedenergyraw maxrss averss maxvmsize elapsedraw cputimeraw uid gid",
        r"[^\s\"{}]*": "user account partition cluster qos group alloctres reqtres tresusageintot",
        r"[^\"{}]*": "submit eligible start end nodelist",
    }.items()
    for name in names.split()
}


class NotSacct(Exception):
    """The text has no header of sacct's."""


def text_rows(text: str, skip: Skip) -> Iterator[Row]:
    """Raises NotSacct at once, before the first row is asked for."""
    ending = re.search("\r\n?|\n", text)
    # In a file from Unix, a carriage return is a part of somebody's text.
    lines = text.split("\n") if ending and ending[0] == "\n" else re.split("\r\n?|\n", text)
    for index, line in enumerate(lines[:_MOST_TITLE_LINES]):
        if not re.search(r"(?i)(?<![a-z_])jobid(raw)?(?![a-z_])", line[:100_000]):
            continue
        ruler = lines[index + 1] if index + 1 < len(lines) else ""
        if ruler.strip() and not ruler.strip("- "):
            return _labelled(_fixed_rows(lines, index), skip)
        delimiter = _delimiter(line)
        columns = [cell.strip(' "').lower() for cell in line.split(delimiter)]
        if {"jobid", "jobidraw"} & set(columns):
            return _labelled(_delimited_rows(lines, index, delimiter, columns, skip), skip)
    raise NotSacct


def _delimiter(header: str) -> str:
    """`--delimiter` takes any text. It is what most often stands between two known headings."""
    names = "|".join(sorted({*_USED, *_FREE_TEXT}, key=len, reverse=True))
    gaps = Counter(re.split(f"(?i){names}", header[:100_000].replace('"', ""))[1:-1])
    # Columns that have been lined up with spaces still have only their mark between them.
    mark = gaps.most_common(1)[0][0] if gaps else ""
    mark = mark.strip(" ") or mark
    if mark and all(mark in gap for gap in gaps) and not re.search(r"^(\W+)\w+\1$", mark):
        return mark
    usual = (mark for mark in "\x1f|\t;," if mark in header)
    return next(usual, None) or next(iter(re.findall(r"[^\w\s]+", header)), "|")


def _labelled(rows: Iterator[tuple[int, Row]], skip: Skip) -> Iterator[Row]:
    """Rows with a whole `jobid`. A narrow column cuts a long id off with `+`."""
    job = ""
    for line, row in rows:
        label, raw = row.get("jobid", ""), row.get("jobidraw", "")
        if label.endswith("+") and "." not in label and "[" not in label:
            if job.startswith(label[:-1]) and ("." in raw or _is_step(row)):
                label = f"{job}.{raw.partition('.')[2]}"
            elif raw.isdecimal():
                label = raw
            else:
                skip(line, "its id is cut off; ask sacct for JobID%30")
                job = ""
                continue
        label = label or raw
        if not _SHAPES["jobid"](label):
            skip(line, "it has no job id")
            continue
        if label == job and _is_step(row) and not ("user" in row or "partition" in row):
            label += ".0"  # A spreadsheet has taken `4211.0` for a number.
        head, dot, step = label.partition(".")
        if not dot:
            job = label
        elif step.endswith("+") or not step:
            named = row.get("jobname", "")
            label = f"{head}.{named if named in ('batch', 'extern') else step}"
        row["jobid"] = label
        yield row


def _is_step(row: Row) -> bool:
    return row.get("jobname") in ("batch", "extern") or "ntasks" in row or "maxrss" in row


def _fixed_rows(lines: list[str], first: int) -> Iterator[tuple[int, Row]]:
    """sacct pads by bytes, and cuts a heading that is wider than its column."""
    spans = [slice(*found.span()) for found in re.finditer("-+", lines[first + 1])]
    headings = [lines[first][span].strip().lower() for span in spans]
    names = [_whole_name(name, span) for name, span in zip(headings, spans, strict=True)]
    used = [(name, span) for name, span in zip(names, spans, strict=True) if name in _USED]
    width = spans[-1].stop
    index = first + 2
    while index < len(lines):
        began = index + 1
        line, index = _whole_line(lines, index, width)
        if not line.strip() or line in lines[first : first + 2]:
            continue
        data = line.encode("utf-8", "replace")
        if line.isascii() or not _parted(data, spans):
            cells = ((name, line[span].strip()) for name, span in used)
        else:
            cells = ((name, data[span].decode("utf-8", "ignore").strip()) for name, span in used)
        yield began, {name: cell for name, cell in cells if cell}


def _whole_line(lines: list[str], index: int, width: int) -> tuple[str, int]:
    """The row that begins here, and where the next does. A line break in a text makes it short."""
    size = -1
    for end in range(index, min(index + _MOST_LINES, len(lines)) if lines[index] else 0):
        size += 1 + len(lines[end].encode("utf-8", "replace"))
        if size == width + 1:  # sacct ends each row with a space.
            return "\n".join(lines[index : end + 1]), end + 1
        if size >= width:
            break
    return lines[index], index + 1


def _parted(data: bytes, spans: list[slice]) -> bool:
    """Whether the gaps between columns lie where bytes put them, as they do until it is resaved."""
    return not any(data[span.stop : span.stop + 1].strip() for span in spans)


def _whole_name(heading: str, span: slice) -> str:
    longer = [name for name in _USED if name.startswith(heading)]
    cut = heading not in _USED and len(heading) == span.stop - span.start
    return longer[0] if cut and len(longer) == 1 else heading


def _delimited_rows(
    lines: list[str], first: int, delimiter: str, columns: list[str], skip: Skip
) -> Iterator[tuple[int, Row]]:
    splitter = _Splitter(columns, delimiter, lines[first])
    used = [(index, name) for index, name in enumerate(columns) if name in _USED]
    index = first + 1
    while index < len(lines):
        line, index = lines[index], index + 1
        if line.strip() in ("", lines[first].strip()):  # Joined files repeat their header.
            continue
        cells, taken = splitter.cells(line), 0
        while cells is None and taken < min(_MOST_LINES, len(lines) - index):
            if not splitter.is_short(line) or splitter.cells(lines[index + taken]):
                break
            line, taken = f"{line}\n{lines[index + taken]}", taken + 1
            cells = splitter.cells(line)
        if cells:
            yield (
                index,
                {name: cell for at, name in used if cells[at] and (cell := cells[at].strip())},
            )
            index += taken
        elif not (splitter.ends_in_text and delimiter not in lines[index - 1]):
            skip(index, "its values do not fit the header")


class _Splitter:
    """Gives a line's surplus delimiters to the texts in such a way that the other cells fit."""

    def __init__(self, columns: list[str], delimiter: str, header: str) -> None:
        # Then it has been through a spreadsheet.
        self._quoted = len(delimiter) == 1 and (delimiter in ",;\t" or '"' in header)
        self.ends_in_text = columns[-1] in _FREE_TEXT
        self._columns, self._delimiter = columns, delimiter
        self._id = columns.index("jobid" if "jobid" in columns else "jobidraw")
        self._words = [
            i for i, name in enumerate(columns) if name in ("user", "account", "partition")
        ]
        self._seen: set[tuple[int, str]] = set()

    def is_short(self, line: str) -> bool:
        return line.count(self._delimiter) < len(self._columns) + _MOST_SURPLUS

    def cells(self, line: str) -> list[str] | None:
        pieces = line.split(self._delimiter)
        if '"' in line and self._quoted:
            try:
                quoted = next(csv.reader([line], delimiter=self._delimiter, strict=True))
                pieces = quoted if len(quoted) == len(self._columns) else pieces
            except csv.Error:
                pass
        surplus = len(pieces) - len(self._columns)
        if not surplus and _SHAPES["jobid"](pieces[self._id].strip()):
            for index in self._words:
                self._seen.add((index, pieces[index]))
            return pieces
        return self._share_out(pieces, surplus) if 0 < surplus <= _MOST_SURPLUS else None

    def _share_out(self, pieces: list[str], surplus: int) -> list[str] | None:
        # For each number of delimiters given away so far: the best score, and its cells.
        best: dict[int, tuple[float, list[str]]] = {0: (0.0, [])}
        for index, name in enumerate(self._columns):
            later: dict[int, tuple[float, list[str]]] = {}
            # With a comma for a delimiter, lists of resources and of nodes hold it too.
            listing = self._delimiter == "," and ("tres" in name or name == "nodelist")
            for given, (score, cells) in best.items():
                for more in range(surplus - given + 1 if name in _FREE_TEXT or listing else 1):
                    start = index + given
                    cell = self._delimiter.join(pieces[start : start + more + 1])
                    fit = self._fit(index, name, cell, more)
                    if fit is not None and score + fit > later.get(given + more, (-1e9,))[0]:
                        later[given + more] = score + fit, [*cells, cell]
            best = later
        return best[surplus][1] if surplus in best else None

    def _fit(self, index: int, name: str, cell: str, delimiters: int) -> float | None:
        if name in _FREE_TEXT:
            return -3 * _unpaired(cell) - delimiters * _FREE_TEXT.index(name) / 1000
        if (name in _SHAPES and not _SHAPES[name](cell.strip())) or (not name and cell):
            return None
        if "tres" in name and delimiters and cell.count("=") != delimiters + 1:
            return None
        if name not in _SHAPES:
            return -3 * _unpaired(cell)
        return 1 if (index, cell) in self._seen else 0.5 * bool(cell)


@functools.lru_cache(1024)
def _unpaired(text: str) -> int:
    """JSON that has been cut in two leaves a quote or a bracket open."""
    brackets = sum(text.count(pair[0]) != text.count(pair[1]) for pair in ("{}", "[]", "()"))
    return brackets + text.count('"') % 2
