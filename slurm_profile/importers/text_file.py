"""A file that a user gives to `import`, as text. It may be too large to hold in memory."""

import codecs
import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import BinaryIO

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.text.decoding import encoding_of
from slurm_profile.text.units import GIB
from slurm_profile.text.words import printable, storable

MAX_BYTES = GIB
# This is far above real use: a row with a whole job script in it.
MAX_LINE_CHARACTERS = 1 << 20
# Larger blocks are slower to import, since their rows no longer fit the processor's cache.
BLOCK_BYTES = 1 << 19
_START_BYTES = 1 << 17
# These say nothing of an encoding, and would make a short line look like binary data.
_CONTROL_BYTES = bytes(range(32))
_NOT_TEXT = {b"PK\3\4": "a workbook", b"\xd0\xcf\x11\xe0": "a workbook", b"\x1f\x8b": "compressed"}


class BadTable(Exception):
    """A file that can't be read. `line` counts from 1, and is None for the whole file."""

    def __init__(self, line: int | None, message: str) -> None:
        super().__init__(message)
        self.line = line

    def refusal(self, file: str) -> ProfjobError:
        where = "" if self.line is None else f", line {self.line}"
        return ProfjobError(f"{printable(file)}{where}: {self}\nNothing was imported.")


class TextFile:
    """`file` must be seekable. Without an `encoding`, it is told from the file's bytes."""

    def __init__(self, file: BinaryIO, name: str, encoding: str | None = None) -> None:
        self._file = file
        self.name = name
        self.size_bytes = file.seek(0, os.SEEK_END)
        self.encoding = encoding or encoding_of(self._telling_part())

    @property
    def is_utf_8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    def start(self) -> str:
        """Enough of its text to find a header in. Raises BadTable if it is no text."""
        self._file.seek(0)
        data = self._file.read(_START_BYTES)
        for mark, kind in _NOT_TEXT.items():
            if data.startswith(mark):
                raise BadTable(None, f"it is {kind}, not text\nSave it as CSV.")
        return _cleaned(data.decode(self.encoding, "replace"))

    def blocks(self) -> Iterator[str]:
        """Its text, in parts. Bytes that do not fit the encoding become `\\ufffd`."""
        self._file.seek(0)
        data = iter(lambda: self._file.read(BLOCK_BYTES), b"")
        try:
            yield from map(_cleaned, codecs.iterdecode(data, self.encoding, "replace"))
        except UnicodeError as error:
            advice = "Leave out --encoding, or name the order of the bytes, as in utf-16-le."
            raise BadTable(None, f"{error}\n{advice}") from None

    def whole(self) -> str:
        """All of its text. Raises BadTable if any bytes do not fit the encoding."""
        self._file.seek(0)
        data = self._file.read()
        try:
            return _cleaned(data.decode(self.encoding))
        except UnicodeDecodeError as error:
            before = data[: error.start].decode(self.encoding, "replace")
            raise BadTable(
                line_breaks_in(before) + 1,
                f"it is not {self.encoding.upper()}\n"
                "Save it as CSV in UTF-8, or name its encoding with --encoding.",
            ) from None

    def holds(self, *texts: str) -> bool:
        """Whether any of these short texts is in it."""
        longest = max(map(len, texts))
        before = ""
        for block in self.blocks():
            across = before + block[:longest]
            if any(text in block or text in across for text in texts):
                return True
            before = block[-longest:]
        return False

    def _telling_part(self) -> bytes:
        """The bytes that show its encoding: the first line that is more than plain ASCII."""
        self._file.seek(0)
        start = self._file.read(_START_BYTES)
        if b"\0" in start:  # In UTF-16, a line does not end where a byte says so.
            return start
        self._file.seek(0)
        while block := self._file.read(BLOCK_BYTES) + self._file.readline(BLOCK_BYTES):
            if not block.isascii():
                line = next(line for line in block.splitlines() if not line.isascii())
                return line.translate(None, _CONTROL_BYTES)
        return b""


@contextlib.contextmanager
def opened_text(path: str, encoding: str | None) -> Iterator[TextFile]:
    """`-` is standard input. Raises ProfjobError for a file that is too large."""
    name = "standard input" if path == "-" else storable(os.path.basename(path))
    with contextlib.ExitStack() as stack:
        file: BinaryIO = stack.enter_context(open(0 if path == "-" else path, "rb"))
        if not file.seekable() or file.tell():
            file = stack.enter_context(_temporary_copy(file))
        if file.seek(0, os.SEEK_END) > MAX_BYTES:
            raise ProfjobError(f"{printable(name)} is larger than 1 GiB\nImport it in parts.")
        yield TextFile(file, name, encoding)


@contextlib.contextmanager
def _temporary_copy(pipe: BinaryIO) -> Iterator[BinaryIO]:
    """What comes through a pipe, up to just past the limit."""
    with tempfile.TemporaryFile(buffering=0) as copy:
        try:
            with open(copy.fileno(), "wb", closefd=False) as writer:
                while writer.tell() <= MAX_BYTES and (data := pipe.read(BLOCK_BYTES)):
                    writer.write(data)
        except OSError as error:
            raise ProfjobError(
                f"cannot keep the input in {tempfile.gettempdir()}: {cause(error)}\n"
                "Set TMPDIR to a folder with more room. Nothing was imported."
            ) from error
        with open(copy.fileno(), "rb", closefd=False) as reader:
            yield reader


def check_lines(text: str, lines_before: int = 0) -> None:
    """Raise BadTable if a line is too long. It steps by the longest length, and looks back."""
    start = 0
    while len(text) - start > MAX_LINE_CHARACTERS:
        end = max(text.rfind(mark, start, start + MAX_LINE_CHARACTERS + 1) for mark in "\n\r")
        if end < 0:
            line = lines_before + line_breaks_in(text[:start]) + 1
            raise BadTable(line, f"it is longer than {MAX_LINE_CHARACTERS:,} characters")
        start = end + 1


def line_breaks_in(text: str) -> int:
    return text.count("\n") or text.count("\r")


def _cleaned(text: str) -> str:
    """Without byte order marks, and without the padding and the end mark of older programs."""
    text = text.replace("\ufeff", "").rstrip("\0\x1a")
    if "\0" in text:
        raise BadTable(None, "it is not text\nSave it as CSV.")
    return text
