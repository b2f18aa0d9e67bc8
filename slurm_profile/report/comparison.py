"""Gather a comparison from the jobs that a user has chosen."""

import time
from collections.abc import Sequence

from slurm_profile.analysis.compare.comparison import Comparison, compare
from slurm_profile.model.job import Job
from slurm_profile.query.jobs.merge.job import runs_of
from slurm_profile.settings.loading import Settings


def comparison_of(
    chosen: Sequence[Sequence[Job]],
    named: Sequence[Job],
    settings: Settings,
    by: str | None,
    baseline: str | None,
) -> Comparison:
    """Compare the chosen runs.

    `chosen` has the jobs of each id that was given, and `named` the runs of a name.
    """
    runs = [*(run for jobs in chosen for job in jobs for run in runs_of(job, time.time())), *named]
    runs = list(
        {run.recordings[0].path if run.recordings else run.identity: run for run in runs}.values()
    )
    comparison = compare(runs, settings, by, baseline)
    unlike = len({run.command for run in runs}) > 1 and len(runs) == len(chosen)
    if unlike and len(comparison.groups) == 1 and not (by or baseline):
        return compare(runs, settings, "job")
    return comparison
