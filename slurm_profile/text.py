"""Users' text, made safe to store and to show."""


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


def counted(number: float, noun: str) -> str:
    """`1 core`, `2 cores`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(words: list[str], most: int = 5) -> str:
    """`a`, `a and b`, `a, b and 7 more`."""
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
