"""Dates, as Slurm, spreadsheets and people write them."""

import contextlib
import datetime
import re
import time
import warnings


def parse_date(text: str) -> float:
    """The Unix time of a date, which is in this computer's zone unless it names one.

    Raises ValueError if the text is no date, lacks its day or year, or is ambiguous, as
    `01/03/2024` is.
    """
    # sacct's own form. dateutil would take half a minute over the dates of 100,000 jobs.
    with contextlib.suppress(ValueError, OverflowError, OSError):
        return datetime.datetime.fromisoformat(text).timestamp()
    from dateutil import parser

    # dateutil reads `UTC+2` as POSIX does, as two hours west. People mean east.
    text = re.sub(r"(?<=[\d ])[A-Z]{3,5}(?=[+-]\d[\d:]*$)", "", text)
    # Whether the day may come before the month. It never does after a leading year.
    if text[:4].isdigit():
        orders = [False]
    elif "." in text[:3]:
        orders = [True]
    else:
        orders = [True, False]
    # A part that the text lacks comes from the default, and so differs between the two.
    defaults = datetime.datetime(2000, 1, 1), datetime.datetime(2001, 3, 2)
    try:
        # dateutil only warns of a time zone that it does not know.
        with warnings.catch_warnings(action="error"):
            (only,) = {parser.parse(text, default=d, dayfirst=o) for d in defaults for o in orders}
        if re.search(rf"\b{only.year}\b", text):
            return only.timestamp()
    except (ArithmeticError, OSError, Warning) as error:
        raise ValueError(text) from error
    raise ValueError(text)


def parse_month(text: str) -> tuple[float, float]:
    """The start of a month such as `2025-03`, or of the `last` one, and the start of the next.

    Raises ValueError.
    """
    if text == "last":
        day = datetime.datetime.now().replace(day=1) - datetime.timedelta(days=1)
    else:
        day = datetime.datetime.strptime(text, "%Y-%m")
    if not 1970 < day.year < 3000:
        raise ValueError(text)
    return _month_start(day.year, day.month), _month_start(day.year, day.month + 1)


def month_before(since: float, until: float | None) -> float | None:
    """The start of the month before, if `since` and `until` are the ends of a calendar month."""
    year, month = time.localtime(since)[:2]
    is_month = (since, until) == (_month_start(year, month), _month_start(year, month + 1))
    return _month_start(year, month - 1) if is_month else None


def _month_start(year: int, month: int) -> float:
    return time.mktime((year, month, 1, 0, 0, 0, 0, 0, -1))
