"""Keep the timeline of phases, and share each sample out among the phases that it spans."""

from collections import deque
from collections.abc import Sequence

from slurm_profile.model.recording import Mark, Phase
from slurm_profile.model.usage import GpuUse, Usage

# A program that puts a counter into its phases' names must not fill the recording.
MOST_NAMES = 100
OTHER_PHASES = "(other phases)"
MOST_MARKS = 500
# A phase that flashes by between two others is not drawn.
_SHORTEST_MARK_S = 0.001
# A sample measures a phase that fills this share of its span. A phase's use is known only if such
# samples cover half of its time.
_FILLING_SHARE = 0.8
# The sample that a mark asks for may come this much later. It then all counts for the ended phase.
_LAG_S = 0.02
# In a shorter phase, that lag would be too large a part of its figures.
_SHORTEST_MEASURED_S = 0.2


class _Cursor:
    """Walks along the timeline behind one series of samples."""

    def __init__(self) -> None:
        self.ahead: deque[Mark] = deque(maxlen=100_000)
        self._phase: str | None = None

    def span(self, from_s: float, to_s: float) -> dict[str | None, float]:
        """The seconds of each phase in a span."""
        seconds: dict[str | None, float] = {}
        while True:
            passed = self.ahead.popleft() if self.ahead and self.ahead[0].t_s <= to_s else None
            reached_s = max(passed.t_s if passed else to_s, from_s)
            seconds[self._phase] = seconds.get(self._phase, 0) + reached_s - from_s
            if passed is None:
                return seconds
            from_s = reached_s
            self._phase = passed.phase


class _Tally:
    def __init__(self) -> None:
        self.times = 0
        self.elapsed_s = self.sampled_s = self.gpu_sampled_s = 0.0
        self.figures: dict[str, float] = {}

    def phase(self, name: str | None, elapsed_s: float) -> Phase:
        known = {
            figure: value
            for figure, value in self.figures.items()
            if (self.gpu_sampled_s if "gpu" in figure else self.sampled_s) >= elapsed_s / 2
            and elapsed_s >= _SHORTEST_MEASURED_S * max(self.times, 1)
        }
        if "gpu_utilization" in known:
            known["gpu_utilization"] /= self.gpu_sampled_s
        return Phase(name, self.times, elapsed_s)._replace(**known)  # type: ignore[arg-type]

    def add(self, figure: str, amount: float | None, share: float) -> None:
        if amount is not None:
            self.figures[figure] = self.figures.get(figure, 0) + amount * share

    def reach(self, figure: str, level: float | None) -> None:
        if level is not None:
            self.figures[figure] = max(self.figures.get(figure, 0), level)


class Phases:
    """The present phase is the block that was entered last, or else the latest mark."""

    def __init__(self, with_gpus: bool) -> None:
        self.marks: list[Mark] = []
        self._tallies: dict[str | None, _Tally] = {None: _Tally()}
        self._marked: str | None = None
        self._blocks: list[tuple[object, str]] = []
        self._present = Mark(0.0, None)
        # One for the job's samples, and one for those of its GPUs, which come at other times.
        self._cursors = [_Cursor(), _Cursor()] if with_gpus else [_Cursor()]

    def mark(self, t_s: float, name: str) -> None:
        self._marked = self._begin(name)
        self._move_on(t_s)

    def enter(self, t_s: float, sender: object, name: str, follows: bool = False) -> None:
        """Begin a block. A task that `follows` another into it only keeps it open."""
        if follows:
            name = name if name in self._tallies else OTHER_PHASES
            same = (n for n, block in enumerate(self._blocks) if block[1] == name)
            self._blocks.insert(next(same, 0), (sender, name))
        else:
            self._blocks.append((sender, self._begin(name)))
        self._move_on(t_s)

    def leave(self, t_s: float, sender: object, name: str | None) -> None:
        """End one block of a sender, or all of its blocks if there is no `name`."""
        block = sender, name if name in self._tallies else OTHER_PHASES
        if name is None:
            self._blocks = [each for each in self._blocks if each[0] is not sender]
        elif block in self._blocks:
            del self._blocks[-1 - self._blocks[::-1].index(block)]
        self._move_on(t_s)

    def add_sample(self, t_s: float, dt_s: float, usage: Usage) -> None:
        spans = self._cursors[0].span(t_s - dt_s, t_s)
        main = max(spans, key=spans.__getitem__)
        if dt_s - spans[main] <= min(_LAG_S, (1 - _FILLING_SHARE) * dt_s):
            spans = {main: dt_s}
        for name, seconds in spans.items():
            tally, share = self._tallies[name], seconds / dt_s if dt_s > 0 else 0
            for figure in ("cpu_s", "read_bytes", "written_bytes"):
                tally.add(figure, getattr(usage, figure), share)
            if share >= _FILLING_SHARE:
                tally.sampled_s += seconds
                tally.reach("mem_bytes", usage.mem_bytes)

    def add_gpu_samples(self, uses: Sequence[GpuUse]) -> None:
        """One sample of each GPU, all of the same span."""
        t_s, dt_s = uses[0].t_s, uses[0].dt_s
        busy = [use.own_utilization for use in uses if use.own_utilization is not None]
        sizes = [use.own_mem_bytes for use in uses if use.own_mem_bytes is not None]
        for name, seconds in self._cursors[1].span(t_s - dt_s, t_s).items():
            if seconds > _FILLING_SHARE * dt_s and len(busy) == len(uses):
                tally = self._tallies[name]
                tally.gpu_sampled_s += seconds
                tally.add("gpu_utilization", sum(busy) / len(uses), seconds)
                tally.reach("gpu_mem_bytes", sum(sizes) if len(sizes) == len(uses) else None)

    def until(self, t_s: float) -> list[Phase]:
        """The phases up to `t_s`, in the order in which they first began. Empty without marks."""
        if len(self._tallies) == 1:
            return []
        ongoing_s = {self._present.phase: max(t_s - self._present.t_s, 0)}
        return [
            tally.phase(name, tally.elapsed_s + ongoing_s.get(name, 0))
            for name, tally in self._tallies.items()
        ]

    def _begin(self, name: str) -> str:
        if name not in self._tallies and len(self._tallies) > MOST_NAMES:
            name = OTHER_PHASES
        self._tallies.setdefault(name, _Tally()).times += 1
        return name

    def _move_on(self, t_s: float) -> None:
        before = self._present
        now = Mark(max(t_s, before.t_s), self._blocks[-1][1] if self._blocks else self._marked)
        if now.phase == before.phase:
            return
        self._tallies[before.phase].elapsed_s += now.t_s - before.t_s
        self._present = now
        for cursor in self._cursors:
            cursor.ahead.append(now)
        if len(self.marks) < MOST_MARKS:
            if self.marks and now.t_s - before.t_s < _SHORTEST_MARK_S:
                self.marks.pop()
            self.marks.append(now)
