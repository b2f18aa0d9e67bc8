"""A whole job's wall time and stalls, merged from those of its recordings."""

from typing import NamedTuple

from slurm_profile.model.stacks import StackGroup, is_worker_in_own_code, own_index
from slurm_profile.model.wall import (
    DATA_LOADER,
    SUBPROCESS,
    WALL_KINDS,
    LoaderUse,
    WallSampling,
    WallUse,
)


class Wall(NamedTuple):
    """Where the leading processes' main threads spent their time. Each list has the largest first.

    `uses` add up to the time that was sampled, which is about the job's own. `loaders` is the time
    in which the workers of one leading process fetched data, summed over those workers.
    `has_stacks` if most of it comes from Python's stacks, and not from threads' states alone.
    """

    uses: list[WallUse]
    ranks: dict[int, list[WallUse]]
    loaders: list[WallUse]
    sampling: WallSampling
    has_stacks: bool
    slowest_loader: LoaderUse | None

    @property
    def total_s(self) -> float:
        return sum(use.seconds for use in self.uses)

    @property
    def shares(self) -> dict[str, float]:
        return {kind: self.share(kind) for kind in WALL_KINDS}

    @property
    def overdue_s(self) -> float:
        """How long its loop had waited at the end, for a batch that was overdue."""
        return self.slowest_loader.overdue_s if self.slowest_loader else 0

    def share(self, kind: str) -> float:
        return seconds_of(self.uses, kind) / self.total_s


def seconds_of(uses: list[WallUse], *kinds: str) -> float:
    return sum(use.seconds for use in uses if use.kind in kinds)


def split_off(use: WallUse, kind: str, seconds: float) -> list[WallUse]:
    """A row as two: up to so many of its seconds as another kind, and the rest."""
    part_s = min(seconds, use.seconds)
    return [use._replace(kind=kind, seconds=part_s), use._replace(seconds=use.seconds - part_s)]


class Stall(NamedTuple):
    """A time in which the whole job stood still, from its start, and where its processes were."""

    reason: str
    from_s: float
    to_s: float
    groups: list[StackGroup]

    @property
    def length_s(self) -> float:
        return self.to_s - self.from_s

    @property
    def leaders(self) -> list[StackGroup]:
        return [group for group in self.groups if group.leading]

    @property
    def awaited_workers(self) -> list[StackGroup]:
        """If the leaders only wait for other processes: those that are in the user's own code."""
        if any(group.kind not in (SUBPROCESS, DATA_LOADER) for group in self.leaders):
            return []
        others = [g for g in self.groups if not g.leading and own_index(g.frames) is not None]
        # Of those that wait for other processes, some have only launched the leaders.
        return [g for g in others if g.kind != SUBPROCESS or is_worker_in_own_code(g.frames)]

    def overlap_s(self, span_s: tuple[float, float]) -> float:
        return min(self.to_s, span_s[1]) - max(self.from_s, span_s[0])
