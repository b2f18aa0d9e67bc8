"""Mail addresses, as users give them to `--mail` and to Slurm's `--mail-user`."""

import re

from slurm_profile.errors import ProfjobError
from slurm_profile.text.words import printable

MOST_RECIPIENTS = 50
# No `|` or `/`, with which a mail system delivers to a program or a file, and no leading `-`.
_ADDRESS = r"[A-Za-z0-9_][A-Za-z0-9._%+=#'&~-]{0,63}(?:@[A-Za-z0-9][A-Za-z0-9.-]{0,252})?"


def split_addresses(text: str) -> tuple[list[str], list[str]]:
    """The addresses and bare user names in a list, and the entries that are neither."""
    good: dict[str, None] = {}
    bad = []
    for entry in re.split("[,;]", text):
        named = re.fullmatch(r"[^<>\r\n]*<([^<>]*)> *", entry)
        words = [named[1]] if named else list(filter(None, entry.split(" ")))
        if all(re.fullmatch(_ADDRESS, word) for word in words):
            good |= dict.fromkeys(words)
        else:
            bad.append(entry.strip())
    return list(good)[:MOST_RECIPIENTS], bad + list(good)[MOST_RECIPIENTS:]


def checked_addresses(text: str) -> list[str]:
    good, bad = split_addresses(text)
    if bad or not good:
        raise ProfjobError(
            f"--mail needs an address, not `{printable(bad[0] if bad else text)}`\n"
            f"Give up to {MOST_RECIPIENTS} addresses or user names, with commas."
        )
    return good
