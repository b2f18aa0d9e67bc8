"""Tell how long a job has stood still on this node."""

from collections.abc import Callable, Mapping, Sequence

from slurm_profile.collectors.stacks.batch import Latest
from slurm_profile.collectors.stacks.leaders import Leader
from slurm_profile.model.wall import COMPUTE, DATA_LOADER, GPU, OTHER_RANKS, SUBPROCESS

# A job is idle below this many cores for each of its processes, of which up to ten count.
_IDLE_CORES = 0.02
_MOST_POLLERS = 10
# Beside leaders that wait at one line, other work of this many cores means that the job goes on.
_WORKING_CORES = 0.2
# The job's CPU time and a process's are not read at the same moment.
_SLACK = 1.05


class Stillness:
    def __init__(self) -> None:
        self._age_s = self._cores = self._worked_s = self._moved_s = 0.0
        self._leader_cpu_s: dict[int, float] = {}
        self._leader_cores: dict[int, float] = {}

    @property
    def idle_s(self) -> float:
        """For how long the job has used next to no CPU time."""
        return self._age_s - self._worked_s

    def update(
        self, age_s: float, cores: float, processes: int, leaders: Mapping[int, Leader]
    ) -> None:
        dt_s, before_s = age_s - self._age_s, self._leader_cpu_s
        self._age_s = age_s
        self._cores = cores
        self._leader_cpu_s = {pid: each.member.cpu_s for pid, each in leaders.items()}
        self._leader_cores = {
            pid: (cpu_s - before_s.get(pid, 0)) / dt_s for pid, cpu_s in self._leader_cpu_s.items()
        }
        if cores > _IDLE_CORES * min(processes, _MOST_POLLERS):
            self._worked_s = age_s

    def frozen_s(self, latest: Sequence[Latest], is_worker: Callable[[int], bool]) -> float:
        """For how long every leader has waited at one line of Python, while nothing else worked.

        A leader that computes on one line, as in a long call of BLAS, is not frozen. Nor is one
        that waits for a loader's or a pool's workers, while these move.
        """
        leading = [each for each in latest if each.pid in self._leader_cores]
        if len(leading) < max(len(self._leader_cores), 1):
            return 0.0
        polling = {each.pid for each in leading if each.kind in (OTHER_RANKS, GPU)}
        others = (each for each in leading if each.pid not in polling)
        computes = any(each.letter == "R" or each.kind == COMPUTE for each in others)
        polling_cores = sum(self._leader_cores[pid] for pid in polling)
        if computes or self._cores > _SLACK * polling_cores + _WORKING_CORES:
            self._moved_s = self._age_s
            return 0.0
        kinds = {each.kind for each in leading}
        if DATA_LOADER in kinds:
            leading += [each for each in latest if each.is_loader_worker]
        if SUBPROCESS in kinds:
            leading += [each for each in latest if is_worker(each.pid)]
        return min(self._age_s - self._moved_s, *(float(each.still_s) for each in leading))
