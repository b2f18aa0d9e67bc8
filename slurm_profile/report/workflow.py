"""Gather the workflow that a job belongs to."""

from collections import Counter
from collections.abc import Sequence

from slurm_profile.analysis.workflow.findings import workflow_findings
from slurm_profile.analysis.workflow.review import Workflow, review_workflow
from slurm_profile.errors import ProfjobError
from slurm_profile.model.job import Job
from slurm_profile.model.row import JobRow
from slurm_profile.query.jobs.activity import read_activity
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.query.jobs.workflow import NearbyJobs
from slurm_profile.report.views.parts import Verdict
from slurm_profile.report.views.workflow.summary import verdict_of
from slurm_profile.text.units import DAY_S
from slurm_profile.text.words import printable

_MOST_OTHER_RUNS = 1000


def workflow_of(job: Job, label: str, finder: Finder) -> tuple[Workflow, Verdict]:
    """Review a job's workflow. `label` is the id by which the user asked for the job."""
    settings = finder.settings
    if not job.on_slurm:
        raise ProfjobError(
            f"job {printable(job.label)} did not run under Slurm, so it is in no workflow\n"
            f"`profjob show {printable(job.label)}` has its commands."
        )
    near = NearbyJobs(job, finder)

    def load(rows: Sequence[JobRow]) -> dict[tuple[str, int], Job]:
        """The whole jobs. One that has a request of its own is judged with its other runs."""
        jobs = near.load(rows)
        alone = {key: each for key, each in jobs.items() if not each.shares_request}
        known = finder.with_other_runs(list(alone.values()), _MOST_OTHER_RUNS)
        jobs |= dict(zip(alone, known, strict=True))
        for array in _repeated_arrays(near.rows, rows):
            tasks = finder.array_tasks(array)
            jobs |= {(t.label, t.attempt): t for t in tasks if (t.label, t.attempt) in jobs}
        return jobs

    workflow = review_workflow(
        job.label, near.rows, load, near.unstarted_after, settings, read_activity
    )
    if workflow is None:
        raise ProfjobError(
            f"it is unknown when job {printable(job.label)} ran\n"
            "Import it with the columns that `profjob import --columns` prints."
        )
    for refusal in near.refusals:
        workflow.notes.append(f"{refusal} So jobs that were not recorded or imported are missing.")
    if workflow.submitted < near.since + DAY_S or workflow.nodes[-1].ended > near.until - DAY_S:
        workflow.notes.append(f"Jobs more than two weeks from job {job.label} are left out.")
    return workflow, verdict_of(workflow, label, workflow_findings(workflow, settings))


def _repeated_arrays(near: Sequence[JobRow], wanted: Sequence[JobRow]) -> set[str]:
    """The wanted arrays whose name another array has too, so that each may be a part of that."""
    arrays = {(row.name, row.label.partition("_")[0]) for row in near if "_" in row.label}
    counts = Counter(name for name, _ in arrays)
    return {r.label.partition("_")[0] for r in wanted if "_" in r.label and counts[r.name] > 1}
