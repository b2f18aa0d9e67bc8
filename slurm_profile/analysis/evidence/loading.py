"""How a training loop got its data: who fetched it, and how long that took."""

from typing import NamedTuple

from slurm_profile.model.job import Job
from slurm_profile.model.job_wall import Wall, seconds_of
from slurm_profile.model.wall import (
    COMPUTE,
    DATA_LOADER,
    IN_MEMORY,
    INDEXED,
    OTHER_RANKS,
    START_UP,
    STREAM,
    LoaderUse,
    WallUse,
)

# Samples are taken to be cached if a batch of the first epoch took this many times a later one.
_CACHED_FACTOR = 4
# That is judged if the later epochs amount to this share of the first.
_LATER_SHARE = 0.25
# With fewer batches than this, the steps between them say too little of an epoch's length.
_LEAST_BATCHES = 8


class Loading(NamedTuple):
    """One leading process's loop. `fetching` is its own time or its workers', in `fetch_s` in all.

    Of that, `cpu_s` needed a core. In `other_s` the loop did something else than wait for data.
    """

    workers: int
    fetching: list[WallUse]
    fetch_s: float
    cpu_s: float
    wait_s: float
    other_s: float

    @property
    def core_share(self) -> float:
        """The share of a core that one worker needs."""
        return max(self.cpu_s / (self.fetch_s or 1), 0.01)

    def share_of(self, cause: str) -> float:
        return sum(use.seconds for use in self.fetching if use.cause == cause) / (self.fetch_s or 1)


def loop_time_s(wall: Wall) -> float:
    most_s = wall.total_s - seconds_of(wall.uses, START_UP)
    return max(min(wall.sampling.loop_s, most_s), seconds_of(wall.uses, DATA_LOADER))


def loading_of(job: Job, wall: Wall, waits: list[WallUse]) -> Loading:
    wait_s = seconds_of(waits, DATA_LOADER)
    # A GPU loads its kernels in the first step, which can take as long as a hundred others.
    other_s = max(loop_time_s(wall) - wait_s - wall.sampling.first_step_s, 0.01)
    # Ranks wait for whichever has the slowest batch, so that is no work of the loop's either.
    other_s = max(other_s - seconds_of(wall.uses, OTHER_RANKS), other_s / 2)
    own = [use for use in waits if use.cause in (INDEXED, STREAM, IN_MEMORY)]
    workers = 0
    if wall.slowest_loader and seconds_of(own, DATA_LOADER) <= wait_s / 2:
        workers = wall.slowest_loader.workers
    fetching = wall.loaders if workers else own
    if workers and (sampled_s := seconds_of(fetching, DATA_LOADER)):
        # Workers that live for only one short epoch are often missed.
        scale = max(busy_share(wall) * workers * wait_s / sampled_s, 1)
        fetching = [use._replace(seconds=scale * use.seconds) for use in fetching]
    running_s = sum(use.seconds for use in fetching if use.state == COMPUTE)
    waiting_s = seconds_of(fetching, DATA_LOADER) - running_s
    # Workers that share too few cores look as if they ran all the time.
    cpu_s = running_s
    if workers and job.cpu_s:
        main_s = sum(use.seconds for use in wall.uses if use.state == COMPUTE)
        cpu_s = min(running_s, max(job.cpu_s / wall.sampling.leaders - main_s, running_s / workers))
    return Loading(workers, fetching, cpu_s + waiting_s, cpu_s, wait_s, other_s)


def busy_share(wall: Wall) -> float:
    """The share of the workers' time in which they fetched samples."""
    fetching_s = seconds_of(wall.loaders, DATA_LOADER)
    return fetching_s / max(wall.sampling.worker_s, fetching_s, 0.001)


def reads_shards(loader: LoaderUse) -> bool:
    """Whether it waited mostly for one batch in every so many.

    Workers deliver in turns too, so the interval must be well above their number.
    """
    is_regular = loader.slow_every > 2 * max(loader.workers, 1)
    return is_regular and loader.slow_wait_s > loader.wait_s / 2


def is_cached(loader: LoaderUse) -> bool:
    """Whether it waited mostly in its first epoch, and then got its batches far faster."""
    later_wait_s = loader.wait_s - loader.first_wait_s
    later_epochs = _later_epochs(loader)
    if later_epochs < _LATER_SHARE or later_wait_s > loader.first_wait_s:
        return False
    return loader.first_wait_s > _CACHED_FACTOR * later_wait_s / later_epochs


def _later_epochs(loader: LoaderUse) -> float:
    """At least how many epochs followed the first: by their batches, or by their steps' time."""
    if not loader.first_batches:
        return 0
    by_batches = loader.batches / loader.first_batches - 1
    # A loop with workers stops waiting once they are ahead, and that may be in the same epoch.
    if loader.workers or loader.first_batches < _LEAST_BATCHES or not loader.first_work_s:
        return by_batches
    # The first epoch's own last steps come after the last wait that was sampled.
    return max(by_batches, loader.later_work_s / loader.first_work_s - _LATER_SHARE)
