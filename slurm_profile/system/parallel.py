"""Share a long loop out among a few processes."""

import collections
import itertools
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")
# A login node is shared.
_MOST_PROCESSES = 4
# A shorter loop is done before the processes have started.
_LEAST_ITEMS = 500
_ITEMS_AT_A_TIME = 50
# In a worker, the function that it runs.
_work: list[Callable[[Any], Any]] = []


def in_parallel(function: Callable[[_T], _R], items: Sequence[_T]) -> Iterator[_R]:
    """Like `map`, for many items that each take little time.

    The function's only effect must be its result, or what it prints.
    """
    if len(items) < _LEAST_ITEMS:
        return map(function, items)
    starts = range(0, len(items), _ITEMS_AT_A_TIME)
    batches = (items[start : start + _ITEMS_AT_A_TIME] for start in starts)
    results = each_in_parallel(lambda batch: [function(item) for item in batch], batches)
    return itertools.chain.from_iterable(results)


def each_in_parallel(function: Callable[[_T], _R], items: Iterable[_T]) -> Iterator[_R]:
    """Like `map`, for items that each take long. Only a few of them are in memory at a time."""
    count = min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)
    remaining = iter(items)
    first = list(itertools.islice(remaining, 2))
    all_items = itertools.chain(first, remaining)
    # A copy of a process that has other threads may wait for ever for a lock of theirs.
    if count < 2 or len(first) < 2 or threading.active_count() > 1:
        yield from map(function, all_items)
        return
    import multiprocessing

    with multiprocessing.get_context("fork").Pool(count, _begin, [function]) as pool:
        started: collections.deque[Any] = collections.deque()
        for item in all_items:
            started.append(pool.apply_async(_do, [item]))
            if len(started) > count + 1:
                yield started.popleft().get()
        while started:
            yield started.popleft().get()


def _begin(function: Callable[[Any], Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _work.append(function)


def _do(item: Any) -> Any:
    return _work[-1](item)
