"""The source that samples the stacks of busy Python processes. Its clock is CPU time."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from slurm_profile.model.job_profile import FullProfile
from slurm_profile.model.profile import CPU, NO_STACKS, PYTHON_STACKS, PythonHotspot, TimeUse
from slurm_profile.record.profile.source import ProfiledJob, Source
from slurm_profile.record.profile.spare_memory import spare_bytes

if TYPE_CHECKING:
    from slurm_profile.record.profile.py_spy import PythonSampler

_HOTSPOTS_IN_RECORDING = 24
# Without native samples, a process's program is looked up once it has used this much CPU time.
_BUSY_S = 0.05


def start(job: ProfiledJob) -> Source:
    return PythonSource(job)


class PythonSource(Source):
    def __init__(self, job: ProfiledJob) -> None:
        self._job = job
        # It is made for the first Python process, so that other jobs are spared its imports.
        self._sampler: PythonSampler | None = None
        self._looked_up: set[tuple[int, str]] = set()

    def update(self, age_s: float) -> None:
        pids = self._job.hints.python_pids
        if pids is None:
            pids = self._pids_by_program()
        if pids and self._sampler is None:
            from slurm_profile.record.profile.py_spy import PythonSampler

            self._sampler = PythonSampler(self._job.calls)
        if self._sampler:
            self._sampler.update(pids, age_s, spare_bytes(self._job))

    def finish(self, age_s: float) -> None:
        self.stop()

    def stop(self) -> None:
        if self._sampler:
            self._sampler.finish()

    def gaps(self) -> dict[str, str]:
        if self._sampler and self._sampler.problem and not self._sampler.cpu_s:
            return {NO_STACKS: self._sampler.problem}
        return {}

    def times(self) -> list[TimeUse]:
        """A row for each hot function of the user's own code, and one for all other time."""
        if not (self._sampler and self._sampler.cpu_s):
            return []
        times = [
            TimeUse(PYTHON_STACKS, CPU, h.inside_s, function=h.function, file=h.file, line=h.line)
            for h in self._hotspots()
            if h.inside_s
        ]
        rest_s = max(self._sampler.cpu_s - sum(use.seconds for use in times), 0.0)
        return [*times, TimeUse(PYTHON_STACKS, CPU, rest_s)]

    def tables(self) -> dict[type[Any], Sequence[Any]]:
        return {PythonHotspot: self._hotspots()}

    def extend(self, full: FullProfile) -> FullProfile:
        if not (self._sampler and self._sampler.cpu_s):
            return full
        scale, stacks = self._sampler.scale, self._sampler.stacks.times
        return full._replace(stacks={stack: max(s * scale, 0.0) for stack, s in stacks.items()})

    def _hotspots(self) -> list[PythonHotspot]:
        if self._sampler is None:
            return []
        scale = self._sampler.scale
        return [
            each._replace(cpu_s=each.cpu_s * scale, inside_s=each.inside_s * scale)
            for each in self._sampler.stacks.hotspots()[:_HOTSPOTS_IN_RECORDING]
        ]

    def _pids_by_program(self) -> set[int]:
        """The newly busy processes whose executable is named like Python."""
        members, pids = self._job.members, set()
        for pid, member in members.items():
            if member.cpu_s > _BUSY_S and (pid, member.stat.name) not in self._looked_up:
                self._looked_up.add((pid, member.stat.name))
                if os.path.basename(os.path.realpath(f"/proc/{pid}/exe")).startswith("python"):
                    pids.add(pid)
        if len(self._looked_up) > 4 * len(members):
            self._looked_up = set()
        return pids
