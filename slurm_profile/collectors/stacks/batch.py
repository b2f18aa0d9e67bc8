"""What the stack sampler and the recorder tell each other, as JSON."""

from typing import NamedTuple

from slurm_profile.model.wall import LoaderUse, MemoryLine

# The recorder's messages are lists that begin with one of these. `WATCH` has a process's id, that
# of the parent whose fork it is or 0, and the seconds of it that nobody has sampled. A descriptor
# of its memory comes with it. `REPORT` has the job's age, its busy cores and its leading processes.
WATCH, REPORT, FINISH = "watch", "report", "finish"


class MainTime(NamedTuple):
    """Wall time of a process's main thread. `place` is the number of a frame."""

    pid: int
    kind: str
    cause: str | None
    state: str
    place: int | None
    call: str | None
    loop: str | None
    seconds: float


class Latest(NamedTuple):
    """A process's last sample. Its main thread has not moved for `still_s`."""

    pid: int
    letter: str
    kind: str
    cause: str | None
    call: str | None
    frames: list[int]
    still_s: float
    is_loader_worker: bool
    trainer: str | None
    uses_collectives: bool


class GilUse(NamedTuple):
    """How long a process's threads waited for the GIL: in sum, and while any did."""

    pid: int
    wait_s: float
    bound_s: float


class Batch(NamedTuple):
    """All that was sampled since the last batch. In JSON, each row is a list.

    Frames are numbered, and `frames` has the new ones, from the number `first_frame` on. `loops`
    has each process's time in its training loop and in the first step, `cpu` stacks with their CPU
    time, and `memory` all lines so far. `lost` has the processes that can no longer be read, each
    with the reason if the user should be told. `saves` has how many checkpoints each process has
    begun. `loaders` has each PyTorch loader's use so far.
    """

    first_frame: int
    frames: list[tuple[str, str, int]]
    samples: int
    saves: list[int]
    main: list[MainTime]
    loops: list[tuple[int, float, float]]
    loaders: list[LoaderUse]
    cpu: list[tuple[list[int], float]]
    gil: list[GilUse]
    latest: list[Latest]
    memory: list[MemoryLine]
    peak_bytes: int
    lost: list[tuple[int, str | None]]
