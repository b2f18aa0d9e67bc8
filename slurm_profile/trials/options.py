"""The values of options that several experiments share."""

import contextlib
import re

from slurm_profile.errors import ProfjobError
from slurm_profile.text.durations import parse_duration
from slurm_profile.text.units import DAY_S
from slurm_profile.text.words import printable


def sbatch_options(words: list[str]) -> list[str]:
    for word in words:
        if not word.startswith("-") or re.match("--(array|wrap|wait$|test-only)|-[aW]", word):
            raise ProfjobError(
                f"--sbatch can't pass on `{printable(word)}`\n"
                "It takes one option for a plain job, as in --sbatch=--account=chem"
            )
    return words


def duration_s(text: str, flag: str) -> float:
    """The value of an option that takes a time, as sbatch reads it or with units."""
    with contextlib.suppress(ValueError):
        if 0 < (seconds := parse_duration(text, as_sbatch=True)) < 1000 * DAY_S:
            return seconds
    raise ProfjobError(
        f"{flag} needs a time, not `{printable(text)}`\n"
        "For example: 30 (minutes), 90s, 2h, 1:30:00 or 2-00:00:00."
    )
