"""A profile as stacks: for a flame graph, and for other programs."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from slurm_profile.model.job_profile import Frame, FullProfile, Profile
from slurm_profile.model.profile import KERNEL

Stacks = Mapping[tuple[Frame, ...], float]
# A narrower box could not be seen, and a deeper graph would fill the page.
_LEAST_SHARE = 0.005
_MOST_DEPTH = 24


class Box(NamedTuple):
    """One function of a flame graph. `left` and `width` are shares of the whole."""

    name: str
    depth: int
    left: float
    width: float


def native_stacks(full: FullProfile, profile: Profile) -> Stacks:
    """Native functions as stacks. Samples have no callers, so each stands on its library."""
    stacks = defaultdict[tuple[Frame, ...], float](float)
    for each in full.functions:
        stack: tuple[Frame, ...] = (Frame(each.library, "", 0),)
        if each.function != each.library:
            stack += (Frame(each.function, each.file or "", each.line or 0),)
        stacks[stack] += each.cpu_s
    if kernel_s := profile.share(KERNEL) * profile.cpu_s:
        stacks[(Frame("[kernel]", "", 0),)] += kernel_s
    return stacks


def frame_name(frame: Frame) -> str:
    place = frame.file + (f":{frame.line}" if frame.line else "")
    return f"{frame.function} ({place})" if frame.file else frame.function


def flame_graph(stacks: Stacks) -> list[Box]:
    """The boxes of a flame graph, with callers above. A function's lines are taken together."""
    total_s = sum(stacks.values())
    named = [
        ([frame_name(Frame(f.function, os.path.basename(f.file), 0)) for f in stack], s / total_s)
        for stack, s in stacks.items()
        if s
    ]
    return list(_boxes(named, 0, 0))


def _boxes(stacks: list[tuple[list[str], float]], depth: int, left: float) -> Iterator[Box]:
    called = defaultdict[str, list[tuple[list[str], float]]](list)
    for names, share in stacks:
        if depth < min(len(names), _MOST_DEPTH):
            called[names[depth]].append((names, share))
    widths = {name: sum(share for _, share in each) for name, each in called.items()}
    for name in sorted(widths, key=lambda name: -widths[name]):
        if widths[name] >= _LEAST_SHARE:
            yield Box(name, depth, left, widths[name])
            yield from _boxes(called[name], depth + 1, left)
            left += widths[name]
