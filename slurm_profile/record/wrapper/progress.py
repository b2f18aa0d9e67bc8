"""What the workload says of itself: its phases, and the work that it did."""

import time
from typing import Any

from slurm_profile.model.recording import FROM_OPTION, FROM_OUTPUT, Work
from slurm_profile.record.phases import MOST_NAMES, OTHER_PHASES, Phases
from slurm_profile.record.timeline import Timeline
from slurm_profile.record.wrapper.channel import ENTER, LEAVE, MARK, PROBLEM, WORK
from slurm_profile.record.wrapper.inbox import Inbox
from slurm_profile.record.wrapper.options import Options
from slurm_profile.slurm import task

_MOST_REPORTS = 1000


class Progress:
    """Takes in the workload's messages, and keeps its work and its labels."""

    def __init__(self, inbox: Inbox, options: Options, timeline: Timeline, phases: Phases) -> None:
        self._phases = phases
        self._options = options
        self._problem: str | None = None
        self._inbox = inbox
        self._timeline = timeline
        self._rank = task.rank()
        self._work: dict[object, Work] = {}
        self._begun: dict[str, dict[int, int]] = {}
        self._parameters: dict[str, set[str]] = {}
        if options.work is not None:
            self._work[FROM_OPTION] = Work(FROM_OPTION, self._rank, options.unit, options.work)

    def read(self) -> bool:
        """Take in the waiting messages, and return whether any was of a phase."""
        of_phases = False
        for sender, message in self._inbox.read():
            if message is None:
                self._phases.leave(self._timeline.at(time.monotonic()), sender, None)
                continue
            try:
                of_phases |= self._take(sender, *message)
            except (TypeError, ValueError, KeyError, AttributeError):
                continue  # The job may have another version of profjob in it.
        return of_phases

    def work(self) -> list[Work]:
        return list(self._work.values())

    def parameters(self) -> dict[str, str]:
        """Those on which all kernels of the recording agree."""
        return {key: min(values) for key, values in self._parameters.items() if len(values) == 1}

    def problem(self, completed: bool) -> str | None:
        """Why `--rate` gave no rate."""
        found = any(work.source == FROM_OUTPUT for work in self._work.values())
        missed = completed and self._options.rate is not None and self._rank == 0 and not found
        return self._problem or ("no line of the output matches --rate" if missed else None)

    def _take(self, sender: object, kind: str, clock_s: float, rank: int, *content: Any) -> bool:
        t_s = self._timeline.at(min(clock_s, time.monotonic()))
        if kind == WORK:
            self._add_work(int(rank), *content)
        elif kind == PROBLEM:
            self._problem = str(*content)
        elif kind == MARK:
            if self._is_repeat(rank, str(*content)):
                return False
            self._phases.mark(t_s, str(*content))
        elif kind == ENTER:
            self._phases.enter(t_s, sender, str(*content), self._is_repeat(rank, str(*content)))
        elif kind == LEAVE:
            self._phases.leave(t_s, sender, str(*content))
        return kind in (MARK, ENTER, LEAVE)

    def _is_repeat(self, rank: int, name: str) -> bool:
        """Whether this task is only catching up with a phase that another task has begun."""
        if name not in self._begun and len(self._begun) > MOST_NAMES:
            name = OTHER_PHASES
        counts = self._begun.setdefault(name, {})
        is_behind = counts.get(rank, 0) < max(counts.values(), default=0)
        counts[rank] = counts.get(rank, 0) + 1
        return is_behind

    def _add_work(self, rank: int, columns: dict[str, Any], parameters: dict[str, str]) -> None:
        figures = {name: float(columns[name]) for name in Work._fields[3:] if name in columns}
        figures |= {n: self._timeline.at(figures[n]) for n in figures.keys() & {"start_s", "end_s"}}
        figures = {name: max(value, 0.0) for name, value in figures.items()}
        work = Work(
            str(columns["source"]), rank, columns.get("unit", self._options.unit), **figures
        )
        if len(self._work) < _MOST_REPORTS or work.source == FROM_OUTPUT:
            self._work[(rank,) if work.source == FROM_OUTPUT else len(self._work)] = work
            for key, value in parameters.items():
                self._parameters.setdefault(key, set()).add(str(value))
