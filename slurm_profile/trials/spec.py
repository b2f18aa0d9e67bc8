"""What an experiment runs, and the settings over which it runs it."""

import itertools
import math
import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from slurm_profile.errors import ProfjobError
from slurm_profile.text.words import printable

# One value for each axis.
Values = dict[str, str]

RESOURCES = ("partition", "nodes", "tasks", "cpus", "gpus", "sharing")
EXCLUSIVE = "exclusive"
TIME_SLICED = "time-sliced"
MPS = "mps"
SHARINGS = (EXCLUSIVE, TIME_SLICED, MPS)
# Why trials are not confined: the user said so, they start a container, or the kernel can't.
ASKED = "asked"
CONTAINER = "container"
KERNEL = "kernel"
MOST_VALUES = 100_000

_NUMBER = r"[+-]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[+-]?\d{1,2})?"
_RANGE = re.compile(rf"({_NUMBER})\.\.({_NUMBER})(?::(x?)({_NUMBER}))?", re.ASCII)


@dataclass(frozen=True)
class Spec:
    """An experiment.

    `axes` has the values of each resource and parameter, and `variables` names those that go to the
    environment. A `weak` parameter is its value times the trial's size, divided by the smallest
    size. `time_s` is the limit on each partition. An experiment runs its `points`, or is tuned.
    """

    name: str
    command: list[str]
    axes: dict[str, list[str]]
    workdir: str
    local: bool
    time_s: dict[str, float] = field(default_factory=dict)
    points: list[Values] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    weak: str | None = None
    mem: str | None = None
    sbatch: list[str] = field(default_factory=list)
    srun: list[str] = field(default_factory=list)
    wrapper: list[str] = field(default_factory=list)
    recorded: bool = True
    copies: int = 2
    repeats: int = 1
    max_queued: int = 20
    tune: str | None = None
    trials: int = 0
    seed: int = 0
    # For probes: how long each runs, and what shows its progress.
    probe_s: float | None = None
    signal: str | None = None
    pattern: dict[str, Any] | None = None
    # Whether trials run in `workdir` itself, why they are not confined, where else they may write,
    # and where their folders lie if not in the store.
    in_place: bool = False
    unconfined: str | None = None
    writable: list[str] = field(default_factory=list)
    outputs: str | None = None
    # The inputs that are copied whatever their size.
    copied: list[str] = field(default_factory=list)

    @property
    def is_confined(self) -> bool:
        """Whether the trials are confined, at least on the nodes whose kernel can do it."""
        return self.unconfined in (None, KERNEL)

    @property
    def varied(self) -> list[str]:
        return [name for name, values in self.axes.items() if len(values) > 1]

    @property
    def first_values(self) -> Values:
        """The values of the first trial. Without points, they are the first of each axis."""
        if self.points:
            return self.points[0]
        return {name: choices[0] for name, choices in self.axes.items()}

    @property
    def sizes(self) -> "Spec":
        """The same experiment, with only its resources to vary."""
        return replace(self, axes={k: v for k, v in self.axes.items() if k in RESOURCES})

    @property
    def combinations(self) -> int:
        return math.prod(map(len, self.axes.values()))

    @property
    def most_jobs(self) -> int:
        return self.trials + 2 * self.repeats if self.tune else len(self.points)

    def grid(self) -> list[Values]:
        return [
            dict(zip(self.axes, each, strict=True))
            for each in itertools.product(*self.axes.values())
        ]


class Size(NamedTuple):
    """A trial's resources: `tasks` and `gpus` on each node, and `cpus` for each task."""

    partition: str
    nodes: int
    tasks: int
    cpus: int
    gpus: int

    @classmethod
    def of(cls, values: Values) -> "Size":
        nodes = int(values.get("nodes", 1))
        tasks = int(values.get("tasks", 1))
        cpus = int(values.get("cpus", 1))
        gpus = int(values.get("gpus", "0").rpartition(":")[2])
        return cls(values.get("partition", ""), nodes, tasks, cpus, gpus)


def parse_values(text: str, flag: str) -> list[str]:
    r"""`a,b`, `1..4`, `0..1:0.25` or `1..64:x2`. A comma within a value is written `\,`."""
    values: list[str] = []
    for item in re.split(r"(?<!\\),", text):
        found = _RANGE.fullmatch(item)
        values += _range(found, flag) if found else [item.replace(r"\,", ",")]
    if "" in values:
        raise ProfjobError(f"{flag} has an empty value in `{printable(text)}`")
    return list(dict.fromkeys(values))


def _range(found: re.Match[str], flag: str) -> list[str]:
    low = float(found[1] or 1)
    high = float(found[2] or 1)
    step = float(found[4] or 1)
    is_geometric = bool(found[3])
    problem = None
    count = 0.0
    if not (found[4] or (low.is_integer() and high.is_integer())):
        problem = "needs a step"
    elif high < low or step <= 0 or (is_geometric and (step <= 1 or low <= 0)):
        problem = "does not lead from its first value up to its last"
    else:
        count = math.log(high / low, step) if is_geometric else (high - low) / step
        if count >= MOST_VALUES:
            problem = f"has more than {MOST_VALUES:,} values"
    if problem:
        raise ProfjobError(
            f"{flag}: the range `{found[0]}` {problem}\nFor example: 1..8, 0..1:0.25 or 1..64:x2."
        )
    places = range(int(count + 1e-9) + 1)
    numbers = (low * step**i if is_geometric else low + step * i for i in places)
    whole = is_geometric and not re.search("[.e]", found[1] + found[2])
    return [str(round(n)) if whole else f"{round(n, 12):.12g}" for n in numbers]
