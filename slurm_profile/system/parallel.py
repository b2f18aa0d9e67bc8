"""Share a long loop out among a few processes."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")
# A login node is shared, and a short loop is done before the processes have started.
_MOST_PROCESSES, _ITEMS_AT_A_TIME, _LEAST_ITEMS = 4, 50, 500
_work: list[Callable[[Any], Any]] = []


def in_parallel(function: Callable[[_T], _R], items: Sequence[_T]) -> Iterator[_R]:
    """As `map`. The function's only effect must be its result, or what it prints."""
    count = min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)
    # A copy of a process that has other threads may wait for ever for a lock of theirs.
    if count < 2 or len(items) < _LEAST_ITEMS or threading.active_count() > 1:
        yield from map(function, items)
        return
    import multiprocessing

    with multiprocessing.get_context("fork").Pool(count, _begin, [function]) as pool:
        yield from pool.imap(_do, items, _ITEMS_AT_A_TIME)


def _begin(function: Callable[[Any], Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _work.append(function)


def _do(item: Any) -> Any:
    return _work[-1](item)
