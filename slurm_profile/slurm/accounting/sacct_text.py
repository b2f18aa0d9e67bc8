"""Split what `sacct` printed into rows: with `--parsable2`, `--parsable` or in fixed width.

sacct quotes nothing, so a name or a comment may hold the delimiter, or a line break.
"""

import csv
import functools
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from slurm_profile.slurm.accounting.cells import Row

# Hears of each line that is passed over: its number, and why.
Skip = Callable[[int, str], None]

_MOST_TITLE_LINES = 20
# A row may be broken over this many lines, and hold this many delimiters in its texts.
_MOST_LINES = 200
_MOST_SURPLUS = 200
_ANY_LINE_BREAK = re.compile("\r\n?|\n")
_UNIX_LINE_BREAK = re.compile("\n")

_USED = frozenset(Row._fields)
# Where it is a toss-up which of them holds a delimiter, the earlier one here does.
_FREE_TEXT = (
    "jobname",
    "submitline",
    "comment",
    "admincomment",
    "systemcomment",
    "constraints",
    "extra",
    "workdir",
    "stdout",
    "stderr",
    "stdin",
    "container",
    "wckey",
    "licenses",
)
_ID = r"\d+(?:_(?:\d*|\[[^|]*)|\+\d*)?(?:\.[\w+]*)?\+?"
# An id that is whole, as nearly all are.
_PLAIN_ID = re.compile(r"\d+(?:[_+]\d+)?(?:\.\w+)?", re.ASCII).fullmatch
_CLOCK = r"[\d:.-]*\+?|[A-Za-z_]+\+?"
# What a valid cell of each column looks like.
_SHAPES = {
    name: re.compile(pattern, re.ASCII).fullmatch
    for pattern, names in {
        _ID: "jobid jobidraw",
        r"[A-Z_]+(?: by -?\d*)?\+?|": "state",
        r"(?:\d+:\d+)?": "exitcode derivedexitcode",
        _CLOCK: "elapsed timelimit totalcpu usercpu systemcpu avecpu cputime suspended",
        r"[\d.]*[KMGTP]?[cn?]?\+?": "alloccpus ncpus nnodes allocnodes ntasks reqcpus reqmem "
        "consumedenergyraw maxrss averss maxvmsize elapsedraw cputimeraw uid gid",
        r"[^\s\"{}]*": "user account partition cluster qos reservation group "
        "alloctres reqtres tresusageintot",
        r"[^\"{}]*": "submit eligible start end nodelist",
    }.items()
    for name in names.split()
}


class NotSacct(Exception):
    """The text has no header of sacct's."""


class _BadId(Exception):
    """A row whose job is unknown. The message says why."""


class _Header(NamedTuple):
    """The header's place among the lines. One of fixed width has no `delimiter`."""

    place: int
    delimiter: str | None
    columns: list[str]


def text_rows(text: str, skip: Skip) -> Iterator[Row]:
    """Raises NotSacct at once, before the first row is asked for."""
    lines = _lines_of(text)
    header = _find_header(lines)
    if header.delimiter is None:
        return _labelled(_fixed_rows(lines, header.place), skip)
    rows = _regular_rows(lines, header)
    return _labelled(_delimited_rows(lines, header, skip), skip) if rows is None else iter(rows)


def header_in(start: str) -> str:
    """The text that comes before the first row of a file that begins so. Raises NotSacct."""
    lines = _lines_of(start)
    header = _find_header(lines)
    count = header.place + (2 if header.delimiter is None else 1)
    ends = [found.end() for found in _line_break(start).finditer(start)]
    return start[: ends[count - 1]] if count <= len(ends) else f"{start}\n"


def starts_job(header: str, line: str) -> bool:
    """Whether a line is a whole row of a job, and not a step's or the rest of a broken row."""
    row = next(text_rows(header + line, lambda line, why: None), None)
    return row is not None and "." not in row.jobid and not _is_step(row)


def _line_break(text: str) -> re.Pattern[str]:
    """What ends this text's lines. In a file from Unix, a carriage return is somebody's text."""
    first = _ANY_LINE_BREAK.search(text)
    return _UNIX_LINE_BREAK if first and first[0] == "\n" else _ANY_LINE_BREAK


def _lines_of(text: str) -> list[str]:
    line_break = _line_break(text)
    return text.split("\n") if line_break is _UNIX_LINE_BREAK else line_break.split(text)


def _find_header(lines: list[str]) -> _Header:
    for index, line in enumerate(lines[:_MOST_TITLE_LINES]):
        if not re.search(r"(?i)(?<![a-z_])jobid(raw)?(?![a-z_])", line[:100_000]):
            continue
        ruler = lines[index + 1] if index + 1 < len(lines) else ""
        if ruler.strip() and not ruler.strip("- "):
            return _Header(index, None, [])
        delimiter = _delimiter(line)
        columns = [cell.strip(' "').lower() for cell in line.split(delimiter)]
        if {"jobid", "jobidraw"} & set(columns):
            return _Header(index, delimiter, columns)
    raise NotSacct


def _delimiter(header: str) -> str:
    """The text that most often stands between two known headings. sacct takes any delimiter."""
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
    """Give each row a whole `jobid`, and skip those for which that can't be done."""
    job = ""
    for line, row in rows:
        label = row.jobid
        if label == job or not _PLAIN_ID(label):
            try:
                label = _mended_label(row, job)
            except _BadId as error:
                skip(line, str(error))
                job = "" if label.endswith("+") else job
                continue
            row = row._replace(jobid=label)
        if "." not in label:
            job = label
        yield row


def _mended_label(row: Row, job: str) -> str:
    """The row's id, given that of the `job` above it. A narrow column cuts an id off with `+`."""
    label = row.jobid or row.jobidraw
    if row.jobid.endswith("+") and "." not in label and "[" not in label:
        if job.startswith(label[:-1]) and ("." in row.jobidraw or _is_step(row)):
            label = f"{job}.{row.jobidraw.partition('.')[2]}"
        elif row.jobidraw.isdecimal():
            label = row.jobidraw
        else:
            raise _BadId("its id is cut off; ask sacct for JobID%30")
    if not _SHAPES["jobid"](label):
        raise _BadId("it has no job id")
    if label == job and _is_step(row) and not (row.user or row.partition):
        label += ".0"  # A spreadsheet has taken `4211.0` for a number.
    head, dot, step = label.partition(".")
    is_step_cut_off = bool(dot) and (step.endswith("+") or not step)
    if is_step_cut_off and row.jobname in ("batch", "extern"):
        return f"{head}.{row.jobname}"
    return label


def _is_step(row: Row) -> bool:
    return row.jobname in ("batch", "extern") or bool(row.ntasks or row.maxrss)


def _fixed_rows(lines: list[str], first: int) -> Iterator[tuple[int, Row]]:
    """The rows of a table of fixed width, by its ruler. sacct pads its cells by bytes."""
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
        yield began, Row(**dict(cells))


def _whole_line(lines: list[str], index: int, width: int) -> tuple[str, int]:
    """The row that begins at `index`, and the index of the next.

    A line that is too short has a line break in one of its texts, and goes on below.
    """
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
    """The column's name, of which sacct cuts off what is wider than the column."""
    longer = [name for name in _USED if name.startswith(heading)]
    cut = heading not in _USED and len(heading) == span.stop - span.start
    return longer[0] if cut and len(longer) == 1 else heading


def _regular_rows(lines: list[str], header: _Header) -> list[Row] | None:
    """The rows, if no line needs mending. Most files are so, and this is twice as quick."""
    delimiter = header.delimiter or ""
    body = list(filter(None, lines[header.place + 1 :]))
    is_quoted = _is_from_spreadsheet(delimiter, lines[header.place])
    if is_quoted or _may_be_padded(body, delimiter):
        return None
    cells = [(line + delimiter).split(delimiter) for line in body]
    if set(map(len, cells)) != {len(header.columns) + 1}:
        return None
    rows = list(map(Row._make, map(_row_picker(header), cells)))
    labels = {row.jobid for row in rows}
    return rows if len(labels) == len(rows) and all(map(_PLAIN_ID, labels)) else None


def _row_picker(header: _Header) -> Callable[[list[str]], tuple[str, ...]]:
    """Picks a `Row`'s cells from a line's. Those must end in an empty one, for missing columns."""
    places = {name: place for place, name in enumerate(header.columns)}
    return operator.itemgetter(*(places.get(name, -1) for name in Row._fields))


def _is_from_spreadsheet(delimiter: str, heading_line: str) -> bool:
    """Whether cells may have quotes around them. sacct itself writes none."""
    return len(delimiter) == 1 and (delimiter in ",;\t" or '"' in heading_line)


def _delimited_rows(lines: list[str], header: _Header, skip: Skip) -> Iterator[tuple[int, Row]]:
    heading_line = lines[header.place]
    splitter = _Splitter(header.columns, header.delimiter or "", heading_line)
    pick = _row_picker(header)
    index = header.place + 1
    while index < len(lines):
        line = lines[index]
        index += 1
        cells = splitter.cells(line)
        taken = 0
        if cells is None:
            if line.strip() in ("", heading_line.strip()):  # Joined files repeat their header.
                continue
            cells, taken = _broken_row(splitter, line, lines[index : index + _MOST_LINES])
        if cells:
            yield index, Row._make(pick([*map(str.strip, cells), ""]))
            index += taken
        elif not splitter.may_end_a_text(line):
            skip(index, "its values do not fit the header")


def _may_be_padded(lines: list[str], delimiter: str) -> bool:
    """Whether any cell may begin or end with white space. In sacct's own output, few do."""
    text = delimiter.join(["", *lines, ""])
    if "\t" in text or "\r" in text or "\xa0" in text:
        return True
    return " " in text and (f" {delimiter}" in text or f"{delimiter} " in text)


def _broken_row(splitter: "_Splitter", line: str, later: list[str]) -> tuple[list[str] | None, int]:
    """The cells of a row that has line breaks in its texts, and how many `later` lines it takes."""
    for taken, next_line in enumerate(later, 1):
        if not splitter.is_short(line) or splitter.cells(next_line):
            break
        line = f"{line}\n{next_line}"
        if cells := splitter.cells(line):
            return cells, taken
    return None, 0


class _Splitter:
    """Splits a line into cells, although a text such as a job's name may hold the delimiter.

    It tries each text column as the owner of the surplus delimiters, and keeps the reading in
    which the other cells are valid and look most like those of earlier lines.
    """

    def __init__(self, columns: list[str], delimiter: str, header: str) -> None:
        self._quoted = _is_from_spreadsheet(delimiter, header)
        self._columns = columns
        self._delimiter = delimiter
        self._id = columns.index("jobid" if "jobid" in columns else "jobidraw")
        # For the columns whose words come again and again, those of the lines so far.
        self._seen: dict[int, set[str]] = {
            place: set()
            for place, name in enumerate(columns)
            if name in ("user", "account", "partition")
        }

    def may_end_a_text(self, line: str) -> bool:
        """Whether a line may be the rest of a text in the last column of the row above."""
        return self._columns[-1] in _FREE_TEXT and self._delimiter not in line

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
        if surplus:
            return self._share_out(pieces, surplus) if 0 < surplus <= _MOST_SURPLUS else None
        label = pieces[self._id]
        if not (_PLAIN_ID(label) or _SHAPES["jobid"](label.strip())):
            return None
        if "." not in label:
            for place, words in self._seen.items():
                words.add(pieces[place])
        return pieces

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
        """How well a cell that holds so many delimiters suits its column. None if it can't."""
        if name in _FREE_TEXT:
            return -3 * _unpaired(cell) - delimiters * _FREE_TEXT.index(name) / 1000
        if (name in _SHAPES and not _SHAPES[name](cell.strip())) or (not name and cell):
            return None
        if "tres" in name and delimiters and cell.count("=") != delimiters + 1:
            return None
        if name not in _SHAPES:
            return -3 * _unpaired(cell)
        if cell in self._seen.get(index, ()):
            return 1
        return 0.5 if cell else 0


@functools.lru_cache(1024)
def _unpaired(text: str) -> int:
    """How many kinds of brackets and quotes are left open, as when JSON is cut in two."""
    brackets = sum(text.count(pair[0]) != text.count(pair[1]) for pair in ("{}", "[]", "()"))
    return brackets + text.count('"') % 2
