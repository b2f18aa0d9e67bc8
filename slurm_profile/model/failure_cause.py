"""Why a job failed, as the end of its output tells."""

from typing import NamedTuple

JAVA_HEAP = "java_heap"
GPU_OUT_OF_MEMORY = "gpu_out_of_memory"


class FailureCause(NamedTuple):
    """`detail` is harmless, such as a module's name, since it is stored and mailed."""

    kind: str
    detail: str | None = None
