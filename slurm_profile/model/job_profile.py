"""A whole job's profile. It is apart from the recorded rows, which every job has to load."""

from typing import NamedTuple

from slurm_profile.model.profile import Hotspot, PythonHotspot, Rank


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


class FullProfile(NamedTuple):
    """All functions, the CPU time of each Python stack from its root on, and kinds over time."""

    functions: list[Hotspot]
    stacks: dict[tuple[Frame, ...], float]
    spans: list[TimeSpan]


class Efficiency(NamedTuple):
    """Of MPI runs: their ranks' mean and highest time outside MPI, and their length, added up."""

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


class Profile(NamedTuple):
    """A job's, over all nodes. The hotspots' times are parts of its `cpu_s`.

    `shares` is empty if too little was sampled, and has `unsampled` among its `other`. `ranks` are
    those of its largest MPI run, with their nodes. `polling` counts from the job's start.
    """

    cpu_s: float
    samples: int
    shares: dict[str, float]
    unsampled: float
    hotspots: list[Hotspot]
    python_hotspots: list[PythonHotspot]
    ranks: list[tuple[str, Rank]]
    efficiency: Efficiency | None
    polling: tuple[float, float] | None

    def share(self, kind: str) -> float:
        """0 where it is unknown, so it only serves to ask whether a share is large."""
        return self.shares.get(kind, 0.0)
