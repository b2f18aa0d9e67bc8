"""Add up the CPU time of Python's stacks."""

from collections import defaultdict

from slurm_profile.model.job_profile import Frame
from slurm_profile.model.profile import PythonHotspot
from slurm_profile.model.stacks import own_index

RARE = (Frame("(rare stacks)", "", 0),)
_MOST_STACKS = 2000
_MOST_FRAMES = 8000
_MOST_LINES = 8000
_OUTER_FRAMES = 8
_INNER_FRAMES = 40
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")


class Stacks:
    """The CPU time of each stack, and of each line."""

    def __init__(self) -> None:
        self.times: dict[tuple[Frame, ...], float] = {}
        self.total_s = 0.0
        self._frames: dict[Frame, Frame] = {}
        # For each line: its own time, and its time with the installed packages that it called. The
        # second is kept only for the user's code.
        self._lines: dict[Frame, list[float]] = {}

    def add(self, frames: list[Frame], cpu_s: float) -> None:
        """`frames` has the outermost first."""
        self._add(_without_comprehensions(frames), cpu_s)
        if len(self.times) > _MOST_STACKS or len(self._frames) > _MOST_FRAMES:
            kept = sorted(self.times.items(), key=lambda pair: -pair[1])[: len(self.times) // 2]
            self.times = dict(kept)
            self.times[RARE] = self.times.get(RARE, 0) + self.total_s - sum(self.times.values())
            self._frames = {frame: frame for stack in self.times for frame in stack}
        if len(self._lines) > _MOST_LINES:
            hottest = sorted(self._lines.items(), key=lambda pair: -max(pair[1]))
            self._lines = dict(hottest[: _MOST_LINES // 2])

    def hotspots(self) -> list[PythonHotspot]:
        by_function = defaultdict[tuple[str, str], list[tuple[float, float, int]]](list)
        for frame, (own_s, inside_s) in self._lines.items():
            by_function[frame.function, frame.file].append((inside_s, own_s, frame.line))
        found = []
        for (function, file), lines in by_function.items():
            _, _, hottest_line = max(lines)
            cpu_s = sum(own_s for _, own_s, _ in lines)
            inside_s = sum(inside_s for inside_s, _, _ in lines)
            found.append(PythonHotspot(function, file, hottest_line or None, cpu_s, inside_s))
        return sorted(found, key=lambda each: -max(each.cpu_s, each.inside_s))

    def _add(self, stack: list[Frame], time_s: float) -> None:
        self.total_s += time_s
        self._lines.setdefault(stack[-1], [0.0, 0.0])[0] += time_s
        if (own := own_index(stack[::-1])) is not None:
            self._lines.setdefault(stack[-1 - own], [0.0, 0.0])[1] += time_s
        del stack[_OUTER_FRAMES:-_INNER_FRAMES]
        key = tuple([self._frames.setdefault(frame, frame) for frame in stack])
        self.times[key] = self.times.get(key, 0) + time_s


def _without_comprehensions(frames: list[Frame]) -> list[Frame]:
    """The stack, with each comprehension counted as a line of the function that has it."""
    stack: list[Frame] = []
    for frame in frames:
        if frame.function.endswith(_COMPREHENSIONS):
            outer = frame.function.rpartition(".")[0].removesuffix(".<locals>")
            caller = stack[-1] if stack and stack[-1].file == frame.file else None
            if caller and (
                not outer or outer.endswith(_COMPREHENSIONS) or outer == caller.function
            ):
                frame = frame._replace(function=stack.pop().function)
            elif outer:
                frame = frame._replace(function=outer)
        stack.append(frame)
    return stack
