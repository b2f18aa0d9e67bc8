"""The job's GPUs, from recordings that followed them in turn or side by side."""

from slurm_profile.model.arithmetic import grouped, sum_of_all
from slurm_profile.model.job import JobGpu
from slurm_profile.model.metrics import GPU
from slurm_profile.model.recording import (
    GPU_PROBLEM,
    LOCAL_CLUSTER,
    Gpu,
    GpuCommand,
    Recording,
    main_sharing,
)
from slurm_profile.model.usage import GPUS, GpuUse
from slurm_profile.query.jobs.merge.combine import labelled_use, peak_together
from slurm_profile.slurm.environment import Request

_Seen = tuple[Recording, Gpu, GpuUse]


def merge_gpus(recordings: list[Recording]) -> list[JobGpu]:
    seen = [
        (recording, gpu, use)
        for recording in recordings
        for gpu in recording.gpus
        for use in recording.labelled[GPU.name]
        if use[0] == gpu.gpu
    ]
    return [_merged(same) for same in grouped(seen, lambda each: each[1].uuid).values()]


def count_gpus(request: Request, recordings: list[Recording], gpus: list[JobGpu]) -> int | None:
    """How many GPUs the job had, by Slurm or else by the nodes' recordings.

    Slurm's controller counts them only where the site accounts for GPUs.
    """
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
    first, gpu, _ = seen[0]
    uses = [each[2] for each in seen]
    use = labelled_use(GPUS, [(r, each) for r, _, each in seen])
    covered_s = use.dt_s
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
        own = use.own_utilization
        if together:  # Under MPS none of them knows its part, but between them they have all.
            own = use.utilization if alone else own and min(own * summed_s / covered_s, 1)
        use = use._replace(own_utilization=own)
        if use.own_mem_bytes and all(each.own_processes is not None for each in uses):
            own_bytes = {r.path: u.own_mem_bytes for r, _, u in seen}
            peak_bytes = peak_together([each[0] for each in seen], lambda r: own_bytes[r.path])
            use = use._replace(own_mem_bytes=round(peak_bytes or 0))
    sharing = main_sharing({each[1].sharing for each in seen})
    return JobGpu(first.header.node, gpu._replace(sharing=sharing), use, alone, _commands(seen))


def _commands(seen: list[_Seen]) -> list[GpuCommand]:
    found = [command for r, gpu, _ in seen for command in r.gpu_commands if command.gpu == gpu.gpu]
    return [
        same[0]._replace(
            processes=sum(command.processes for command in same),
            mem_bytes=max(command.mem_bytes or 0 for command in same) or None,
        )
        for same in grouped(found, lambda command: command.name).values()
    ]
