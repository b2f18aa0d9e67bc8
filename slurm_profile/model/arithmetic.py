"""Sums, groups and spans of time, for figures that may be unknown."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_T = TypeVar("_T")
_K = TypeVar("_K", bound=Hashable)


def grouped(items: Iterable[_T], key: Callable[[_T], _K]) -> dict[_K, list[_T]]:
    groups: dict[_K, list[_T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def overlapping(items: Iterable[_T], span: Callable[[_T], tuple[float, float]]) -> list[list[_T]]:
    """The sets of items that overlap in time, in order. `span` gives an item's start and end."""
    batches: list[list[_T]] = []
    reached = -math.inf
    for item in sorted(items, key=lambda item: span(item)[0]):
        start, end = span(item)
        if start >= reached:
            batches.append([])
        batches[-1].append(item)
        reached = max(reached, end)
    return batches


def union_s(spans: Iterable[tuple[float, float]]) -> float:
    """The time that spans cover, each given by its start and length."""
    total_s = 0.0
    reached = -math.inf
    for start, length_s in sorted(spans):
        total_s += max(length_s - max(reached - start, 0), 0)
        reached = max(reached, start + length_s)
    return total_s


def sum_of_all(values: Iterable[float | None]) -> float | None:
    """The sum of the values. Unknown if there are none, or if any is unknown."""
    found = list(values)
    return sum(filter(None, found), 0.0) if found and None not in found else None
