"""Why a job failed, as the end of its output tells."""

from typing import NamedTuple

JAVA_HEAP = "java_heap"
GPU_OUT_OF_MEMORY = "gpu_out_of_memory"
CRASH = "crash"
OTHER_RANK = "other_rank"


class FailureCause(NamedTuple):
    """`detail` is harmless, such as a module's name, since it is stored and mailed."""

    kind: str
    detail: str | None = None


# The log names no error, but a GPU's memory was full as the job failed.
FULL_GPU = FailureCause(GPU_OUT_OF_MEMORY, "full")
# Slurm wrote into the log that it killed the job, or one of its steps, for its memory.
MEMORY_KILL = FailureCause("out_of_memory")


class LogEnd(NamedTuple):
    """What the end of a log says. It may end in an error that no pattern knows."""

    cause: FailureCause | None = None
    has_unknown_error: bool = False
