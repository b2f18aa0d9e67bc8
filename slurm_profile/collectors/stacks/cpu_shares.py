"""Share a process's CPU time among the stacks in which it was seen to run.

If each sample got the CPU time since the last, the line after a pause would get too little. So the
CPU time of many samples is gathered, and divided by how much time each of them stands for.
"""

from collections import defaultdict

from slurm_profile.collectors.stacks.sleeps import Sleeps
from slurm_profile.model.job_profile import Frame

Stack = tuple[Frame, ...]

_BUSY_CORES = 0.9
# Gathered CPU time is divided once so many samples have seen a thread run, or there is this much.
_ENOUGH_SIGHTINGS = 32
_ENOUGH_S = 1.0
# CPU time in which no thread was caught running is passed on to those that are, up to this much.
_MOST_UNSEEN_S = 0.5


class _Gathered:
    """CPU time that is yet to be divided, and the weight of each stack in it."""

    def __init__(self) -> None:
        self._weights = defaultdict[Stack, float](float)
        self._sightings = 0
        self._seen_s = self._unseen_s = 0.0

    @property
    def is_enough(self) -> bool:
        return self._sightings >= _ENOUGH_SIGHTINGS or self._seen_s >= _ENOUGH_S

    def add(self, used_s: float, weights: list[tuple[Stack, float]]) -> None:
        self._unseen_s = min(self._unseen_s, _MOST_UNSEEN_S) + used_s
        if not weights:
            return
        self._seen_s += self._unseen_s
        self._unseen_s = 0.0
        self._sightings += 1
        for frames, weight in weights:
            self._weights[frames] += weight

    def divide(self, into: defaultdict[Stack, float]) -> None:
        total = sum(self._weights.values())
        if not total:
            return
        for frames, weight in self._weights.items():
            into[frames] += self._seen_s * weight / total
        self._weights.clear()
        self._sightings = 0
        self._seen_s = 0.0


class CpuShares:
    """Bursts are gathered apart, since a sampler that shares their CPU misses more of them."""

    def __init__(self, sleeps: Sleeps) -> None:
        self._sleeps = sleeps
        self._cpu_s = defaultdict[Stack, float](float)
        self._busy = _Gathered()
        self._bursts = _Gathered()

    def add(self, used_s: float, dt_s: float, running: list[Stack]) -> None:
        """Add a sample: the CPU time and the time since the last, and the stacks that now run."""
        weights = []
        for frames in running:
            # A thread that has just woken counts as running, even while it waits for a CPU.
            weight = used_s if self._sleeps.only_sleeps(frames[0]) else max(used_s, dt_s)
            weights.append((frames, weight / len(running)))
        gathered = self._busy if used_s >= _BUSY_CORES * dt_s else self._bursts
        gathered.add(used_s, weights)
        if gathered.is_enough:
            gathered.divide(self._cpu_s)

    def take(self, is_last: bool) -> dict[Stack, float]:
        """Each stack's CPU time since the last call. Only the last call has all that is left."""
        if is_last:
            self._busy.divide(self._cpu_s)
            self._bursts.divide(self._cpu_s)
        taken, self._cpu_s = self._cpu_s, defaultdict(float)
        return taken
