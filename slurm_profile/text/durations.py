"""Durations, as Slurm prints them and as people type them."""

from slurm_profile.text.units import DAY_S, HOUR_S, parse_plain_number, show_duration

# Any start of one of these names its unit, and the first that fits counts: `m` is minutes.
_UNITS_S = {
    **dict.fromkeys(("seconds", "secs"), 1),
    **dict.fromkeys(("minutes", "mins"), 60),
    **dict.fromkeys(("hours", "hrs"), HOUR_S),
    "msec": 0.001,
    "days": DAY_S,
    "weeks": 7 * DAY_S,
    "years": 365 * DAY_S,
}
_AMOUNT = r"(?a)([\d.,]+)\s*([a-z]+)\s*"
_MOST_CHARACTERS = 80


def parse_slurm_time(text: str) -> float | None:
    """Seconds in `M:S`, `H:M:S` or `D-H[:M[:S]]`. None for all else, such as `UNLIMITED`."""
    days, dash, clock = text.strip().rpartition("-")
    parts = [parse_plain_number(part) for part in (days if dash else "0", *clock.split(":"))]
    numbers = [part for part in parts if part is not None]
    if len(numbers) != len(parts) or not (2 if dash else 3) <= len(parts) <= 4:
        return None
    units_s = (DAY_S, HOUR_S, 60, 1) if dash or len(parts) == 4 else (0, 60, 1)
    return sum(number * unit_s for number, unit_s in zip(numbers, units_s, strict=False))


def parse_duration(text: str, mark: str | None = ".", as_sbatch: bool = False) -> float:
    """Seconds in `3723`, `1:02:03`, `1-02:03:04` or `1 h 2 min`. Raises ValueError, with why.

    `mark` is the decimal mark, if it is known. With `as_sbatch` the text is read as `--time` is: a
    bare number is minutes, `2:03` is minutes and seconds, and `2-12` is days and hours.
    """
    import re

    from slurm_profile.text.numerals import parse_number, possible_values  # Not while recording.

    text = text.lstrip("'").lower()  # The apostrophe is a spreadsheet's sign for text.
    clock = re.sub(" days?,? ", "-", text).replace(",", ".")
    seconds = parse_slurm_time(clock) if as_sbatch or ":" in clock else None
    if seconds is not None and all(float(part) < 60 for part in clock.split(":")[1:]):
        if not as_sbatch and re.fullmatch(r"\d+:\d+", clock):
            raise ValueError(
                f"may mean {show_duration(seconds)} or {show_duration(seconds * 60)}\n"
                "Write hours, minutes and seconds, as in 0:02:03."
            )
        return seconds
    has_units = len(text) < _MOST_CHARACTERS and not re.sub(_AMOUNT, "", text)
    amounts = [(n, _unit_s(unit)) for n, unit in re.findall(_AMOUNT, text)] if has_units else []
    if amounts and all(unit_s for _, unit_s in amounts):
        return sum(parse_number(amount, mark) * unit_s for amount, unit_s in amounts)
    if not possible_values(text):
        raise ValueError("is not a time\nWrite seconds, or hours, minutes and seconds as 1:02:03.")
    return parse_number(text, mark) * (60 if as_sbatch else 1)


def _unit_s(unit: str) -> float:
    return next((seconds for name, seconds in _UNITS_S.items() if name.startswith(unit)), 0)


def parse_time_limit(text: str) -> float | None:
    """Parse a time limit as sbatch and slurm.conf do, to which a bare number is minutes."""
    return parse_slurm_time(f"{text}:00" if text.isdecimal() else text)
