"""The planner's request for a workload's last run, so that `advise` offers the same as `show`."""

import dataclasses

from slurm_profile.analysis.findings import judgement_of
from slurm_profile.analysis.plan import endings, form
from slurm_profile.analysis.plan.needs import MEMORY, TIME
from slurm_profile.analysis.predict.evidence import Evidence, Planned, Shape
from slurm_profile.model.activity import ActivityReader
from slurm_profile.model.job import TABLE, Job
from slurm_profile.settings.loading import Settings
from slurm_profile.text.durations import parse_slurm_time
from slurm_profile.text.units import parse_slurm_memory


def last_run(evidence: Evidence) -> Job | None:
    """The run whose next request counts: the latest, or a later one that ran out of something.

    It is None if the prediction is not for the work of one whole job on Slurm.
    """
    latest = evidence.latest
    if latest.source == TABLE or latest.projection or not latest.on_slurm or "#" in latest.label:
        return None
    later = [
        run
        for run in evidence.unfinished
        if run.start_time > latest.start_time and run.partition == latest.partition
        if endings.ran_out_of_memory(run) or endings.ran_out_of_time(run)
    ]
    return max(later, key=lambda run: run.start_time, default=latest)


def with_plan(evidence: Evidence, job: Job, settings: Settings, read: ActivityReader) -> Evidence:
    """The evidence, with the next request of `job`, which knows its other runs."""
    wishes = judgement_of(job, settings, read).wishes
    size = form.changed_size(job, wishes.changes)
    request = wishes.kept | wishes.changes
    planned = Planned(
        job.partition,
        Shape(size.nodes, size.tasks * size.cpus_per_task, size.gpus),
        parse_slurm_memory(request.get(MEMORY, "")),
        parse_slurm_time(request.get(TIME, "")),
    )
    return dataclasses.replace(evidence, planned=planned)
