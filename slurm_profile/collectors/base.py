"""What a collector is.

A metric's declaration names a module of this package. That module has a function `start(job)`,
which returns a `Collector`, an `InHelper`, or None if there is nothing to measure on this node.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from slurm_profile.collectors.client_files import ClientFiles
from slurm_profile.collectors.processes.descriptors import DescriptorWatch
from slurm_profile.collectors.processes.tree import Member

# Figures by their metric's name. An amount is its total so far, and what is absent is unknown.
Reading = dict[str, float]
# A reading for each value of a label. None takes a value back: it was not the job's after all.
Readings = dict[Any, Reading | None]


class Target(NamedTuple):
    """The job that a collector measures, on this node.

    Its processes descend from `roots`. Without any, they are all that Slurm started for the job.
    `started_s` is on the monotonic clock. `processes` and `descriptors` are kept up to date,
    except in a helper process, which has neither. `client_files` are from the job's start.
    """

    environment: Mapping[str, str]
    roots: Sequence[int]
    started_s: float
    processes: dict[int, Member]
    client_files: ClientFiles | None = None
    descriptors: DescriptorWatch | None = None


class Collector(Protocol):
    """A source of metrics, which all have the same label or none. `subject` names it to users."""

    subject: str

    def read(self) -> Reading | Readings: ...

    def problem(self) -> str | None:
        """Why some of its figures are unknown, if the user should hear of it."""
        return None

    def tables(self) -> dict[type[Any], Sequence[Any]]:
        """Further rows for the recording, by their type."""
        return {}

    def before_last(self) -> None:
        """Prepare for the last reading, which must not put off anything for its budget."""
        return

    def close(self) -> None:
        """Release its descriptors."""
        return


class InHelper(NamedTuple):
    """A collector that may hang or crash, and so runs in a helper process.

    `start` is the function that makes it there from a `Target`, written `module:function`.
    """

    start: str
    subject: str
