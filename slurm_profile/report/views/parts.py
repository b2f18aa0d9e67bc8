"""What a page, a mail and the terminal all say first of a job."""

from typing import NamedTuple

from slurm_profile.analysis.findings import Finding, findings_of
from slurm_profile.analysis.request import next_request
from slurm_profile.model.job import Job
from slurm_profile.query.activity import read_activity
from slurm_profile.report.views import job as job_view
from slurm_profile.settings.loading import Settings


class Verdict(NamedTuple):
    headline: str
    gpu_verdict: str | None
    about: list[str]
    findings: list[Finding]
    gauges: list[job_view.Gauge]
    request: list[str]


def verdict_of(job: Job, settings: Settings) -> Verdict:
    findings = findings_of(job, settings, read_activity)
    headline = job_view.headline(job, findings, settings.thresholds)
    return Verdict(
        headline=headline,
        gpu_verdict=job_view.gpu_verdict(job, findings, headline),
        about=[job_view.ending(job), *job_view.place(job)],
        findings=findings,
        gauges=job_view.gauges(job),
        request=[] if job.running else next_request(job, findings),
    )
