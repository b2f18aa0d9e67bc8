"""The mail about one job."""

from dataclasses import replace

from slurm_profile.model.job import Job
from slurm_profile.report.render.mail import Email, Picture
from slurm_profile.report.views import job as job_view
from slurm_profile.report.views import job_facts
from slurm_profile.report.views.parts import verdict_of
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states
from slurm_profile.store.layout import safe_name
from slurm_profile.text.units import show_duration

_MOST_NAME_CHARACTERS = 60
_MOST_PICTURES = 6


def job_title(label: str, name: str, kind: str = "Job") -> str:
    short = name if len(name) <= _MOST_NAME_CHARACTERS else name[:_MOST_NAME_CHARACTERS] + "…"
    return f"{kind} {label} ({short})"


def in_subject(sentence: str) -> str:
    first = sentence[0].lower() if sentence[1:2].islower() else sentence[0]
    return first + sentence[1:].rstrip(".")


def job_mail(job: Job, settings: Settings, drawn: bool = True) -> Email:
    """Unless it is `drawn` it has no charts and no page, and takes a fifth of the memory."""
    verdict = verdict_of(job, settings)
    mail = Email(
        subject=f"{job_title(job.label, job.name)} {job.state}{_verdict(job, verdict.headline)}",
        about=" · ".join([f"Job {job.label}", job.name, *verdict.about]),
        headline=verdict.headline,
        paragraphs=list(filter(None, [verdict.gpu_verdict])),
        notes=job.notes,
        findings=verdict.findings,
        gauges=verdict.gauges,
        request=verdict.request,
        closing=f"It cost {job_facts.show_cost(job, settings)}. ",
    )
    if job.running or job.elapsed_s is None:
        mail = replace(mail, closing="")
    if not drawn:
        return replace(mail, closing=f"{mail.closing}For charts: `profjob report {job.label}`")
    from slurm_profile.report.render.charts.figure import to_png
    from slurm_profile.report.render.charts.job import job_charts
    from slurm_profile.report.render.page import job_page

    charts = job_charts(job) if job.recordings else []
    return replace(
        mail,
        page=(f"profjob-{safe_name(job.label)}.html", job_page(job, settings, charts, verdict)),
        pictures=[Picture(c.title, to_png(c), c.caption) for c in charts[:_MOST_PICTURES]],
        closing=f"{mail.closing}The full page is attached: open it in a browser.",
    )


def _verdict(job: Job, headline: str) -> str:
    """What follows the state in a subject."""
    if headline != f"The job {job_view.ending(job)}.":
        text = headline.removeprefix("The job completed").lstrip(",. ").removeprefix("and ")
        return f": {in_subject(text)}"
    code = f", exit code {job.exit_code}" if job.state == states.FAILED and job.exit_code else ""
    known = job.elapsed_s is not None
    return f" {'for' if job.running else 'after'} {show_duration(job.elapsed_s)}{code}" * known
