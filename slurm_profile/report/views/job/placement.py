"""One node's sockets, NUMA nodes and cores, with the job's threads and GPUs on them."""

from typing import NamedTuple

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job
from slurm_profile.model.recording import Core, ThreadPlace
from slurm_profile.query.jobs.placement import placement_of
from slurm_profile.text.units import show_percent


class CoreCell(NamedTuple):
    """One core with the job's threads on it. `place` chooses the colour of their task."""

    core: int
    threads: list[str]
    note: str
    place: int


class Domain(NamedTuple):
    """A NUMA node."""

    number: int
    cores: list[CoreCell]
    gpus: list[str]


class Placement(NamedTuple):
    sockets: dict[int, list[Domain]]
    remark: str


def placement_view(job: Job) -> Placement | None:
    if not (found := placement_of(job)):
        return None
    node, cores, threads = found
    on_cores = grouped(threads, lambda thread: thread.core)
    places = {pid: place for place, pid in enumerate(dict.fromkeys(t.pid for t in threads))}
    gpus = [gpu for gpu in job.gpu_uses if gpu.node == node and gpu.gpu.socket is not None]
    keys = {(core.socket, core.numa_node) for core in cores}
    keys |= {(gpu.gpu.socket or 0, gpu.gpu.numa_node or 0) for gpu in gpus}
    sockets: dict[int, list[Domain]] = {}
    for socket, number in sorted(keys):
        cells = [
            _cell(c, on_cores.get(c.core, []), places) for c in cores if c[1:] == (socket, number)
        ]
        names = [f"{g.name or 'GPU'} {g.gpu.uuid[:12]}" for g in gpus if g.gpu.numa_node == number]
        sockets.setdefault(socket, []).append(Domain(number, cells, names))
    remark = (
        f"The cores that it could use on {node}, and its busy threads at one moment of full work."
    )
    if free := sum(thread.cores > 1 for thread in threads):
        remark += f" Of those {len(threads):,}, {free:,} may move to other cores."
    return Placement(sockets, remark)


def _cell(core: Core, threads: list[ThreadPlace], places: dict[int, int]) -> CoreCell:
    names = [t.name if t.task is None else f"task {t.task}" for t in threads]
    notes = [
        f"{t.name}, thread {t.thread} of process {t.pid}: {show_percent(t.busy_share)} busy"
        for t in threads
    ]
    return CoreCell(
        core.core, names, "; ".join(notes) or "idle", places[threads[0].pid] if threads else 0
    )
