"""Where processes are at one moment, with those that are at the same place taken together."""

import functools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job_profile import Frame

# Code that the user did not write: packages, the standard library, and what those generate.
# cloudpickle names the file of a function that it sends to a worker `<dynamic-code>`.
_INSTALLED = re.compile(
    r"/(site|dist)-packages/|/lib(64)?/python[\d.]+t?/|/torchinductor_|^<(?!stdin>|ipython|dynamic-code>)|^$"
)
# In `multiprocessing`, every worker's stack has this function. A forked one's begins with it.
WORKER_START = "_bootstrap"
# A thread's state, as `ps` has it, in words.
_STATES = {"R": "running", "D": "disk", "T": "stopped", "t": "stopped", "Z": "ended"}


class StackGroup(NamedTuple):
    """Processes that are at the same place. `frames` has the innermost first.

    They are `leading` if they do the job's work, and are neither its launchers nor its workers.
    `kind` is a kind of wall time, and `call` is what the user's own line had called.
    """

    ranks: tuple[int, ...]
    pids: tuple[int, ...]
    nodes: tuple[str, ...]
    program: str
    leading: bool
    state: str
    kind: str
    call: str | None
    frames: tuple[Frame, ...]
    # It is another thread of these processes than the main one.
    is_thread: bool = False

    @property
    def place(self) -> Frame | None:
        return place_in(self.frames)


@functools.lru_cache(4000)
def is_installed(file: str) -> bool:
    return _INSTALLED.search(file) is not None


def own_index(frames: Sequence[Frame]) -> int | None:
    """Which is the innermost frame of the user's own code, if any is.

    Code from `python -c` has the same file name as the functions that libraries generate. It is
    known by its outermost frame.
    """
    is_inline = bool(frames) and frames[-1].file == "<string>"
    for index, frame in enumerate(frames):
        if not is_installed(frame.file):
            return index
        if is_inline and frame.file == "<string>" and not frame.function.startswith("__create_fn"):
            return index
    return None


def is_worker_in_own_code(frames: Sequence[Frame]) -> bool:
    """Whether it is a worker of `multiprocessing` or its like, at work on the user's own code."""
    index = own_index(frames)
    callers = () if index is None else frames[index + 1 :]
    return any(short_name(frame.function) == WORKER_START for frame in callers)


def place_in(frames: Sequence[Frame]) -> Frame | None:
    """The user's own line, or else the innermost. A comprehension counts as its function."""
    if not frames:
        return None
    index = own_index(frames) or 0
    file, line = frames[index].file, frames[index].line
    for frame in frames[index:]:
        name = short_name(frame.function)
        if frame.file != file:
            break
        if not name.endswith(("comp>", "<genexpr>", "<lambda>")):
            return Frame(name, file, line)
    return Frame(short_name(frames[index].function), file, line)


def short_name(function: str) -> str:
    """`forward` for `Net.forward`, as every release of Python names it."""
    return function.rpartition(".")[2]


def state_in_words(letter: str) -> str:
    return _STATES.get(letter, "sleeping")


def folded(groups: Iterable[StackGroup]) -> list[StackGroup]:
    """One group for each stack. The leading processes come first, and of those the fewest."""
    return _merged(groups, _identity)


def merged_by_line(groups: Iterable[StackGroup]) -> list[StackGroup]:
    """One group for each line of the user's own and the call that it is in, in the same order."""
    return _merged(groups, lambda g: (g.leading, g.is_thread, g.place or g.program, g.call, g.kind))


def _merged(groups: Iterable[StackGroup], key: Callable[[StackGroup], object]) -> list[StackGroup]:
    found = []
    for same in grouped(groups, key).values():
        states = Counter[tuple[str, str]]()
        for each in same:
            states[each.state, each.kind] += len(each.pids)
        state, kind = states.most_common(1)[0][0]
        group = same[0]._replace(
            ranks=tuple(sorted({rank for each in same for rank in each.ranks})),
            pids=tuple(pid for each in same for pid in each.pids),
            nodes=tuple(dict.fromkeys(node for each in same for node in each.nodes)),
            state=state,
            kind=kind,
        )
        found.append(group)
    return sorted(found, key=lambda g: (not g.leading, not g.frames, len(g.pids), g.ranks, g.pids))


def _identity(group: StackGroup) -> object:
    # A rank that polls changes its state all the time, and stays at its line.
    return group.leading, group.is_thread, group.frames or (group.program, group.kind)


def frames_from_json(text: str) -> tuple[Frame, ...]:
    """The frames of a stored stack. Empty if they are damaged."""
    try:
        return tuple(
            Frame(str(name), str(file), int(line)) for name, file, line in json.loads(text)
        )
    except (ValueError, TypeError, OverflowError, RecursionError):
        return ()
