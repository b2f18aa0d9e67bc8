"""What the workload says of itself: its phases, and the work that it did."""

import time
from typing import Any

from slurm_profile.model.recording import FROM_OPTION, FROM_OUTPUT, Work
from slurm_profile.record.timeline import Timeline
from slurm_profile.record.wrapper.channel import ENTER, LEAVE, MARK, PROBLEM, WORK
from slurm_profile.record.wrapper.inbox import Inbox
from slurm_profile.record.wrapper.options import Options
from slurm_profile.record.wrapper.phases import Phases
from slurm_profile.slurm import task

_MOST_REPORTS = 1000


class Progress:
    """`problem` says why `--rate` gave no rate."""

    def __init__(self, inbox: Inbox, options: Options, timeline: Timeline, with_gpus: bool) -> None:
        self.phases = Phases(with_gpus)
        self.problem: str | None = None
        self._inbox, self._timeline, self._unit = inbox, timeline, options.unit
        self._rank = task.rank()
        self._work: dict[object, Work] = {}
        self._parameters: dict[str, set[str]] = {}
        if options.work is not None:
            self._work[FROM_OPTION] = Work(FROM_OPTION, self._rank, options.unit, options.work)

    def read(self) -> bool:
        """Take in the waiting messages, and return whether any was of a phase."""
        of_phases = False
        for sender, message in self._inbox.read():
            if message is None:
                self.phases.leave(self._timeline.at(time.monotonic()), sender, None)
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

    def _take(self, sender: object, kind: str, clock_s: float, rank: int, *content: Any) -> bool:
        t_s = self._timeline.at(min(clock_s, time.monotonic()))
        if kind == WORK:
            self._add_work(int(rank), *content)
        elif kind == PROBLEM:
            self.problem = str(*content)
        elif rank != self._rank:  # One timeline can't follow several tasks.
            return False
        elif kind == MARK:
            self.phases.mark(t_s, str(*content))
        elif kind == ENTER:
            self.phases.enter(t_s, sender, str(*content))
        elif kind == LEAVE:
            self.phases.leave(t_s, sender, str(*content))
        return kind in (MARK, ENTER, LEAVE)

    def _add_work(self, rank: int, columns: dict[str, Any], parameters: dict[str, str]) -> None:
        figures = {name: float(columns[name]) for name in Work._fields[3:] if name in columns}
        figures |= {n: self._timeline.at(figures[n]) for n in figures.keys() & {"start_s", "end_s"}}
        figures = {name: max(value, 0.0) for name, value in figures.items()}
        work = Work(str(columns["source"]), rank, columns.get("unit", self._unit), **figures)
        if len(self._work) < _MOST_REPORTS or work.source == FROM_OUTPUT:
            self._work[(rank,) if work.source == FROM_OUTPUT else len(self._work)] = work
            for key, value in parameters.items():
                self._parameters.setdefault(key, set()).add(str(value))
