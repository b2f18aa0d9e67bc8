"""The indices of an array's tasks, as `--array` takes them and Slurm prints them."""

import re

_RANGE = r"(?a)(\d{1,7})(?:-(\d{1,7})(?::([1-9]\d{0,6}))?)?"


def task_ranges(text: str) -> list[range]:
    """The ranges in a text such as `[1-9:2,15%4]`."""
    found = re.findall(_RANGE, text.partition("%")[0])
    return [
        range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in found
    ]


def task_indices(text: str) -> list[int]:
    return [index for indices in task_ranges(text) for index in indices]
