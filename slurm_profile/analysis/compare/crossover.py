"""The problem size at which the GPU starts to win."""

from collections.abc import Callable
from dataclasses import dataclass

from slurm_profile.analysis.compare.groups import Group, ratio
from slurm_profile.analysis.compare.keys import number_of, parameters_of, uses_gpu
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job


@dataclass(frozen=True)
class Race:
    """The GPU's speed-up over the CPU at each size, the smallest first."""

    speedups: dict[float, float]

    @property
    def loses_at(self) -> float | None:
        """The largest size at which the CPU was at least as fast."""
        return max((size for size, speedup in self.speedups.items() if speedup <= 1), default=None)

    @property
    def wins_from(self) -> float | None:
        """The smallest size from which the GPU always won. The true crossover is just below."""
        lost = self.loses_at
        return min((size for size in self.speedups if lost is None or size > lost), default=None)


@dataclass(frozen=True)
class Crossover:
    key: str
    overall: Race
    compute: Race | None


def size_key(runs: list[Job]) -> str | None:
    """The label that gives the problem's size.

    Its values are numbers, and at least two of them have runs both on the CPU and on a GPU.
    """
    labels = sorted(parameters_of(runs), key=lambda key: "size" not in key.lower())
    for key in [*labels, "work"]:
        by_size = grouped(runs, lambda run: number_of(run, key))  # noqa: B023
        raced = [same for same in by_size.values() if len(set(map(uses_gpu, same))) == 2]
        if None not in by_size and len(raced) > 1:
            return key
    return None


def crossover(key: str, groups: list[Group]) -> Crossover | None:
    """Compare the fastest GPU group with the fastest CPU group at each problem size."""
    overall = _race(groups, lambda g: g.end_to_end_pace_s) or _race(groups, lambda g: g.pace_s)
    return Crossover(key, overall, _race(groups, lambda g: g.compute_pace_s)) if overall else None


def _race(groups: list[Group], pace_s: Callable[[Group], float | None]) -> Race | None:
    speedups = {}
    for size, same in sorted(grouped(groups, lambda group: group.size or 0).items()):
        cpu_s = min(filter(None, (pace_s(g) for g in same if not g.on_gpu)), default=None)
        gpu_s = min(filter(None, (pace_s(g) for g in same if g.on_gpu)), default=None)
        if speedup := ratio(cpu_s, gpu_s):
            speedups[size] = speedup
    return Race(speedups) if len(speedups) > 1 else None
