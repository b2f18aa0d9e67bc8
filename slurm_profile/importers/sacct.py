"""Read a file that holds the output of `sacct`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from slurm_profile.errors import ProfjobError
from slurm_profile.importers.runs import is_table
from slurm_profile.importers.sheet import BadTable, check_lines, decoded
from slurm_profile.slurm.accounting.jobs import AccountedJob, Row, accounted_jobs
from slurm_profile.slurm.accounting.sacct_json import json_rows
from slurm_profile.slurm.accounting.sacct_text import NotSacct, text_rows
from slurm_profile.slurm.fields import parse_time
from slurm_profile.text.words import printable

# sacct may have printed warnings first.
_JSON = re.compile(r"(?:sacct: .*\n)*\s*(?=[{[])")
_HEADLESS = re.compile(r"(?m)(^|\|)\d+(_\d+)?\.(batch|extern|0)[| ]")


class Sacct(NamedTuple):
    """The jobs of one file. `skipped` has the number of each line that can't be read, and why.

    `odd_time` is a time that can't be read, and `odd_line` the first line that is not UTF-8.
    """

    jobs: list[AccountedJob]
    skipped: list[tuple[int, str]]
    odd_time: str | None = None
    odd_line: int | None = None


def read_sacct(data: bytes, file: str) -> Sacct | None:
    """None if it is not sacct's. Raises ProfjobError if it is, and nothing can be read."""
    skipped: list[tuple[int, str]] = []
    odd_times: list[str] = []
    odd_lines: list[int] = []
    try:
        # One user's job name in another encoding must not keep all other jobs out.
        text = decoded(data, odd_lines.append)
        start = text[: 1 << 17]
        if is_table(start):  # It may have a column `jobid` of its own.
            return None
        if opening := _JSON.match(start):
            return Sacct(accounted_jobs(json_rows(text[opening.end() :])), [], None, *odd_lines)
        rows = text_rows(text, lambda line, why: skipped.append((line, why)))
        check_lines(text)
        jobs = accounted_jobs(_noting_times(rows, odd_times))
    except BadTable as error:
        if error.line is None:
            return None
        raise _refusal(f"{file}, line {error.line}", str(error), "") from None
    except NotSacct:
        if not (_HEADLESS.search(start) or re.search(r"(?i)\b(JobName|AllocCPUS|MaxRSS)\b", start)):
            return None
        raise _refusal(
            file, "it has no header with the column JobID", "Run sacct with JobID, and without -n."
        ) from None
    except ValueError as error:
        raise _refusal(file, f"it is not the JSON of sacct: {error}", "") from None
    if skipped and not jobs:
        line, why = skipped[0]
        raise _refusal(f"{file}, line {line}", why, "")
    return Sacct(jobs, skipped, next(iter(odd_times), None), *odd_lines)


def _noting_times(rows: Iterator[Row], odd: list[str]) -> Iterator[Row]:
    for row in rows:
        text = row.get("start") or row.get("end") or row.get("submit") or "None"
        if not odd and text not in ("None", "Unknown") and parse_time(text) is None:
            odd.append(text)
        yield row


def _refusal(where: str, why: str, hint: str) -> ProfjobError:
    return ProfjobError(f"{printable(where)}: {why}\n{hint}{' ' * bool(hint)}Nothing was imported.")
