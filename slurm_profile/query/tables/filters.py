"""Read the filters that choose among many jobs, as a user types them."""

import contextlib
import re
import time
from collections.abc import Mapping, Sequence

from slurm_profile.errors import ProfjobError
from slurm_profile.model.choice import Choice
from slurm_profile.slurm import states
from slurm_profile.slurm.hostlist import expand_hosts
from slurm_profile.text.dates import parse_date, parse_month
from slurm_profile.text.durations import parse_duration
from slurm_profile.text.words import either, printable

LISTS = ("user", "account", "partition", "state", "node", "program")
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


def choice_from(
    times: Mapping[str, str | None], lists: Mapping[str, Sequence[str] | None], dashes: str = "--"
) -> Choice:
    """`times` has `since`, `until` and `month`. An error puts `dashes` before a filter's name."""
    since, until = (moment(times[name], dashes + name) for name in ("since", "until"))
    if times["month"] is not None:
        if since or until:
            raise ProfjobError(f"{dashes}month takes the place of {dashes}since and {dashes}until")
        since, until = month_span(times["month"], f"{dashes}month")
    if since and until and since >= until:
        raise ProfjobError(
            f"{dashes}since must be earlier than {dashes}until\n"
            f"For one day, give the next as {dashes}until."
        )
    found = {f"{name}s": _items(name, lists[name], dashes + name) for name in LISTS}
    found["states"] = list(map(_state, found["states"]))
    return Choice(since, until, **found)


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


def month_span(text: str, flag: str = "--month") -> tuple[float, float]:
    try:
        return parse_month(text)
    except ValueError:
        raise ProfjobError(
            f"{flag} needs a month such as 2025-03, or `last`, not `{printable(text)}`"
        ) from None


def _items(name: str, given: Sequence[str] | None, flag: str) -> list[str]:
    text = ",".join(given or [])
    try:
        items = expand_hosts(text) if name == "node" else text.split(",")
    except ValueError as error:
        raise ProfjobError(f"{flag}: {printable(str(error))}") from None
    items = [item.strip() for item in items if item.strip()]
    if given is not None and not items:
        raise ProfjobError(f"{flag} needs a name")
    if len(items) > _MOST_NODES:
        raise ProfjobError(f"{flag} takes at most {_MOST_NODES:,} names")
    return items


def _state(text: str) -> str:
    state = text.upper().replace("-", "_")
    if (state := _SHORT_STATES.get(state, state)) in _STATES:
        return state
    raise ProfjobError(
        f"`{printable(text)}` is no state of a job that has started\n"
        f"It may be {either(sorted(map(str.lower, _STATES)))}."
    )
