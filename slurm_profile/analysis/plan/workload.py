"""What a workload needs, going by all of its runs and not by one alone."""

import math
from collections.abc import Callable
from typing import NamedTuple

from slurm_profile.analysis.plan import endings, parts, sizing
from slurm_profile.analysis.plan.identity import are_one_workload
from slurm_profile.model.job import TABLE, Job
from slurm_profile.slurm import states
from slurm_profile.text.words import printable

# A user who has given a workload this many different time limits works one out for each input.
_MANY_LIMITS = 4


class Need(NamedTuple):
    """The largest amount that any run needed. If that run `ran_out`, it needed more still."""

    amount: float
    run: Job
    ran_out: bool

    def sentence(self, show: Callable[[float], str]) -> str:
        verb = "ran out at" if self.ran_out else "needed"
        return f"Another run of it, job {printable(self.run.label)}, {verb} {show(self.amount)}."


def memory_need(job: Job) -> Need:
    """The most memory on one node that any run of the workload on as many nodes needed."""
    alike = (run for run in _other_runs(job) if run.nodes == job.nodes)
    run = max((job, *alike), key=sizing.node_need_bytes)
    return Need(sizing.node_need_bytes(run), run, endings.ran_out_of_memory(run))


def memory_is_sure(job: Job) -> bool:
    """Whether all the runs that `memory_need` looks at have peaks that can be trusted."""
    return not any(run.mem_doubt for run in (job, *_other_runs(job)) if run.nodes == job.nodes)


def time_need(job: Job) -> Need:
    """The longest time that a comparable run of the workload needed.

    Runs with fewer CPUs than this job needs took longer for that reason, and are left out. So are
    those that hung. A run's time includes that of its earlier attempts.
    """
    shape = shape_need(job)
    cpus = min(shape.cpus, job.cpus or shape.cpus) if shape else job.cpus or 0
    alike = [
        run
        for run in _other_runs(job)
        if (run.partition, run.nodes, run.gpus or 0) == (job.partition, job.nodes, job.gpus or 0)
        and (run.cpus or 0) >= cpus
        and (run.state == states.COMPLETED or endings.ran_out_of_time(run))
        and not endings.may_have_hung(run)
    ]
    if is_timed_for_each_run(job):
        alike = []
    history = [job, *job.other_runs]
    needs = [
        Need(
            run.allocated_s + parts.earlier_parts_s(run, history),
            run,
            run.state != states.COMPLETED,
        )
        for run in (job, *alike)
    ]
    return max(needs, key=lambda need: need.amount)


def is_timed_for_each_run(job: Job) -> bool:
    """Whether the workload's runs have limits of their own, so that one says nothing of another."""
    runs = (run for run in (job, *_other_runs(job)) if run.state == states.COMPLETED)
    return len({run.time_limit_s for run in runs}) >= _MANY_LIMITS


def had_less_memory_before(job: Job) -> bool:
    earlier = (run for run in _other_runs(job) if run.start_time < job.start_time)
    last = max(earlier, key=lambda run: run.start_time, default=job)
    return (last.node_limit_bytes or math.inf) < (job.node_limit_bytes or 0)


def shape_need(job: Job) -> sizing.Shape | None:
    """The largest shape that this job or one of its repeats needed.

    Runs of another command may use other cores, so they do not count.
    """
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
    """The workload's other runs. A request for several jobs goes by those jobs alone."""
    if job.peers is not None:
        return []
    return [run for run in job.other_runs if run.source != TABLE and are_one_workload(job, run)]
