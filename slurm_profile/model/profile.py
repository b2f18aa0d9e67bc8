"""Where CPU time went, as a recording has it. Longer lists lie in a file of their own."""

from typing import NamedTuple

PROGRAM, PYTHON, MATH, MPI, THREAD_WAIT = "program", "python", "math", "mpi", "thread_wait"
GPU_DRIVER, IO, MEMORY, KERNEL, OTHER = "gpu_driver", "io", "memory", "kernel", "other"
# Each kind of code, and its name in a sentence.
KINDS = {
    PROGRAM: "the program's own code",
    PYTHON: "the Python interpreter",
    MATH: "math libraries",
    MPI: "MPI",
    THREAD_WAIT: "waiting threads",
    GPU_DRIVER: "the GPU's driver",
    IO: "I/O and compression",
    MEMORY: "copying and allocating memory",
    KERNEL: "the kernel",
    OTHER: "other code",
}
# The kind of a recording's details, and their keys: why there are no samples, names or stacks.
PROFILE, NO_SAMPLES, NO_NAMES, NO_STACKS = "profile", "samples", "names", "stacks"


class Sampling(NamedTuple):
    """How much was sampled: `user_s` natively, and `python_s` as Python stacks.

    `polled_s` is kernel time that counts for the kind that polled. From `polling_from_s` to
    `polling_to_s` was the longest time in which MPI polled, and nothing showed any work.
    """

    samples: int
    user_s: float
    polled_s: float
    python_s: float
    polling_from_s: float
    polling_to_s: float


class KindUse(NamedTuple):
    kind: str
    cpu_s: float


class Rank(NamedTuple):
    """One of the `size` processes of an MPI run. Runs that overlap differ in their `world`.

    Its main thread ran or was ready to for `running_s`, of which `useful_s` outside MPI.
    """

    rank: int
    size: int
    world: int
    samples: int
    start_s: float
    elapsed_s: float
    running_s: float
    useful_s: float
    program_s: float
    python_s: float
    math_s: float
    mpi_s: float
    thread_wait_s: float
    gpu_driver_s: float
    io_s: float
    memory_s: float
    kernel_s: float
    other_s: float

    @property
    def by_kind(self) -> dict[str, float]:
        return dict(zip(KINDS, self[-len(KINDS) :], strict=True))


class Hotspot(NamedTuple):
    """A native function's own time. Code without a name has that of its library.

    `reference` is 1 in reference BLAS or LAPACK. Of its time, `scalar_s` was in simple loops over
    one number at a time, and `sse_s` in SSE's vectors; both were built for CPUs without AVX.
    """

    function: str
    library: str
    kind: str
    cpu_s: float
    file: str | None = None
    line: int | None = None
    reference: int = 0
    scalar_s: float = 0.0
    sse_s: float = 0.0


class PythonHotspot(NamedTuple):
    """A Python function's time, with its comprehensions and native code, and its hottest line.

    For the user's own code, `inside_s` also has the installed packages that it called.
    """

    function: str
    file: str
    line: int | None
    cpu_s: float
    inside_s: float = 0.0
