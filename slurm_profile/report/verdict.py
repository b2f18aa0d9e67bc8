"""What a page, a mail and the terminal all say first of a job."""

from typing import NamedTuple

from slurm_profile.analysis.findings import Finding, findings_of
from slurm_profile.analysis.request import next_request
from slurm_profile.config import Settings
from slurm_profile.jobs.model import Job
from slurm_profile.report import wording


class Verdict(NamedTuple):
    headline: str
    gpu_verdict: str | None
    about: list[str]
    findings: list[Finding]
    gauges: list[wording.Gauge]
    request: list[str]


def verdict_of(job: Job, settings: Settings) -> Verdict:
    findings = findings_of(job, settings)
    headline = wording.headline(job, findings, settings.thresholds)
    return Verdict(
        headline=headline,
        gpu_verdict=wording.gpu_verdict(job, findings, headline),
        about=[wording.ending(job), *wording.place(job)],
        findings=findings,
        gauges=wording.gauges(job),
        request=[] if job.running else next_request(job, findings),
    )
