"""Values stay in bytes and seconds until they are shown, or passed to and from Slurm."""

import math
import time
from collections.abc import Callable

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
HOUR_S, DAY_S = 3600, 86400
UNKNOWN = "unknown"

_PREFIXES = "KMGTP"


def show_number(value: float | None) -> str:
    """Three significant digits, and never an exponent."""
    if value is None:
        return UNKNOWN
    if value == 0 or abs(value) >= 100:
        return f"{value:,.0f}"
    decimals = 2 - math.floor(math.log10(abs(value)))
    return f"{value:.{decimals}f}".rstrip("0").rstrip(".")


def show_precise(value: float | None, digits: int = 6) -> str:
    """For rates and prices, where runs differ in the later digits."""
    if value is None:
        return UNKNOWN
    if value and not 1e-7 <= abs(value) < 1e12:
        return f"{value:.{digits - 1}e}"
    decimals = max(digits - 1 - math.floor(math.log10(abs(value) or 1)), 0)
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def show_rate(per_s: float | None, unit: str | None) -> str:
    return UNKNOWN if per_s is None else f"{show_precise(per_s)} {unit or 'units'}/s"


def shown_in(unit: str, size: float = 1) -> Callable[[float | None], str]:
    """A function that shows a value in a unit of that size."""
    return lambda value: UNKNOWN if value is None else f"{show_number(value / size)} {unit}"


def show_period(seconds: float | None) -> str:
    """A duration that may be far below a second."""
    if not seconds or seconds >= 1:
        return show_duration(seconds)
    power = min(math.ceil(-math.log10(seconds) / 3), 4)
    return f"{show_number(seconds * 1000**power)} {' mµnp'[power]}s"


def show_energy(joules: float | None) -> str:
    if joules is None:
        return UNKNOWN
    unit, name = (3.6e6, "kWh") if joules >= 3.6e6 else (3600, "Wh") if joules >= 3600 else (1, "J")
    return f"{show_precise(joules / unit, 3)} {name}"


def byte_unit(size_bytes: float) -> tuple[int, str]:
    """The unit in which a size reads best, and its name."""
    power = 0
    while power < len(_PREFIXES) and size_bytes >= 1 << (10 * (power + 1)):
        power += 1
    return 1 << (10 * power), f"{_PREFIXES[power - 1]}iB" if power else "B"


def show_bytes(size_bytes: float | None) -> str:
    if size_bytes is None:
        return UNKNOWN
    unit, name = byte_unit(size_bytes)
    return f"{show_number(size_bytes / unit)} {name}"


def show_duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 59.95:
        return f"{show_number(round(seconds, 3))} s"
    for large_s, large, small_s, small, below_s in (
        (60, "min", 1, "s", HOUR_S),
        (HOUR_S, "h", 60, "min", DAY_S),
        (DAY_S, "d", HOUR_S, "h", math.inf),
    ):
        rounded_s = round(seconds / small_s) * small_s
        if rounded_s < below_s:
            whole, rest_s = divmod(rounded_s, large_s)
            return f"{whole} {large}" + (f" {rest_s // small_s} {small}" if rest_s else "")
    raise AssertionError(seconds)


def show_percent(fraction: float | None) -> str:
    if fraction is None:
        return UNKNOWN
    return "<1%" if 0 < fraction <= 0.005 else f"{fraction:.0%}"


def whole_minutes(seconds: float) -> float:
    """Rounded up, as Slurm rounds a time limit."""
    return 60 * math.ceil(seconds / 60)


def slurm_time(seconds: float) -> str:
    """As `--time` takes it."""
    days, rest = divmod(math.ceil(seconds), DAY_S)
    clock = f"{rest // HOUR_S:02}:{rest % HOUR_S // 60:02}:{rest % 60:02}"
    return f"{days}-{clock}" if days else clock


def slurm_memory(size_bytes: float) -> str:
    """As `--mem` takes it, rounded up to a whole MiB."""
    mib = math.ceil(size_bytes / MIB)
    return f"{mib // 1024}G" if mib % 1024 == 0 else f"{mib}M"


def parse_slurm_memory(text: str, unit: int = MIB) -> int | None:
    """Bytes in `500M`, `1.50G` or a bare count of `unit`."""
    text = text.strip().upper()
    if text and text[-1] in _PREFIXES:
        text, unit = text[:-1], KIB << (10 * _PREFIXES.index(text[-1]))
    number = parse_plain_number(text)
    return None if number is None else round(number * unit)


def parse_count(text: str | None) -> int | None:
    """A whole number in plain digits, or None."""
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 19 else None


def parse_plain_number(text: str) -> float | None:
    return None if parse_count(text.replace(".", "", 1)) is None else float(text)


def show_time(unix_time: float | None) -> str:
    if unix_time is None:
        return UNKNOWN
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(unix_time))


def show_span(since: float | None, until: float | None) -> str:
    """A period, by its first and last days if it is one of whole days."""
    if not (since and until):
        return "dates unknown"
    start, end = (time.localtime(each) for each in (since, until))
    if not any((*start[3:6], *end[3:6])) and until > since:
        first, last = (time.strftime("%Y-%m-%d", day) for day in (start, time.localtime(until - 1)))
        return first if first == last else f"{first} to {last}, both included"
    return f"{show_time(since)[:16]} to {show_time(until)[:16]}"
