"""A recording's rows of wall time, of memory by line, and of where its processes stood still."""

from typing import NamedTuple

START_UP, COMPUTE, DATA_LOADER, OTHER_RANKS = "start_up", "compute", "data_loader", "other_ranks"
GPU, FILES, NETWORK, LOCK = "gpu", "files", "network", "lock"
SUBPROCESS, SLEEP, OTHER = "subprocess", "sleep", "other"
# Each kind of wall time, and what a thread is then doing.
WALL_KINDS = {
    START_UP: "starting up",
    COMPUTE: "computing",
    DATA_LOADER: "waiting for data",
    OTHER_RANKS: "waiting for other ranks",
    GPU: "waiting for the GPU",
    FILES: "reading or writing files",
    NETWORK: "waiting for the network",
    LOCK: "waiting for its threads or a lock",
    SUBPROCESS: "waiting for other processes",
    SLEEP: "sleeping",
    OTHER: "in other waits",
}
# A row's `cause` says more than its kind, where advice depends on it.
IMPORT, COMPILE, CHECKPOINT, GIL = "import", "compile", "checkpoint", "gil"
BACKWARD, SPAWN = "backward", "spawn"
# A library hands kernels to a GPU: in a backward pass, or elsewhere.
GPU_BACKWARD, LAUNCH = "gpu_backward", "launch"
LAUNCHING = (GPU_BACKWARD, LAUNCH)
# Of a loader: its samples are fetched by index, come from a stream, or are only picked out of
# tensors; or it is TensorFlow's. A main thread that only waits for PyTorch's workers has `WORKERS`.
INDEXED, STREAM, IN_MEMORY = "indexed", "stream", "in_memory"
TF_DATA, WORKERS = "tf_data", "workers"
# Whose time a row has: the job's leading processes on average, one rank, or a loader's workers.
OF_JOB, OF_RANK, OF_LOADERS = "job", "rank", "loaders"
# The library that runs the training loop, where that changes how its loader is set up.
TRANSFORMERS = "transformers"
VALIDATION = "validation"


class WallUse(NamedTuple):
    """Seconds that main threads spent in one way, at one line of the user's own code.

    `call` is what that line had called. `state` is what the kernel says of the thread, as one of
    the kinds. The rows `OF_JOB` add up to the time that was sampled, and so do those of each rank.
    """

    scope: str
    seconds: float
    kind: str
    cause: str | None = None
    state: str | None = None
    rank: int | None = None
    function: str | None = None
    file: str | None = None
    line: int | None = None
    call: str | None = None
    # Of a wait for data: the line that loops over the loader, in words, or `VALIDATION`.
    loop: str | None = None


class WallSampling(NamedTuple):
    """What else the samples of wall time tell.

    `gil_wait_s` is the time that threads waited for the GIL, summed. In `gil_bound_s` at least one
    did, summed over the `gil_processes`. `loop_s` is the leaders' mean time from their first wait
    for data to their last, without start-up. `worker_s` is the sampled time of the workers in
    use. `saved_s` is when a checkpoint was last written, and `saves` how many were seen.
    `first_step_s` is the part of `loop_s` between the first two waits for data. The Python
    processes that don't lead ran for `others_run_s` in all, and `others_start_up_s` of it went on
    starting up. Both include waiting for a CPU.
    """

    samples: int
    leaders: int = 1
    loop_s: float = 0.0
    worker_s: float = 0.0
    trainer: str | None = None
    gil_wait_s: float = 0.0
    gil_bound_s: float = 0.0
    gil_processes: int = 0
    saves: int = 0
    saved_s: float | None = None
    uses_collectives: int = 0
    first_step_s: float = 0.0
    others_run_s: float = 0.0
    others_start_up_s: float = 0.0


class LoaderUse(NamedTuple):
    """The PyTorch `DataLoader` that a process waited for longest. Its counts are lower bounds.

    `epoch_batches` are those of its longest epoch. `first_wait_s` and `first_batches` are of the
    first, and `first_work_s` is the loop's time between those waits. `later_work_s` is its time in
    the same stacks after them. It `keeps_file_open` if, without workers, it read on in one file
    from batch to batch. `file_limit` is how many files its process may have open.
    Batches that took several times the mean took `slow_wait_s`. If they came at regular
    intervals, `slow_every` is that interval in batches, and else 0. `overdue_s` is the wait so far
    for its latest batch, if that is far longer than any before, and else 0.
    """

    wait_s: float = 0.0
    workers: int = 0
    persistent: int = 0
    epochs: int = 0
    batches: int = 0
    epoch_batches: int = 0
    first_wait_s: float = 0.0
    first_batches: int = 0
    first_work_s: float = 0.0
    later_work_s: float = 0.0
    slow_wait_s: float = 0.0
    slow_every: int = 0
    keeps_file_open: int = 0
    file_limit: int | None = None
    overdue_s: float = 0.0

    @property
    def is_at_first_batch(self) -> bool:
        """Whether the loop has asked for only one batch, which may never have come."""
        return self.batches == 1


class MemoryLine(NamedTuple):
    """The memory that a line had gained, and that was still held at the peak."""

    function: str
    file: str
    line: int | None
    mem_bytes: int
    # How much of that it gained in the second half of the time until the peak.
    late_bytes: int = 0


# Why stacks were kept: nothing ran, no stack moved although cores were busy, or the time was up.
IDLE, FROZEN, TIME_LIMIT = "idle", "frozen", "time_limit"
# A time counts as frozen if the leaders did not move in one stretch of this share of it.
FROZEN_SHARE = 0.6


class StallStack(NamedTuple):
    """The processes of one node that had the same stack, in the stall from `from_s` to `to_s`.

    `pids` and `ranks` are numbers with spaces between them. `frames` is JSON: a list of function,
    file and line for each frame, the innermost first.
    """

    reason: str
    from_s: float
    to_s: float
    pids: str
    ranks: str
    program: str
    leads: int
    state: str
    kind: str
    call: str | None
    frames: str
