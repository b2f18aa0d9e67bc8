"""The row of a task that showed no sign of sharing its step's work with the other tasks."""

from typing import NamedTuple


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
