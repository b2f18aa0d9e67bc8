"""What a workload needs, going by all of its runs and not by one alone."""

from collections.abc import Callable
from typing import NamedTuple

from slurm_profile.analysis.plan import sizing
from slurm_profile.analysis.plan.identity import are_one_workload
from slurm_profile.model.job import TABLE, Job
from slurm_profile.slurm import states
from slurm_profile.text.words import printable


class Need(NamedTuple):
    """The most that a run needed. One that `ran_out` needed more than this."""

    amount: float
    run: Job
    ran_out: bool

    def sentence(self, show: Callable[[float], str]) -> str:
        verb = "ran out at" if self.ran_out else "needed"
        return f"Another run of it, job {printable(self.run.label)}, {verb} {show(self.amount)}."


def memory_need(job: Job) -> Need:
    """On one node."""
    alike = (run for run in _other_runs(job) if run.nodes == job.nodes)
    run = max((job, *alike), key=sizing.node_need_bytes)
    return Need(sizing.node_need_bytes(run), run, sizing.ran_out_of_memory(run))


def memory_is_sure(job: Job) -> bool:
    """Whether no run that counts for its memory may have been measured too low."""
    return not any(run.mem_doubt for run in (job, *_other_runs(job)) if run.nodes == job.nodes)


def time_need(job: Job) -> Need:
    """Runs on less than this job needs took longer for that reason, and are left out."""
    shape = shape_need(job)
    cpus = min(shape.cpus, job.cpus or shape.cpus) if shape else job.cpus or 0
    alike = [
        run
        for run in _other_runs(job)
        if (run.partition, run.nodes, run.gpus or 0) == (job.partition, job.nodes, job.gpus or 0)
        and (run.cpus or 0) >= cpus
        and run.state in (states.COMPLETED, states.TIMEOUT)
    ]
    needs = [Need(run.allocated_s, run, run.state == states.TIMEOUT) for run in (job, *alike)]
    return max(needs, key=lambda need: need.amount)


def shape_need(job: Job) -> sizing.Shape | None:
    """Another command may well use other cores, so only this one's runs count."""
    if (shape := sizing.needed_shape(job)) is None:
        return None
    others = filter(None, map(sizing.needed_shape, repeats_of(job)))
    return max([shape, *others], key=lambda each: each.cpus)


def repeats_of(job: Job) -> list[Job]:
    """The other completed runs of the same command, with the same labels and resources."""

    def setting(run: Job) -> tuple[object, ...]:
        held = run.cluster, run.partition, run.nodes, run.cpus, run.gpus
        return run.command, run.parameters, len(run.steps), *held

    return [
        run
        for run in _other_runs(job)
        if run.state == states.COMPLETED and not run.cut_short and setting(run) == setting(job)
    ]


def _other_runs(job: Job) -> list[Job]:
    return [run for run in job.other_runs if run.source != TABLE and are_one_workload(job, run)]
