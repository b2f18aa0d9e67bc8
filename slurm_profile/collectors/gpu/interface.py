"""What the GPU collector asks of a maker's driver.

A vendor's module has a function `find_cards(environment, grant)`, which returns `Cards`. Off
Slurm there is no `grant`. Any call may raise `GpuError`.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from slurm_profile.collectors.base import Reading
from slurm_profile.model.recording import Gpu


class GpuError(Exception):
    """A call to a driver that has failed. The message is the cause."""


class NoDriver(GpuError):
    """This maker's driver is not on the node."""


class CardProcess(NamedTuple):
    """A process on a card, as its driver lists it."""

    pid: int
    mem_bytes: int | None
    only_draws: bool = False
    under_server: bool = False


class Card(Protocol):
    """A card, or a slice of one. `problems` has the reason for each thing that was unknown."""

    is_slice: bool
    problems: dict[str, str]

    def describe(self, number: int) -> Gpu: ...

    def read(self, dt_s: float, since_us: int) -> Reading:
        """Its metrics over the `dt_s` that end now, and began at `since_us` on the wall clock."""

    def processes(self) -> list[CardProcess]: ...

    def busy_by_process(self, since_us: int) -> list[tuple[int, float]] | None:
        """Ids, each with a measure of how long its work ran. None if the driver has no news."""


class Cards(NamedTuple):
    """The cards that a job holds, the node's others, and why any is missing.

    `by_number` is whether they were found by their numbers. A program may then mean other cards, as
    CUDA does where their speeds differ.
    """

    held: Sequence[Card]
    others: Sequence[Card]
    by_number: bool
    problem: str | None
