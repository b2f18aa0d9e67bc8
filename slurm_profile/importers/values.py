"""The numbers in a table's cells. Where one can be read two ways, we do not guess."""

from collections.abc import Iterable

from slurm_profile.text.numerals import parse_number, possible_values


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that the cells prove, if they agree: `0,5` has only one meaning."""
    marks = {next(iter(found)) for cell in cells if len(found := possible_values(cell)) == 1}
    return marks.pop() if len(marks) == 1 else None


def count(text: str, mark: str | None) -> int:
    whole = {value for value in possible_values(text).values() if value.is_integer()}
    value = whole.pop() if len(whole) == 1 and mark is None else parse_number(text, mark)
    if not value.is_integer() and len(whole) == 1:  # No job has 1.024 CPUs.
        value = whole.pop()
    if not value.is_integer():
        raise ValueError("is not a whole number")
    return int(value)
