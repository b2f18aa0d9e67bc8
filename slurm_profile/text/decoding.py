"""The text of a file that a user has saved."""

import re

import chardet

# Editors and spreadsheets in other languages use other code pages, but a file of runs has too
# few words to tell them apart, so those are refused.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
# What no Western text has, once it is read as Windows-1252: a character of UTF-8, or a run of
# accented letters as Cyrillic and Greek words become.
_NOT_WESTERN = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2}|[\xc0-\xff]{3}")


class UnknownEncoding(ValueError):
    """A file whose text can't be known for sure. `line` is the first that is not UTF-8."""

    def __init__(self, data: bytes) -> None:
        super().__init__("it is not UTF-8, and the file is not all Windows-1252 either")
        text = data.decode("utf-8", "surrogateescape")
        self.line = (
            len(re.findall("\r\n?|\n", re.split("[\udc80-\udcff]", text, maxsplit=1)[0])) + 1
        )


def decode(data: bytes) -> str:
    """Of UTF-8, UTF-16 or Windows-1252. Raises UnknownEncoding."""
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    if found == "Windows-1252" and _NOT_WESTERN.search(data):
        raise UnknownEncoding(data)
    try:
        return data.decode(found or "utf-8")
    except UnicodeDecodeError:
        raise UnknownEncoding(data) from None
