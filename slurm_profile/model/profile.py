"""The rows of a recording's profile. Its longer lists are in a separate file."""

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
# A clock counts either the time that threads spent on a CPU, or all of the time that passed.
CPU, WALL = "cpu", "wall"
# The sources of a profile: the kernel's samples of native code, and Python's stacks.
NATIVE, PYTHON_STACKS = "native", "python"
# The `kind` of the details that say what a profile lacks, and their keys.
PROFILE, NO_SAMPLES, NO_NAMES, NO_STACKS = "profile", "samples", "names", "stacks"
UNKNOWN_PYTHON = "release"


class TimeUse(NamedTuple):
    """The seconds that one source measured for one process, kind of activity and place.

    The rows of one source and clock never overlap, so they add up to all that it measured. Two
    sources may describe the same seconds. A field is None where the source does not break its
    time down that way, and in the row for the rest of it.
    """

    source: str
    clock: str
    seconds: float
    process: int | None = None
    kind: str | None = None
    function: str | None = None
    file: str | None = None
    line: int | None = None


class Sampling(NamedTuple):
    """How many samples of native code were taken, and the user time that they stand for.

    `polled_s` is kernel time that counts for the kind of code that polled. From `polling_from_s`
    to `polling_to_s` was the longest stretch in which MPI polled and no process did any work.
    """

    samples: int
    user_s: float
    polled_s: float = 0.0
    polling_from_s: float = 0.0
    polling_to_s: float = 0.0


class Rank(NamedTuple):
    """One of the `size` processes of an MPI run. Runs that overlap differ in their `world`.

    Its main thread ran or was ready to run for `running_s`, of which `useful_s` was outside MPI.
    Its time by kind is in the `TimeUse` rows that have the same `process`.
    """

    rank: int
    size: int
    world: int
    samples: int
    start_s: float
    elapsed_s: float
    running_s: float
    useful_s: float
    process: int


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


class LoneTask(NamedTuple):
    """One of the `tasks` that one `srun` or `mpirun`, named by `launch`, has started.

    `checksum` is the same for tasks that had the same commands, environment, folder and open
    files. The amounts are those of the last look at the task, so they may be a little low.
    """

    launch: str
    task: int
    tasks: int
    checksum: int
    elapsed_s: float
    cpu_s: float
    read_bytes: float
    written_bytes: float
