"""The encoding of a file that a user has saved."""

import chardet

# A table has too few words to tell other code pages from these, so those must be named.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def encoding_of(data: bytes) -> str:
    """UTF-8, UTF-16 or Windows-1252, under a name that Python knows."""
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    return (found["encoding"] or "utf-8").lower()
