"""Read a file that holds the output of `sacct`, piece by piece and on several cores."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from slurm_profile.importers.runs import is_table
from slurm_profile.importers.text_file import BadTable, TextFile, check_lines, line_breaks_in
from slurm_profile.slurm.accounting.cells import Row, time_in
from slurm_profile.slurm.accounting.jobs import UnstartedTasks, families_in, jobs_of, with_attempts
from slurm_profile.slurm.accounting.sacct_json import json_rows
from slurm_profile.slurm.accounting.sacct_text import NotSacct, header_in, starts_job, text_rows
from slurm_profile.store.new_import import NewImport, packed
from slurm_profile.system.parallel import each_in_parallel

# sacct may have printed warnings first.
_JSON = re.compile(r"(?:sacct: .*\n)*\s*(?=[{[])")
_STEP_ID = re.compile(r"(?m)(^|\|)\d+(_\d+)?\.(batch|extern|0)[| ]")
_OTHER_HEADING = re.compile(r"(?i)\b(JobName|AllocCPUS|MaxRSS)\b")
# A piece ends before a job's line, if there is one among so many lines at the end of a block.
_MOST_LINES_BACK = 200
MOST_PROBLEMS = 5


class Remarks(NamedTuple):
    """What was odd about a file.

    `skipped_count` lines could not be read. `skipped` has the first few, with their numbers and
    the reasons. `odd_time` is a time that can't be read, and `odd_line` the first line with bytes
    that do not fit the file's encoding.
    """

    skipped: tuple[tuple[int, str], ...] = ()
    skipped_count: int = 0
    odd_time: str | None = None
    odd_line: int | None = None

    def with_later(self, later: "Remarks") -> "Remarks":
        return Remarks(
            (self.skipped + later.skipped)[:MOST_PROBLEMS],
            self.skipped_count + later.skipped_count,
            self.odd_time or later.odd_time,
            self.odd_line or later.odd_line,
        )


class _Piece(NamedTuple):
    """The file's header and some of its lines. It has `lines_left_out` between those two."""

    text: str
    lines_left_out: int


class _PieceRead(NamedTuple):
    """`strays` are the labels of jobs of which the piece has only steps."""

    jobs: list[tuple[Any, ...]]
    strays: set[str]
    unstarted: list[UnstartedTasks]
    remarks: Remarks


def read_sacct(file: TextFile, into: NewImport) -> Remarks | None:
    """Put the file's jobs `into` an import. Return None if the file is not sacct's.

    Raises ProfjobError if it is, and nothing of it can be read.
    """
    try:
        start = file.start()
        if is_table(start):  # It may have a column `jobid` of its own.
            return None
        if opening := _JSON.match(start):
            return _read_json(file, opening.end(), into)
        return _read_text(file, header_in(start), into)
    except BadTable as error:
        raise error.refusal(file.name) from None
    except NotSacct:
        if not (_STEP_ID.search(start) or _OTHER_HEADING.search(start)):
            return None
        why = "it has no header with the column JobID\nRun sacct with JobID, and without -n."
        raise BadTable(None, why).refusal(file.name) from None


def _read_json(file: TextFile, start: int, into: NewImport) -> Remarks:
    text = "".join(file.blocks())
    try:
        rows = json_rows(text[start:])
    except ValueError as error:
        raise BadTable(None, f"it is not the JSON of sacct: {error}") from None
    families = families_in(rows)
    into.add(packed(jobs_of(families.started)))
    into.note_unstarted(families.unstarted)
    return Remarks(odd_line=_odd_line(_Piece(text, 0)))


def _read_text(file: TextFile, header: str, into: NewImport) -> Remarks:
    counts_gpus = file.holds("gres/gpu=", "gres/gpu:")
    remarks, strays = _read_pieces(_pieces(file.blocks(), header), counts_gpus, into)
    if into.has_any_of(strays):
        # Someone has sorted the lines, so that steps lie far from their jobs.
        into.clear()
        remarks, _ = _read_pieces([_Piece("".join(file.blocks()), 0)], counts_gpus, into)
    # The attempts at one job may lie in different pieces.
    into.revise_repeated(lambda same: with_attempts([job._replace(attempt=0) for job in same]))
    if remarks.skipped and not into.count():
        raise BadTable(*remarks.skipped[0])
    return remarks


def _read_pieces(
    pieces: Iterable[_Piece], counts_gpus: bool, into: NewImport
) -> tuple[Remarks, set[str]]:
    remarks = Remarks()
    strays: set[str] = set()
    unstarted = []
    for read in each_in_parallel(functools.partial(_read_piece, counts_gpus), pieces):
        into.add(read.jobs)
        strays |= read.strays
        unstarted += read.unstarted
        remarks = remarks.with_later(read.remarks)
    into.note_unstarted(unstarted)
    return remarks, strays


def _pieces(blocks: Iterable[str], header: str) -> Iterator[_Piece]:
    """Cut a text that begins with `header` into pieces, each of which has whole jobs."""
    header_lines = line_breaks_in(header)
    lines_left_out = 0
    text = ""
    for block in blocks:
        # The cut is made only when more follows, so that a small file is one piece.
        if cut := _last_job_start(text, header):
            yield _Piece(text[:cut], lines_left_out)
            lines_left_out += line_breaks_in(text[:cut]) - header_lines
            text = header + text[cut:]
        text += block
        check_lines(text, lines_left_out)
    yield _Piece(text, lines_left_out)


def _last_job_start(text: str, header: str) -> int:
    """Where the last whole line that is a job's begins, or 0 if none is near the end."""
    line_break = header[-1]
    end = text.rfind(line_break) + 1
    for _ in range(_MOST_LINES_BACK):
        start = text.rfind(line_break, 0, max(end - 1, 0)) + 1
        if start <= len(header):
            break
        if starts_job(header, text[start:end]):
            return start
        end = start
    return 0


def _read_piece(counts_gpus: bool, piece: _Piece) -> _PieceRead:
    skipped: list[tuple[int, str]] = []

    def skip(line: int, why: str) -> None:
        skipped.append((line + piece.lines_left_out, why))

    families, strays, unstarted = families_in(text_rows(piece.text, skip))
    jobs = jobs_of(families, counts_gpus)
    odd_time = None
    if any(job.start_time is None for job in jobs):
        odd_time = _odd_time(family.job for family in families)
    remarks = Remarks(tuple(skipped[:MOST_PROBLEMS]), len(skipped), odd_time, _odd_line(piece))
    return _PieceRead(packed(jobs), strays, unstarted, remarks)


def _odd_time(rows: Iterable[Row]) -> str | None:
    for row in rows:
        text = row.start or row.end or row.submit
        if text not in ("", "None", "Unknown") and time_in(text) is None:
            return text
    return None


def _odd_line(piece: _Piece) -> int | None:
    before, found, _ = piece.text.partition("\ufffd")
    return piece.lines_left_out + line_breaks_in(before) + 1 if found else None
