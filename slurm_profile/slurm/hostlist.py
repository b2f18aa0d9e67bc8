"""Slurm's short forms for lists: `node[01-03,7]` and `4(x2),1`."""

from slurm_profile.units import parse_count

# Several times the largest cluster.
MAX_HOSTS = 500_000


def expand_hosts(text: str) -> list[str]:
    """The names in a host list, in order. Raises ValueError if it is malformed or too long."""
    hosts: list[str] = []
    names = [""]
    for index, piece in enumerate(text.replace("]", "[").split("[")):
        if index % 2:
            numbers = _expand_ranges(piece)
            _check_size(len(hosts) + len(names) * len(numbers))
            names = [name + number for name in names for number in numbers]
            continue
        first, *others = piece.split(",")
        names = [name + first for name in names]
        for other in others:
            hosts += names
            names = [other]
    if text.count("[") != text.count("]"):
        raise ValueError(f"unmatched bracket in the host list {text!r}")
    return [host for host in hosts + names if host]


def expand_counts(text: str) -> list[int]:
    """One count per node. Raises ValueError if the text is malformed or too long."""
    counts: list[int] = []
    for part in filter(None, text.split(",")):
        value, _, repeat = part.rstrip(")").partition("(x")
        _check_size(len(counts) + int(repeat or 1))
        counts += [int(value)] * int(repeat or 1)
    return counts


def _expand_ranges(text: str) -> list[str]:
    numbers: list[str] = []
    for part in text.split(","):
        low, _, high = part.partition("-")
        first, last = parse_count(low), parse_count(high or low)
        if first is None or last is None or last < first:
            raise ValueError(f"{part!r} is not a range of hosts")
        _check_size(len(numbers) + last - first + 1)
        numbers += [str(number).zfill(len(low)) for number in range(first, last + 1)]
    return numbers


def _check_size(size: int) -> None:
    if size > MAX_HOSTS:
        raise ValueError(f"a list of more than {MAX_HOSTS:,} hosts")
