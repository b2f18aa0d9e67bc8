"""The text of a file that a user has saved."""

import re

import chardet

# Editors and spreadsheets in other languages use other code pages, but a file of runs has too
# few words to tell them apart, so those are refused.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
# What Western text in Windows-1252 does not have: the UTF-8 of a common character, or a word of
# accented letters alone, as Cyrillic and Greek words become.
_NOT_WESTERN = re.compile(
    rb"[\xc2-\xc5\xce-\xd1][\x80-\xbf]|[\xe2\xf0][\x80-\xbf]{2}|(?:[\xe0-\xef][\x80-\xbf]{2}){2}"
    rb"|(?<![A-Za-z\xc0-\xff])[\xc0-\xff]{2,}(?![A-Za-z\xc0-\xff])"
)
# With an escape, or DOS's mark for a file's end, chardet would take it for no text at all.
_AS_SPACES = bytes.maketrans(b"\x1a\x1b", b"  ")


class UnknownEncoding(ValueError):
    """A file whose text can't be known for sure. `line` is the first that is not UTF-8."""

    def __init__(self, data: bytes) -> None:
        why = (
            "the file is not all Windows-1252 either" if 0 not in data else "may be no text at all"
        )
        super().__init__(f"it is not UTF-8, and {why}")
        text = data.decode("utf-8", "surrogateescape")
        self.line = (
            len(re.findall("\r\n?|\n", re.split("[\udc80-\udcff]", text, maxsplit=1)[0])) + 1
        )


def decode(data: bytes) -> str:
    """Of UTF-8, UTF-16 or Windows-1252. Raises UnknownEncoding."""
    plain = data.translate(_AS_SPACES)
    found = chardet.detect(plain, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    if found == "Windows-1252" and _NOT_WESTERN.search(data):
        raise UnknownEncoding(data)
    try:
        return data.decode(found or "utf-8")
    except UnicodeDecodeError:
        raise UnknownEncoding(data) from None
