"""A whole job's profile, merged from those of its recordings."""

from collections.abc import Sequence
from typing import NamedTuple

from slurm_profile.model.profile import Hotspot, PythonHotspot, Rank, TimeUse


class Frame(NamedTuple):
    function: str
    file: str
    line: int


class TimeSpan(NamedTuple):
    """The CPU time of one kind, in the `dt_s` that end at `t_s`."""

    t_s: float
    dt_s: float
    kind: str
    cpu_s: float


class WallSpan(NamedTuple):
    """The leading processes' mean wall time of one kind, in the `dt_s` that end at `t_s`."""

    t_s: float
    dt_s: float
    kind: str
    seconds: float


class FullProfile(NamedTuple):
    """All functions, the CPU time of each Python stack from its root on, and kinds over time."""

    functions: list[Hotspot]
    stacks: dict[tuple[Frame, ...], float]
    spans: list[TimeSpan]
    wall_spans: Sequence[WallSpan] = ()


class Efficiency(NamedTuple):
    """The times from which the efficiency of MPI runs follows, summed over the runs.

    `mean_s` and `most_s` are the mean and the highest time that a run's ranks spent outside MPI.
    """

    mean_s: float
    most_s: float
    elapsed_s: float

    @property
    def parallel(self) -> float:
        return self.mean_s / self.elapsed_s

    @property
    def load_balance(self) -> float:
        return self.mean_s / self.most_s if self.most_s else 1.0

    @property
    def communication(self) -> float:
        return self.most_s / self.elapsed_s

    @property
    def exchange_s(self) -> float:
        """The time that even the busiest rank did not spend on its work."""
        return self.elapsed_s - self.most_s


class JobRank(NamedTuple):
    """A rank, with its node and its CPU time for each kind of code."""

    node: str
    rank: Rank
    by_kind: dict[str, float]


class Profile(NamedTuple):
    """A job's profile, over all of its nodes. The hotspots' times are parts of `cpu_s`.

    `shares` splits `cpu_s` by kind, and is empty if too little was sampled. The share that was
    `unsampled` counts as other code there. `ranks` are those of the job's largest MPI run.
    `polling` counts from the job's start. `times` has every source's rows, summed over processes.
    """

    cpu_s: float
    samples: int
    shares: dict[str, float]
    unsampled: float
    hotspots: list[Hotspot]
    python_hotspots: list[PythonHotspot]
    ranks: list[JobRank]
    efficiency: Efficiency | None
    polling: tuple[float, float] | None
    times: tuple[TimeUse, ...] = ()

    def share(self, kind: str) -> float:
        """The share of one kind, or 0 if it is unknown. Use it to compare, and never to show."""
        return self.shares.get(kind, 0.0)
