"""Find the last rate in a stream of output."""

import re

from slurm_profile.text.numerals import COMMA, POINT, possible_values

_NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d+)*|\.\d+)(?:[eEdD][+-]?\d+)?", re.ASCII)
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Of a line that never ends, as in binary output, only the end is kept.
_MOST_LINE_BYTES = 4096


class Scanner:
    """Finds the rate in a program's output. `text` is the number as it was last printed."""

    def __init__(self, pattern: str) -> None:
        self.text: str | None = None
        self._pattern = re.compile(pattern, re.MULTILINE)
        self._unfinished: dict[object, bytes] = {}

    def feed(self, stream: object, chunk: bytes) -> None:
        """An empty chunk ends the stream's last line."""
        # A progress bar redraws its line after a carriage return.
        data = self._unfinished.get(stream, b"") + (chunk.replace(b"\r", b"\n") or b"\n")
        lines, _, rest = data.rpartition(b"\n")
        self._unfinished[stream] = rest[-_MOST_LINE_BYTES:]
        text = _COLOUR.sub("", lines.decode("utf-8", "replace"))
        for match in reversed(list(self._pattern.finditer(text))):
            if number := _number_of(match):
                self.text = number
                return

    def rate(self) -> float | None:
        """Raises ValueError if the text can't be one."""
        if self.text is None:
            return None
        values = possible_values(self.text)
        if COMMA in self.text and len(set(values.values())) > 1:
            raise ValueError(f"the comma in `{self.text}` may mark thousands or decimals")
        value = values.get(POINT, values.get(COMMA))
        if value is None or not 0 <= value < 1e18:
            raise ValueError(f"`{self.text[:40]}` is not a rate")
        return value


def _number_of(match: re.Match[str]) -> str | None:
    """The number in its group, else the last in the match, else the next on its line."""
    if match.re.groups:
        group = match["rate"] if "rate" in match.re.groupindex else match[1]
        if group and possible_values(group.strip()):
            return group.strip()
        if group and (found := _NUMBER.search(group)):
            return found[0]
    if inside := _NUMBER.findall(match[0]):
        return str(inside[-1])
    after = _NUMBER.search(match.string[match.end() : match.end() + 80].partition("\n")[0])
    return after[0] if after else None
