"""Slurm's own steps of a job, from what the agent saw of them on each node."""

from slurm_profile.model.arithmetic import grouped, sum_of_all, union_s
from slurm_profile.model.job import StepLine
from slurm_profile.model.recording import Recording, StepUse

# The nodes' clocks differ, so steps that follow each other may seem to overlap by this much.
_OVERLAP_S = 1
_OVERLAP_SHARE = 0.05


def slurm_steps(recordings: list[Recording]) -> tuple[StepLine, ...]:
    seen = [(r, use) for r in recordings for use in r.steps]
    seen.sort(key=lambda pair: pair[0].header.start_time + pair[1].start_s)
    return tuple(map(_line, grouped(seen, lambda pair: pair[1].step).values()))


def ran_side_by_side(recordings: list[Recording]) -> bool:
    """Whether two of the steps that srun started ran at the same time."""
    spans = [(r.header.step, r.header.start_time, r.status.elapsed_s) for r in recordings]
    for r in recordings:
        spans += [(use.step, r.header.start_time + use.start_s, use.elapsed_s) for use in r.steps]
    by_step = grouped((span for span in spans if span[0].isdecimal()), lambda span: span[0])
    each_s = [union_s(span[1:] for span in same) for same in by_step.values()]
    all_s = union_s(span[1:] for same in by_step.values() for span in same)
    return sum(each_s) - all_s > max(_OVERLAP_S, _OVERLAP_SHARE * all_s)


def _line(seen: list[tuple[Recording, StepUse]]) -> StepLine:
    # After a restart of the agent, a node has a second recording of the same step.
    nodes = [
        [use for _, use in same] for same in grouped(seen, lambda p: p[0].header.node).values()
    ]
    peaks = [max(use.mem_bytes or 0 for use in uses) or None for uses in nodes]
    return StepLine(
        step=seen[0][1].step,
        command=next((use.command for _, use in seen if use.command), None),
        state=None,
        exit_code=None,
        tasks=sum(max(use.tasks for use in uses) for uses in nodes),
        elapsed_s=union_s((r.header.start_time + use.start_s, use.elapsed_s) for r, use in seen),
        cpu_s=sum_of_all(use.cpu_s for _, use in seen),
        mem_bytes=sum(filter(None, peaks)) if all(peaks) else None,
    )
