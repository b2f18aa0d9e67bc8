"""The job's GPUs, from recordings that followed them in turn or side by side."""

from typing import Any

from slurm_profile.model.job import JobGpu
from slurm_profile.model.recording import (
    GPU_AMOUNTS,
    GPU_FIGURES,
    GPU_LEVELS,
    GPU_PROBLEM,
    LOCAL_CLUSTER,
    Gpu,
    GpuCommand,
    GpuUse,
    Recording,
    main_sharing,
)
from slurm_profile.query.merge.combine import grouped, peak_together, sum_of_all, union_s
from slurm_profile.slurm.environment import Request

_Seen = tuple[Recording, Gpu, GpuUse]


def merge_gpus(recordings: list[Recording]) -> list[JobGpu]:
    seen = [
        (recording, gpu, use)
        for recording in recordings
        for gpu in recording.gpus
        for use in recording.gpu_totals
        if use.gpu == gpu.gpu
    ]
    return [_merged(same) for same in grouped(seen, lambda each: each[1].uuid).values()]


def count_gpus(request: Request, recordings: list[Recording], gpus: list[JobGpu]) -> int | None:
    """The controller counts them only where the site accounts for them. Else the nodes do."""
    on_nodes = [
        max((n for r in on_node if (n := r.request.node_gpus) is not None), default=None)
        for on_node in grouped(recordings, lambda r: r.header.node).values()
    ]
    counted = sum_of_all(on_nodes)
    if counted and len(on_nodes) < (request.nodes or 1):
        counted = None
    if count := max(request.gpus or 0, int(counted or 0)):
        return max(count, len(gpus))
    failed = any(GPU_PROBLEM in r.named("problem") for r in recordings)
    unsure = failed and not gpus and recordings[0].header.cluster == LOCAL_CLUSTER
    if unsure or (counted is None and request.gpus is None):
        return None
    return len(gpus)


def _merged(seen: list[_Seen]) -> JobGpu:
    first, gpu, use = seen[0]
    uses = [each[2] for each in seen]
    covered_s = union_s((r.header.start_time + u.t_s - u.dt_s, u.dt_s) for r, _, u in seen)
    summed_s = sum(each.dt_s for each in uses)
    together = summed_s > 1.01 * covered_s
    # Where the driver lists no processes, the card's use has been taken as the job's.
    alone = all(
        not each.other_processes
        and (together or not each.job_processes)
        and (each.other_processes == 0 or each.own_utilization is not None)
        for each in uses
    )
    if len(seen) > 1 and summed_s:
        figures = {name: _combined(name, uses, covered_s / summed_s) for name in GPU_FIGURES}
        own = figures["own_utilization"]
        if together:  # Under MPS none of them knows its part, but between them they have all.
            own = figures["utilization"] if alone else own and min(own * summed_s / covered_s, 1)
        use = use._replace(dt_s=covered_s, **figures | {"own_utilization": own})
        if use.own_mem_bytes and all(each.own_processes is not None for each in uses):
            own_bytes = {r.path: u.own_mem_bytes for r, _, u in seen}
            peak_bytes = peak_together([each[0] for each in seen], lambda r: own_bytes[r.path])
            use = use._replace(own_mem_bytes=round(peak_bytes or 0))
    sharing = main_sharing({each[1].sharing for each in seen})
    return JobGpu(first.header.node, gpu._replace(sharing=sharing), use, alone, _commands(seen))


def _combined(name: str, uses: list[GpuUse], once: float) -> Any:
    """`once` undoes the overlap: recordings that ran together each counted the whole card."""
    values = [getattr(use, name) for use in uses]
    if name == "other_processes" and any(values):
        return max(filter(None, values))
    if None in values:
        return None
    if name in GPU_LEVELS:
        return max(values)
    if name in GPU_AMOUNTS:
        return sum(values) * once
    weighted = sum(value * use.dt_s for value, use in zip(values, uses, strict=True))
    return weighted / sum(use.dt_s for use in uses)


def _commands(seen: list[_Seen]) -> list[GpuCommand]:
    found = [command for r, gpu, _ in seen for command in r.gpu_commands if command.gpu == gpu.gpu]
    return [
        same[0]._replace(
            processes=sum(command.processes for command in same),
            mem_bytes=max(command.mem_bytes or 0 for command in same) or None,
        )
        for same in grouped(found, lambda command: command.name).values()
    ]
