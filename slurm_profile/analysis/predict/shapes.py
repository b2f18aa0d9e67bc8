"""The sizes that are worth predicting, and the request for each."""

import math
from typing import NamedTuple

from slurm_profile.analysis.plan import endings, own_settings, planner, sizing
from slurm_profile.analysis.predict.curve import still_gains
from slurm_profile.analysis.predict.evidence import Family, Point, Shape
from slurm_profile.model.job import Job
from slurm_profile.slurm.config.partitions import Partition
from slurm_profile.text.units import slurm_memory, slurm_time


class Ask(NamedTuple):
    """A request. `tasks`, `gpus` and `mem_bytes` are for each node, and `cpus` for each task."""

    partition: str | None
    nodes: int
    tasks: int | None
    cpus: int | None
    gpus: int
    mem_bytes: int | None
    time_s: float | None
    # How many threads of each core it uses, if not all.
    used_threads: int | None = None

    def refusal(self, limit: Partition | None, time_s: float) -> str | None:
        """Why a partition with these limits would refuse this request for `time_s`, or None."""
        held = (self.tasks or 1) * (self.cpus or 1), self.gpus, self.mem_bytes or 0
        return limit.refusal(self.nodes, *held, time_s) if limit else None

    @property
    def options(self) -> list[str]:
        values = {
            "partition": self.partition,
            "nodes": self.nodes,
            "ntasks-per-node": self.tasks,
            "cpus-per-task": self.cpus,
            "threads-per-core": self.used_threads,
            "gres": self.gpus and f"gpu:{self.gpus}",
            "mem": self.mem_bytes and slurm_memory(self.mem_bytes),
            "time": self.time_s and slurm_time(self.time_s),
        }
        return [f"--{name}={value}" for name, value in values.items() if value]


def used_threads(family: Family) -> int | None:
    request = family.points[-1].run.request
    return request.used_threads if request.spare_threads > 1 else None


def spans_nodes(family: Family) -> bool:
    """Whether the workload has used several nodes or tasks, or no recording says otherwise."""
    return any(
        p.shape.nodes > 1 or not p.run.recordings or _tasks(p.run) > 1 for p in family.points
    )


def shapes_on(family: Family, source: str | None, node_cpus: int | None) -> list[Shape]:
    """The shapes to predict: those that ran on `source`, and doublings up to twice the largest.

    `node_cpus` is the size of a node in the partition that is predicted for, if that is known.
    """
    ran = {point.shape for point in family.points if point.partition == source}
    curve = family.curves[source]
    low = int(min(curve))
    high = int(max(curve))
    grows = still_gains(curve) and not family.ceiling and (family.measure != "gpus" or high > 1)
    sizes = {
        *map(int, curve),
        *(1 << power for power in range(low.bit_length(), high.bit_length())),
    }
    if grows and family.can_use_more:
        sizes.add(2 * high)
    if len(curve) == 1:  # A curve of one point borrows the shape of the other partitions' curves.
        sizes |= {int(size) for other in family.curves.values() for size in other}
    widest = _widest(family, source)
    if widest.nodes == 1 and family.measure == "cpus" and len(curve) == 1:
        sizes.add(max(low // 2, 1))
    shapes = {_at_size(family, widest, size, node_cpus) for size in sizes}
    fitting = {shape for shape in ran if (shape.cpus or 0) <= (node_cpus or math.inf) * shape.nodes}
    spread = {shape for shape in shapes if shape.nodes == 1 or spans_nodes(family)}
    return sorted(
        fitting | {s for s in spread if s not in ran}, key=lambda s: (s.nodes, s.cpus or 0, s.gpus)
    )


def shape_at_nodes(family: Family, source: str | None, nodes: int, node_cpus: int | None) -> Shape:
    """The shape on `nodes` nodes, with each filled as in the workload's largest run."""
    widest = _widest(family, source)
    cpus = widest.cpus and min(math.ceil(widest.cpus / widest.nodes), node_cpus or widest.cpus)
    return Shape(nodes, cpus and cpus * nodes, math.ceil(widest.gpus / widest.nodes) * nodes)


def ask_for(family: Family, partition: str | None, shape: Shape, unfinished: list[Job]) -> Ask:
    """The request for a shape, without a time. Tasks and threads are as in the nearest run."""
    near = nearest(family, partition, shape)
    node_cpus = shape.cpus and math.ceil(shape.cpus / shape.nodes)
    tasks = per_task = None
    if node_cpus:
        known = near.run.recordings or near.run.request.tasks
        by_tasks = any(_tasks(p.run) > p.shape.nodes for p in family.points) or (
            not known and any(p.shape.nodes > 1 for p in family.points)
        )
        threads = max((near.shape.cpus or 1) // _tasks(near.run), 1) if known else 1
        if family.ceiling and _tasks(near.run) >= family.ceiling:
            threads = 1
        tasks = max(node_cpus // threads, 1) if by_tasks else 1
        per_task = node_cpus // tasks
    mem_bytes = _node_memory(family, shape, tasks or 1, unfinished)
    gpus = math.ceil(shape.gpus / shape.nodes)
    return Ask(partition, shape.nodes, tasks, per_task, gpus, mem_bytes, None, used_threads(family))


def nearest(family: Family, partition: str | None, shape: Shape) -> Point:
    """The latest of the runs that are closest to this partition and shape."""

    def distance(point: Point) -> tuple[bool, float]:
        ratio = getattr(point.shape, family.measure) / getattr(shape, family.measure)
        return point.partition != partition, abs(math.log(ratio))

    return min(family.points[::-1], key=distance)


def _widest(family: Family, source: str | None) -> Shape:
    ran = (point.shape for point in family.points if point.partition == source)
    return max(ran, key=lambda shape: (shape.nodes, getattr(shape, family.measure)))


def _at_size(family: Family, widest: Shape, size: int, node_cpus: int | None) -> Shape:
    if family.measure == "nodes":
        return Shape(size, None, 0)
    if family.measure == "gpus":
        nodes = math.ceil(size * widest.nodes / widest.gpus) if widest.nodes > 1 else 1
        cpus = widest.cpus and max(widest.cpus * size // widest.gpus, nodes)
        return Shape(nodes, cpus and min(cpus, (node_cpus or cpus) * nodes), size)
    filled = math.ceil((widest.cpus or 1) / widest.nodes)
    each = min(filled, node_cpus or filled) if widest.nodes > 1 else node_cpus or filled
    if size > each and not spans_nodes(family):
        return Shape(1, each, 0)
    nodes = math.ceil(size / each)
    return Shape(nodes, math.ceil(size / nodes) * nodes, 0)


def _node_memory(family: Family, shape: Shape, tasks: int, unfinished: list[Job]) -> int | None:
    """The memory to request on each node.

    On fewer nodes the same data must still fit, and each further task may bring its own.
    """
    runs = [point.run for point in family.points] + list(
        filter(endings.ran_out_of_memory, unfinished)
    )
    same = [run for run in runs if run.nodes == shape.nodes and run.node_peak_bytes]
    needs = []
    for run in same or runs:
        held_bytes = 0.0
        # Its peak may be too low, or that of a part of the work, so ask for no less than it had.
        if run.mem_doubt or run.attempt or run.killed_steps or planner.held_by_script(run):
            held_bytes = (run.node_limit_bytes or 0) / sizing.MEMORY_HEADROOM
        if peak_bytes := max(
            sizing.node_need_bytes(run), held_bytes, own_settings.least_mem_bytes(run)
        ):
            nodes = sizing.used_nodes(run)
            more = max(nodes / shape.nodes, tasks * nodes / _tasks(run), 1)
            needs.append((more, peak_bytes * more, run))
    if not needs:
        return None
    # Trust the runs whose memory had to be scaled the least.
    least = min(more for more, _, _ in needs)
    _, need_bytes, run = max((n for n in needs if n[0] == least), key=lambda need: need[1])
    return sizing.with_memory_headroom(need_bytes, run)


def _tasks(run: Job) -> int:
    need = sizing.needed_shape(run)
    return need.tasks if need else run.request.tasks or run.nodes or 1
