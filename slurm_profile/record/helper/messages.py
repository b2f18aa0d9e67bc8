"""What a recorder and its helper say to each other."""

from typing import Any, NamedTuple

# The recorder sends one of these bytes for each reading.
NEXT = b"."
LAST = b"!"
# A driver may print complaints of its own, so each answer is a line that begins with this.
PREFIX = b"profjob "


class Answer(NamedTuple):
    """A reading, as pairs, and when it was made. `tables` are rows by their table's name."""

    clock_s: float | None = None
    reading: list[tuple[Any, Any]] | None = None
    tables: dict[str, list[Any]] | None = None
    problem: str | None = None
    last: bool = False
