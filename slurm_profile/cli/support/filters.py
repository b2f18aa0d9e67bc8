"""The arguments that choose among many jobs, and the jobs that the caller may read."""

import argparse
import contextlib
import gc
import re
import time
from collections.abc import Iterator

from slurm_profile.analysis.judge import judge_by
from slurm_profile.cli.support import output
from slurm_profile.errors import ProfjobError
from slurm_profile.model.choice import Choice
from slurm_profile.query.activity import read_activity
from slurm_profile.query.finder import Finder
from slurm_profile.query.known import Known, Reading, known_jobs
from slurm_profile.slurm import states
from slurm_profile.slurm.hostlist import expand_hosts
from slurm_profile.text.dates import parse_date, parse_month
from slurm_profile.text.durations import parse_duration
from slurm_profile.text.words import either, printable

_LISTS = ("user", "account", "partition", "state", "node", "program")
_MOST_NODES = 1000
_STATES = states.FINAL | states.ACTIVE | {states.CUT_SHORT, states.ENDED, states.PROBED}
# As sacct and squeue shorten them.
_SHORT_STATES = {
    "CD": states.COMPLETED,
    "F": states.FAILED,
    "CA": states.CANCELLED,
    "TO": states.TIMEOUT,
    "OOM": states.OUT_OF_MEMORY,
    "R": states.RUNNING,
    "RQ": states.REQUEUED,
    "NF": "NODE_FAIL",
    "PR": "PREEMPTED",
    "CANCELED": states.CANCELLED,
}


def add_filters(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("filters (a list has commas)").add_argument
    when = "a date such as 2025-03-01, or an age such as 12h, 7d or 4w"
    add("--since", metavar="WHEN", help=f"jobs that ran at or after this: {when}")
    add(
        "--until",
        metavar="WHEN",
        help="jobs that began before this. A date means its start, so that day is left out",
    )
    add("--month", metavar="YYYY-MM", help="one whole month, or `last`")
    for name in _LISTS:
        add(f"--{name}", metavar="LIST", action="append", help=_HELP.get(name))


_HELP = {
    "user": "others' recordings are for admins",
    "state": "such as failed,timeout",
    "node": "such as n[01-04]",
    "program": "the application that did the work, such as lmp or train.py",
}


def choice_of(args: argparse.Namespace) -> Choice:
    since, until = moment(args.since, "--since"), moment(args.until, "--until")
    if args.month is not None:
        if since or until:
            raise ProfjobError("--month takes the place of --since and --until")
        since, until = month(args.month)
    if since and until and since >= until:
        raise ProfjobError(
            "--since must be earlier than --until\nFor one day, give the next as --until."
        )
    lists = {f"{name}s": _items(name, getattr(args, name)) for name in _LISTS}
    lists["states"] = list(map(_state, lists["states"]))
    return Choice(since, until, **lists)


def moment(text: str | None, flag: str) -> float | None:
    if text is None:
        return None
    with contextlib.suppress(ValueError):
        # A lone `m` may be minutes or months.
        if age := re.fullmatch(r"(?:now-)?([\d.]+ ?(?!m$)[a-z]+)", text.lower()):
            return max(time.time() - parse_duration(age[1]), 1)
        return max(parse_date(text), 1)
    raise ProfjobError(
        f"{flag} needs a date or an age, not `{printable(text)}`\n"
        "For example: 2025-03-01, 2025-03-01T08:00, 12h, 7d or 4w. Write the year first."
    )


def month(text: str) -> tuple[float, float]:
    try:
        return parse_month(text)
    except ValueError:
        raise ProfjobError(
            f"--month needs a month such as 2025-03, or `last`, not `{printable(text)}`"
        ) from None


@contextlib.contextmanager
def readable_jobs(
    finder: Finder, choice: Choice, patience_s: float = 3.0, judges_imports: bool = False
) -> Iterator[Known]:
    finder.recover()
    gc.set_threshold(100_000)  # Or it would walk the growing list of rows, again and again.
    judge = judge_by(finder.settings, read_activity)
    reading = Reading(
        finder.settings, finder.skip, judge, output.progress, patience_s, judges_imports
    )
    with known_jobs(reading, choice) as known:
        yield known


def _items(name: str, given: list[str] | None) -> list[str]:
    text = ",".join(given or [])
    try:
        items = expand_hosts(text) if name == "node" else text.split(",")
    except ValueError as error:
        raise ProfjobError(f"--node: {printable(str(error))}") from None
    items = [item.strip() for item in items if item.strip()]
    if given is not None and not items:
        raise ProfjobError(f"--{name} needs a name")
    if len(items) > _MOST_NODES:
        raise ProfjobError(f"--{name} takes at most {_MOST_NODES:,} names")
    return items


def _state(text: str) -> str:
    state = text.upper().replace("-", "_")
    if (state := _SHORT_STATES.get(state, state)) in _STATES:
        return state
    raise ProfjobError(
        f"`{printable(text)}` is no state of a job that has started\n"
        f"It may be {either(sorted(map(str.lower, _STATES)))}."
    )
