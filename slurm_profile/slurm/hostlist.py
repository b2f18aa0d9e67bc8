"""Slurm's short forms for lists: `node[01-03,7]` and `4(x2),1`."""

import itertools
import math

from slurm_profile.text.units import parse_count

# Several times the largest cluster.
MAX_HOSTS = 500_000
# The most that DNS allows.
MAX_NAME_CHARACTERS = 255


def expand_hosts(text: str) -> list[str]:
    """The names in a host list, in order. Raises ValueError if it is malformed or too long."""
    hosts: list[str] = []
    choices: list[list[str]] = []  # For each part of the present name.
    for index, piece in enumerate(f"{text},".split("[")):
        if index:
            ranges, closed, piece = piece.partition("]")
            choices.append(_expand_ranges(ranges if closed else "["))
            _check_size(len(hosts) + math.prod(map(len, choices)))
        if "]" in piece:
            raise ValueError("a host list has an unmatched bracket")
        *ends, rest = piece.split(",")
        for end in ends:
            _check_name([*choices, [end]])
            hosts += filter(None, map("".join, itertools.product(*choices, [end])))
            choices = []
        if rest:
            choices.append([rest])
        _check_name(choices)
    _check_size(len(hosts))
    return hosts


def expand_counts(text: str) -> list[int]:
    """One count per node. Raises ValueError if the text is malformed or too long."""
    counts: list[int] = []
    for part in filter(None, text.split(",")):
        first, _, second = part.rstrip(")").partition("(x")
        value = parse_count(first)
        repeat = parse_count(second or "1")
        if value is None or repeat is None:
            raise ValueError(f"{part[:40]!r} is not a count")
        _check_size(len(counts) + repeat)
        counts += [value] * repeat
    return counts


def _expand_ranges(text: str) -> list[str]:
    numbers: list[str] = []
    for part in text.split(","):
        low, _, high = part.partition("-")
        first = parse_count(low)
        last = parse_count(high or low)
        if first is None or last is None or last < first:
            raise ValueError(f"{part[:40]!r} is not a range of hosts")
        _check_size(len(numbers) + last - first + 1)
        numbers += [str(number).zfill(len(low)) for number in range(first, last + 1)]
    return numbers


def _check_size(size: int) -> None:
    if size > MAX_HOSTS:
        raise ValueError(f"a list of more than {MAX_HOSTS:,} hosts")


def _check_name(choices: list[list[str]]) -> None:
    if sum(len(part[-1]) for part in choices) > MAX_NAME_CHARACTERS:
        raise ValueError(f"a host name of more than {MAX_NAME_CHARACTERS} characters")
