"""Show and parse sizes, times and counts. Values stay in bytes and seconds until then."""

import math
import time
from collections.abc import Callable

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
HOUR_S = 3600
DAY_S = 86400
UNKNOWN = "unknown"

_PREFIXES = "KMGTP"
_LARGE = ((1e15, "quadrillion"), (1e12, "trillion"), (1e9, "billion"), (1e6, "million"))
_MASSES = ((1e6, "t"), (1e3, "kg"), (1, "g"), (1e-3, "mg"))
_ENERGIES = (
    (3.6e9, "MWh"),
    (3.6e6, "kWh"),
    (3600, "Wh"),
    (1, "J"),
    (1e-3, "mJ"),
    (1e-6, "µJ"),
    (1e-9, "nJ"),
    (1e-12, "pJ"),
)


class Shown(str):
    """A figure as text. It keeps its value, by which a page can sort a table."""

    value: float | None = None


def sortable(show: Callable[[float], str]) -> Callable[[float | None], str]:
    """Decorate a function that shows a number, so that it takes None and returns a `Shown`."""

    def shown(value: float | None) -> str:
        text = Shown(UNKNOWN if value is None else show(value))
        text.value = value
        return text

    return shown


@sortable
def show_number(value: float) -> str:
    """Show a number with three significant digits, and never an exponent."""
    value = float(f"{value:.3g}")
    for size, name in _LARGE:
        if abs(value) >= size:
            return f"{show_number(value / size)} {name}"
    if value == 0 or not abs(value) < 100:
        return f"{value:,.0f}"
    decimals = 2 - math.floor(math.log10(abs(value)))
    return f"{value:.{decimals}f}".rstrip("0").rstrip(".")


@sortable
def show_count(count: float) -> str:
    """Show a count of nodes, cores or jobs. It is exact, so every digit stays."""
    return f"{count:,.0f}" if count == round(count) else show_number(count)


@sortable
def show_coarse(value: float) -> str:
    """Show a number in a column of one unit, where anything under 0.01 does not matter."""
    return "<0.01" if 0 < value < 0.01 else show_number(value)


def show_precise(value: float | None, digits: int = 6) -> str:
    """Show a number with more digits, such as a size that a user typed or a query's answer."""
    if value is None:
        return UNKNOWN
    if value and not 1e-7 <= abs(value) < 1e12:
        return f"{value:.{digits - 1}e}"
    decimals = max(digits - 1 - math.floor(math.log10(abs(value) or 1)), 0)
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def shown_in(unit: str, size: float = 1) -> Callable[[float | None], str]:
    """A function that shows a value in a unit of that size."""
    return sortable(lambda value: f"{show_number(value / size)} {unit}")


@sortable
def show_period(seconds: float) -> str:
    """A duration that may be far below a second."""
    if not seconds or seconds >= 1:
        return show_duration(seconds)
    power = min(math.ceil(-math.log10(seconds) / 3), 4)
    return f"{show_number(seconds * 1000**power)} {' mµnp'[power]}s"


@sortable
def show_energy(joules: float) -> str:
    unit, name = next((pair for pair in _ENERGIES if joules >= pair[0]), _ENERGIES[-1])
    return f"{show_number(joules / unit)} {name if joules else 'J'}"


@sortable
def show_carbon(grams: float) -> str:
    size, name = next((pair for pair in _MASSES if grams >= pair[0]), _MASSES[-1])
    return f"{show_coarse(grams / size)} {name} CO2e"


def rate_unit(per_s: float | None) -> tuple[int, str]:
    """The time in which a rate reads best, and its name."""
    times = ((1, "s"), (60, "min"), (HOUR_S, "h"), (DAY_S, "day"))
    return next((pair for pair in times if (per_s or 1) * pair[0] >= 0.1), times[-1])


def show_rate(per_s: float | None, unit: str | None) -> str:
    span_s, name = rate_unit(per_s)
    return UNKNOWN if per_s is None else f"{show_number(per_s * span_s)} {unit or 'units'}/{name}"


def byte_unit(size_bytes: float) -> tuple[int, str]:
    """The unit in which a size reads best, and its name."""
    power = 0
    while power < len(_PREFIXES) and size_bytes >= 1 << (10 * (power + 1)):
        power += 1
    return 1 << (10 * power), f"{_PREFIXES[power - 1]}iB" if power else "B"


@sortable
def show_bytes(size_bytes: float) -> str:
    unit, name = byte_unit(size_bytes)
    return f"{show_number(size_bytes / unit)} {name}"


@sortable
def show_duration(seconds: float) -> str:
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


@sortable
def show_percent(fraction: float) -> str:
    return "<1%" if 0 < fraction <= 0.005 else f"{show_number(round(100 * fraction, 0))}%"


def whole_minutes(seconds: float) -> float:
    """Rounded up, as Slurm rounds a time limit."""
    return 60 * math.ceil(seconds / 60)


def slurm_time(seconds: float) -> str:
    """A duration as `--time` takes it."""
    days, rest = divmod(math.ceil(seconds), DAY_S)
    clock = f"{rest // HOUR_S:02}:{rest % HOUR_S // 60:02}:{rest % 60:02}"
    return f"{days}-{clock}" if days else clock


def slurm_memory(size_bytes: float) -> str:
    """A size as `--mem` takes it, rounded up to a whole MiB."""
    mib = math.ceil(size_bytes / MIB)
    return f"{mib // 1024}G" if mib % 1024 == 0 else f"{mib}M"


def parse_slurm_memory(text: str, unit: int = MIB) -> int | None:
    """Bytes in `500M`, `1.50G` or a bare count of `unit`."""
    text = text.strip().upper()
    if text and text[-1] in _PREFIXES:
        unit = KIB << (10 * _PREFIXES.index(text[-1]))
        text = text[:-1]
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
    start = time.localtime(since)
    end = time.localtime(until)
    if not any((*start[3:6], *end[3:6])) and until > since:
        first = time.strftime("%Y-%m-%d", start)
        last = time.strftime("%Y-%m-%d", time.localtime(until - 1))
        return first if first == last else f"{first} to {last}, both included"
    return f"{show_time(since)[:16]} to {show_time(until)[:16]}"
