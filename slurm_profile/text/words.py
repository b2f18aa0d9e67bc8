"""Users' text, made safe to store and to show."""

import itertools


def storable(text: str) -> str:
    r"""Valid Unicode: a byte that was not UTF-8 becomes `\xff`."""
    try:
        return text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    except UnicodeEncodeError:
        return text.encode("utf-8", "backslashreplace").decode()


def printable(text: str) -> str:
    r"""One line that can't drive a terminal: a control character becomes `\n` or `\x1b`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in storable(text))


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def as_code(text: str, most: int = 80) -> str:
    """Shorten a text, and put it in the backquotes that mark code in a sentence."""
    return f"`{printable(shortened(text, most)).replace('`', chr(39))}`"


def counted(number: float, noun: str, ending: str = "s") -> str:
    """A number with its noun: `1 core`, `2 cores`."""
    return f"{number:,} {noun}{'' if number == 1 else ending}"


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def singular(unit: str | None) -> str:
    """A unit's singular, to follow "per": `iteration`. Symbols such as `ns` and `GB` stay."""
    plural = unit and len(unit) > 3 and unit.islower() and unit[-1] == "s"
    if not unit or not plural or unit.endswith(("ss", "us", "is", "ies", "hes", "ses", "xes")):
        return unit or "unit"
    return unit[:-1]


def listed(words: list[str], most: int = 5) -> str:
    """Join words into a list: `a`, `a and b`, or past `most` of them `a, b and 7 more`."""
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def either(words: list[str]) -> str:
    """Join words into a choice: `a, b or c`."""
    return " or ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def natural_order(text: str) -> list[tuple[int, str]]:
    """A sort key that puts `node9` before `node10`."""
    pieces = ("".join(piece) for _, piece in itertools.groupby(text, str.isdecimal))
    return [(int(piece[:18]), "") if piece.isdecimal() else (-1, piece) for piece in pieces]


def parse_float(text: str) -> float:
    """Parse a float, with NaN for what is no number, so that it lies in no range."""
    try:
        return float(text)
    except ValueError:
        return float("nan")
