"""The numbers and times in a table's cells. Where one can be read two ways, we do not guess."""

import re
from collections.abc import Iterable

from slurm_profile.text.numerals import COMMA, POINT, possible_values
from slurm_profile.text.units import DAY_S, HOUR_S, show_duration

_UNITS_S = {
    **dict.fromkeys(("ms", "msec"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), HOUR_S),
    **dict.fromkeys(("d", "day", "days"), DAY_S),
}
_CLOCK = re.compile(
    r"(?:(\d+)(?:-| days?,? ))?(\d+):([0-5]?\d)(?::([0-5]?\d))?([.,]\d+)?", re.ASCII
)
_AMOUNT = re.compile(r"([\d.,]+)\s*([a-z]+)\s*", re.ASCII)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that the cells prove, if they agree: `0,5` has only one meaning."""
    marks = {next(iter(found)) for cell in cells if len(found := possible_values(cell)) == 1}
    return marks.pop() if len(marks) == 1 else None


def number(text: str, mark: str | None) -> float:
    """Raises ValueError, with the reason."""
    found = possible_values(text.lstrip("'"))  # A spreadsheet's sign for text.
    if not found:
        raise ValueError("is not a number")
    if len(set(found.values())) == 1:
        return next(iter(found.values()))
    if mark is None:
        raise ValueError(
            f"may mean {found[POINT]:g} or {found[COMMA]:g}\n"
            "Say which with --decimal point or --decimal comma."
        )
    return found[mark]


def count(text: str, mark: str | None) -> int:
    whole = {value for value in possible_values(text).values() if value.is_integer()}
    value = whole.pop() if len(whole) == 1 and mark is None else number(text, mark)
    if not value.is_integer() and len(whole) == 1:  # No job has 1.024 CPUs.
        value = whole.pop()
    if not value.is_integer():
        raise ValueError("is not a whole number")
    return int(value)


def seconds(text: str, mark: str | None) -> float:
    """`3723`, `1:02:03`, `1-02:03:04` or `1 h 2 min`."""
    text = text.lstrip("'").lower()
    if len(text) < 40 and (clock := _CLOCK.fullmatch(text)):
        return _clock_s(*clock.groups())
    amounts = _AMOUNT.findall(text) if len(text) < 80 and not _AMOUNT.sub("", text) else []
    if amounts and all(unit in _UNITS_S for _, unit in amounts):
        return sum(number(amount, mark) * _UNITS_S[unit] for amount, unit in amounts)
    if not possible_values(text):
        raise ValueError("is not a time\nWrite seconds, or hours, minutes and seconds as 1:02:03.")
    return number(text, mark)


def _clock_s(
    days: str | None, first: str, second: str, third: str | None, part: str | None
) -> float:
    fraction_s = float(part.replace(",", ".")) if part else 0.0
    minutes_s = int(first) * 60 + int(second)
    if third is not None or (days and not part):
        return int(days or 0) * DAY_S + minutes_s * 60 + int(third or 0) + fraction_s
    if part and not days:
        return minutes_s + fraction_s
    raise ValueError(
        f"may mean {show_duration(minutes_s)} or {show_duration(minutes_s * 60)}\n"
        "Write hours, minutes and seconds, as in 0:02:03."
    )
