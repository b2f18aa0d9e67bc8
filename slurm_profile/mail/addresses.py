"""Mail addresses, as users give them to `--mail` and to Slurm's `--mail-user`."""

import re
from email.utils import parseaddr, quote

from slurm_profile.errors import ProfjobError
from slurm_profile.text.words import printable

MOST_RECIPIENTS = 50
# No `|` or `/`, with which a mail system delivers to a program or a file, and no leading `-`.
_ADDRESS = r"[A-Za-z0-9_][A-Za-z0-9._%+=#'&~-]{0,63}(?:@[A-Za-z0-9][A-Za-z0-9.-]{0,252})?"
# An entry ends at a comma or a semicolon, unless that is in quotes or in a name such as `Lovelace,
# Ada <ada@example.org>`. A person's name has a capitalized word, and a user name has none.
_NAME = r'(?=[^,;@<"]*?(?<!\w)[A-Z\x80-\U0010ffff])[^,;@<"]*+'
_ENTRY = rf'(?:(?:{_NAME},){{1,3}}(?=[^\w,;@<"]*+\w[^,;@<"]*+<))?(?:"[^"]*"|[^,;])+'
_ADDRESS_THEN_NAME = r'[^"<@]*+@\S*+ +[^ <]'


def split_addresses(text: str) -> tuple[list[str], list[str]]:
    """The addresses and bare user names in a list, and the entries that are neither."""
    good: dict[str, None] = {}
    bad = []
    for entry in re.findall(_ENTRY, text):
        words = list(filter(None, entry.split(" ")))
        if "<" in entry and entry.isprintable():
            named = parseaddr(_quoted(entry))[1]
            is_one = entry.rstrip().endswith(f"<{named}>")
            if named and is_one and not re.match(_ADDRESS_THEN_NAME, entry):
                words = [named]
        has_bare_name = len(words) > 1 and any(w[0].isupper() and "@" not in w for w in words)
        if not has_bare_name and all(re.fullmatch(_ADDRESS, word) for word in words):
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


def _quoted(entry: str) -> str:
    """Put quotes around the name in `Name <address>`.

    A name with a comma or a full stop needs them, and people leave them out.
    """
    name, _, rest = entry.partition("<")
    return f'"{quote(name.strip())}" <{rest}'
