"""Numbers as people and programs write them: `1975.79`, `1.975,79`, `1 975,79`, `1.9D+03`."""

import math
import re

POINT = "."
COMMA = ","

_GROUPED = r"[1-9]\d{{0,2}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}}"
_FORM = r"[+-]?(?:" + _GROUPED + r"(?:[{mark}]\d*)?|\d*(?:[{mark}]\d*)?(?:[ed][+-]?\d+)?)"
_SPACERS = " '\u2019\u00a0\u202f\u2009"
# The minus sign, and the wide digits and signs of East Asian keyboards.
_PLAIN = {0x2212: ord("-")} | {code: code - 0xFEE0 for code in range(0xFF0B, 0xFF1A)}
_FORMS = {
    mark: re.compile(_FORM.format(mark=mark, group=other + _SPACERS), re.ASCII | re.IGNORECASE)
    for mark, other in ((POINT, COMMA), (COMMA, POINT))
}


def possible_values(text: str) -> dict[str, float]:
    """A number's value under each decimal mark that fits it. `1,234` has two, and a word none."""
    text = text.translate(_PLAIN)
    found = {}
    for mark, form in _FORMS.items():
        if len(text) < 100 and form.fullmatch(text):
            plain = re.sub(rf"[^\d{mark}de+-]", "", text.lower())
            try:
                value = float(plain.replace(mark, ".").replace("d", "e"))
            except ValueError:
                continue
            if math.isfinite(value):
                found[mark] = value
    return found


def parse_number(text: str, mark: str | None) -> float:
    """Parse a number with the decimal `mark`, if that is known. Raises ValueError, with why."""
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
