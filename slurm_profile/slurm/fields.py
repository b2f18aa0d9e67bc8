"""The values that Slurm's commands print. What is cut off or means nothing is None."""

import functools
from collections.abc import Mapping

from slurm_profile.slurm import states
from slurm_profile.text.units import parse_count, parse_slurm_memory

MAX_BYTES = 1 << 62
_STATES = sorted(states.FINAL | states.ACTIVE | {states.PENDING, states.RESIZING, "REVOKED"})
# A history repeats most of its values, from a job to its steps and from job to job.
remembered = functools.lru_cache(4096)


@remembered
def parse_tres(text: str) -> Mapping[str, str]:
    """Parse a list such as `cpu=4,mem=8G`."""
    items = text.split(",")
    if text.endswith("+"):  # A narrow column has cut the last item off.
        items.pop()
    return dict(item.partition("=")[::2] for item in items if item)


def count_gpus(tres: Mapping[str, str]) -> int | None:
    """The GPUs in a list of TRES, or None if it names none.

    `gres/gpu` is the total, and `gres/gpu:a100` counts the same cards again by model. Slurm lists
    GPUs only where the site accounts for them, so their absence proves nothing.
    """
    by_model = sum(parse_count(n) or 0 for name, n in tres.items() if name.startswith("gres/gpu:"))
    return parse_count(tres.get("gres/gpu")) or by_model or None


def parse_exit_code(text: str, state: str | None = None) -> int | None:
    """An exit code as a shell gives it, from `code:signal` or older squeue's raw wait status."""
    code, colon, signal = text.partition(":")
    status = parse_count(code)
    if status is None:
        return None
    if colon:
        number = parse_count(signal) or 0
    else:
        number = status & 0x7F
        status >>= 8
    if number > 64 or status > 255:  # Slurm's own marks, as for out of memory.
        return None
    return states.known_exit_code(state, states.shell_exit_code(status, number))


@remembered
def parse_state(text: str) -> str | None:
    """`CANCELLED` for `CANCELLED by 1001`, and `OUT_OF_MEMORY` for `OUT_OF_ME+`."""
    word = text.partition(" ")[0].upper()
    if word.endswith("+"):
        whole = [state for state in _STATES if state.startswith(word[:-1])]
        return whole[0] if len(whole) == 1 else None
    return word if word.isascii() and word.replace("_", "").isalpha() else None


@remembered
def parse_amount(text: str | None) -> int | None:
    """A count of nodes, CPUs or tasks. sacct writes 2048 as `2K`, and a spreadsheet as `2,048`."""
    if text and text[-1] in "KM":
        return parse_bytes(text)
    if not text or (text.isascii() and text.isdigit()):
        return parse_count(text)
    from slurm_profile.text.numerals import possible_values  # Not on the recording path.

    whole = {value for value in possible_values(text).values() if value.is_integer() and value >= 0}
    return int(whole.pop()) if len(whole) == 1 else None


@remembered
def parse_bytes(text: str | None, bare: int = 1) -> int | None:
    """A size, in which a number without a letter counts units of `bare` bytes."""
    size = parse_slurm_memory(text, bare) if text else None
    return size if size is not None and size < MAX_BYTES else None
