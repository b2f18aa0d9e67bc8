"""Add up the time of the workers that a training loop waits for."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from slurm_profile.collectors.processes.tree import Member
from slurm_profile.collectors.stacks.batch import MainTime
from slurm_profile.model.wall import DATA_LOADER

# A worker that is only kept for the next epoch, or for the validation, uses fewer cores than this.
_KEPT_CORES = 0.0005


class Loaders:
    """`worker_s` is the time that was sampled of workers while their loader was in use."""

    def __init__(self) -> None:
        self.worker_s = 0.0
        self._cpu_s: dict[Member, float] = {}

    def add(self, times: Sequence[MainTime], workers: Mapping[int, Member]) -> None:
        """`times` are those of one batch."""
        sampled_s = defaultdict[int, float](float)
        fetching = set()
        for time in times:
            if time.pid in workers:
                sampled_s[time.pid] += time.seconds
            if time.kind == DATA_LOADER:
                fetching.add(time.pid)
        active = [
            member
            for pid, member in workers.items()
            if pid in fetching
            or member.cpu_s - self._cpu_s.get(member, 0) > _KEPT_CORES * max(sampled_s[pid], 0.1)
        ]
        self._cpu_s = {member: member.cpu_s for member in workers.values()}
        self.worker_s += sum(max(sampled_s[member.pid], 0.0) for member in active)
