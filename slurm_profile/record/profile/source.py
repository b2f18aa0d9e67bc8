"""What a source of a profile is, and the list of them."""

import select
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from slurm_profile.collectors.processes.tree import Member
from slurm_profile.model.job_profile import FullProfile
from slurm_profile.model.profile import TimeUse
from slurm_profile.model.usage import Usage
from slurm_profile.record.profile.calls import Calls
from slurm_profile.record.profile.head_start import HeadStart
from slurm_profile.record.timeline import Timeline
from slurm_profile.slurm.environment import Request
from slurm_profile.system.privilege import Identity

# The module of each source, in the order in which they are updated. Each has a function
# `start(job: ProfiledJob) -> Source`.
SOURCES = [
    "slurm_profile.record.profile.native_source",
    "slurm_profile.record.profile.wall.source",
    "slurm_profile.record.profile.task_source",
]


class Hints:
    """What sources tell each other about the job's processes."""

    def __init__(self) -> None:
        # The processes that ran Python since the last update. None while no source can tell.
        self.python_pids: set[int] | None = None


class ProfiledJob(NamedTuple):
    """The job that a source measures on this node, and the means that all sources share.

    `members` is kept up to date. `used` gives the job's use so far, and `request` what is known
    of its request. `gpu_utilization` gives that of its busiest GPU in the latest sample, if known.
    `user` is set if root records it, and `why_no_room` if its scripts need its locked memory.
    A source runs other programs through `calls`, and registers its own descriptors with `waiter`.
    `head_start` is the sampling that a wrapper has begun ahead of the sources.
    """

    members: dict[int, Member]
    timeline: Timeline
    used: Callable[[], Usage]
    request: Callable[[], Request]
    gpu_utilization: Callable[[], float | None]
    user: Identity | None
    why_no_room: str | None
    waiter: select.epoll
    calls: Calls
    hints: Hints
    head_start: HeadStart | None


class Source(Protocol):
    """One way to measure where a job's time goes. Only `update` and `times` are required.

    No method may wait. If one raises, that source ends and the others go on.
    """

    def update(self, age_s: float) -> None:
        """Measure the time since the last call. `age_s` is how long the job has run."""

    def times(self) -> list[TimeUse]:
        """All that it has measured so far, in a bounded number of rows."""

    def receive(self, ready: dict[int, int]) -> None:
        """React to the descriptors of `waiter` that are ready, given with their epoll events."""
        return

    def finish(self, age_s: float) -> None:
        """Take the last measurement. The profiler then waits briefly for any running calls."""
        return

    def is_finishing(self) -> bool:
        """Whether it still awaits something after `finish`, beside its calls."""
        return False

    def has_urgent_news(self) -> bool:
        """Whether the recording should be published now. It says so once for each piece of news."""
        return False

    def stop(self) -> None:
        """Release its descriptors, and start no more calls."""
        return

    def gaps(self) -> dict[str, str]:
        """What it could not measure, and why. The report says so, and the job's output does not."""
        return {}

    def tables(self) -> dict[type[Any], Sequence[Any]]:
        """Further rows for the recording, by their type."""
        return {}

    def saved_tables(self) -> dict[type[Any], Sequence[Any]]:
        """Rows that must survive a kill, and so are asked for whenever the recording is saved."""
        return {}

    def extend(self, full: FullProfile) -> FullProfile:
        """Add its longer lists to the profile's own file."""
        return full
