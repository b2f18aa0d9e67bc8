"""What a finding says that the next run needs. Only the planner turns that into options."""

from typing import NamedTuple

# The resources, by the names of the options that ask for them.
MEMORY = "mem"
TIME = "time"
CORES = "cpus-per-task"
TASKS = "ntasks"
NODES = "nodes"
GPUS = "gpus"


class Needs(NamedTuple):
    """Amounts have no headroom. Memory is that of one node."""

    # The resources that it ran out of, before it showed how much it needs.
    ran_out_of: tuple[str, ...] = ()
    least_mem_bytes: float | None = None
    least_time_s: float | None = None
    # It had far more of these than it and its other runs used: `MEMORY`, `TIME` or both.
    spare: tuple[str, ...] = ()
    # So many would be enough.
    nodes: int | None = None
    tasks: int | None = None
    cpus_per_task: int | None = None
    gpus: int | None = None
    # These must not be cut, since the fix will put them to use.
    keep: tuple[str, ...] = ()
    # It was idle or hung at its end, or is a session that is meant to last until its limit.
    was_idle: bool = False
    is_session: bool = False
    # What the fix changes in the program: the workers of each task, and by what factor they
    # multiply its memory; a lower number of threads; and Java's heap.
    workers: int | None = None
    # The cores that a task's workers keep busy, if that is not one for each.
    worker_cores: int | None = None
    mem_factor: float = 1
    threads: int | None = None
    heap_bytes: int | None = None
    # The fix gives `srun` the job's CPUs for each task.
    srun_cpus: bool = False
    # By what factor the fix multiplies the memory that an `srun` gives its own step.
    step_mem_factor: int = 1

    @property
    def raised(self) -> set[str]:
        """The resources of which it asks for more."""
        names = set(self.ran_out_of)
        if self.least_mem_bytes or self.heap_bytes or self.workers:
            names.add(MEMORY)
        if self.least_time_s:
            names.add(TIME)
        if self.workers:
            names.add(CORES)
        return names

    @property
    def enough(self) -> dict[str, int]:
        counts = {NODES: self.nodes, TASKS: self.tasks, CORES: self.cpus_per_task, GPUS: self.gpus}
        return {name: count for name, count in counts.items() if count is not None}

    @property
    def lowered(self) -> set[str]:
        """The resources of which it could do with less."""
        return {*self.spare, *self.enough}
