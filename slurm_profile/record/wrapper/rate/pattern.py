"""Find the last rate in a stream of output."""

import importlib
import re
import threading
from collections import deque
from typing import Any

from slurm_profile.text.numerals import COMMA, POINT, possible_values

_NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d+)*|\.\d+)(?:[eEdD][+-]?\d+)?", re.ASCII)
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Of a line that never ends, as in binary output, only the end is kept.
_MOST_LINE_BYTES = 4096
# At most this much output waits to be searched, in pieces of `_PIECE_BYTES`.
_MOST_WAITING_BYTES = 2 << 20
_MOST_WAITING_BLOCKS = 10_000
_PIECE_BYTES = 4096


class Scanner:
    """Finds the rate in a program's output. `text` is the number as it was last printed.

    `feed` only sets lines aside, and forgets the oldest if too many wait. So no pattern can hold
    the output up. Another thread calls `search`, which begins with the newest.
    """

    def __init__(self, pattern: str) -> None:
        self.text: str | None = None
        self.has_skipped = False
        self._pattern = re.compile(pattern, re.MULTILINE)
        self._words = _fixed_words(pattern)
        self._unfinished: dict[object, bytes] = {}
        # Blocks of whole lines, each with its number.
        self._waiting: deque[tuple[int, bytes]] = deque()
        self._blocks = self._waiting_bytes = 0
        self._lock = threading.Lock()

    @property
    def is_behind(self) -> bool:
        return bool(self._waiting)

    def feed(self, stream: object, chunk: bytes) -> None:
        """Set a chunk of one stream aside for searching. An empty chunk ends its last line."""
        # A progress bar redraws its line after a carriage return.
        data = self._unfinished.get(stream, b"") + (chunk.replace(b"\r", b"\n") or b"\n")
        lines, _, rest = data.rpartition(b"\n")
        self._unfinished[stream] = rest[-_MOST_LINE_BYTES:]
        if not self._may_match(lines):
            return
        with self._lock:
            self._blocks += 1
            self._waiting.append((self._blocks, lines))
            self._waiting_bytes += len(lines)
            while (
                self._waiting_bytes > _MOST_WAITING_BYTES
                or len(self._waiting) > _MOST_WAITING_BLOCKS
            ):
                self._waiting_bytes -= len(self._waiting.popleft()[1])
                self.has_skipped = True

    def next_piece(self) -> tuple[int, bytes]:
        """Take the newest lines that wait, for `search`."""
        with self._lock:
            number, lines = self._waiting.pop() if self._waiting else (0, b"")
            cut = -1
            if (start := len(lines) - _PIECE_BYTES) > 0:
                cut = lines.find(b"\n", start)
                cut = lines.rfind(b"\n") if cut < 0 else cut
            if cut > 0:
                self._waiting.append((number, lines[:cut]))
            self._waiting_bytes -= len(lines) - max(cut, 0)
        return number, lines[cut + 1 :]

    def search(self, lines: bytes) -> str | None:
        if not self._may_match(lines):
            return None
        matches = list(self._pattern.finditer(_COLOUR.sub("", lines.decode("utf-8", "replace"))))
        return next(filter(None, map(_number_of, reversed(matches))), None)

    def take(self, number: int, text: str) -> None:
        """Keep the `text` found in block `number`, and drop the older blocks that still wait."""
        self.text = text
        with self._lock:
            while self._waiting and self._waiting[0][0] <= number:
                self._waiting_bytes -= len(self._waiting.popleft()[1])

    def _may_match(self, lines: bytes) -> bool:
        return bool(lines) and (self._words in lines or b"\x1b" in lines)

    def rate(self) -> float | None:
        """The rate that was last found, if any. Raises ValueError if it is no clear number."""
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


def _fixed_words(pattern: str) -> bytes:
    """The longest literal text that every match contains, for a quick first test of the output."""
    try:
        parsed: Any = importlib.import_module("re._parser").parse(pattern)
        letters = [chr(value) if str(kind) == "LITERAL" else "\n" for kind, value in parsed]
        text = "" if parsed.state.flags & re.IGNORECASE else "".join(letters)
    except (ImportError, AttributeError, TypeError, ValueError):  # It is no public module.
        return b""
    return max(re.split("[^ -~]", text), key=len).encode()
