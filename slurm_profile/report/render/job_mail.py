"""The mail about one job, and that about a whole array. Charts load only where they are drawn."""

from slurm_profile.analysis.evidence.failure import failure_of
from slurm_profile.model.job import Job
from slurm_profile.model.public import public_job
from slurm_profile.report.render.mail import PAGE_IS_ATTACHED, Email, pictures_of, portal_link
from slurm_profile.report.views.job.facts import show_cost
from slurm_profile.report.views.job.summary import subject, verdict_of
from slurm_profile.report.views.workflow.array import array_view
from slurm_profile.settings.loading import Settings
from slurm_profile.store.last_lines import read_last_lines
from slurm_profile.store.layout import safe_name
from slurm_profile.system.privilege import own_name
from slurm_profile.text.units import show_carbon
from slurm_profile.text.words import natural_order

_MOST_PICTURES = 6


def job_mail(job: Job, settings: Settings, drawn: bool = True) -> Email:
    """The mail about a job.

    If `drawn` is false it has no charts and no page, and takes a fifth of the memory to make.
    """
    job = _for_mail(job, settings)
    verdict = verdict_of(job, settings)
    mail = Email(subject(job, verdict.findings, settings), verdict)
    mail = mail._replace(link=portal_link(settings, "jobs", job.label) if job.on_slurm else None)
    cost = "" if job.running or job.elapsed_s is None else f"It cost {show_cost(job, settings)}. "
    if (grams := settings.carbon.grams(job.energy_j)) is not None and cost:
        cost += f"That is {show_carbon(grams)}, from the energy of its {job.energy_of}. "
    if not drawn:
        return mail._replace(closing=f"{cost}For charts: `profjob report {job.label}`")
    from slurm_profile.report.render.page import job_page
    from slurm_profile.report.views.charts.job import job_charts

    charts = job_charts(job) if job.recordings else []
    return mail._replace(
        page=(f"profjob-{safe_name(job.label)}.html", job_page(job, settings, charts, verdict)),
        pictures=pictures_of(charts[:_MOST_PICTURES]),
        closing=cost + PAGE_IS_ATTACHED,
    )


def array_mail(
    label: str, name: str, tasks: list[Job], size: int | None, settings: Settings
) -> Email:
    from slurm_profile.report.render.page import array_page
    from slurm_profile.report.views.charts.array import array_charts

    tasks = sorted(
        (_for_mail(task, settings) for task in tasks), key=lambda task: natural_order(task.label)
    )
    view = array_view(label, name, tasks, size, settings)
    charts = array_charts(tasks)
    page = array_page(view, tasks)
    return Email(
        view.subject,
        view.verdict,
        view.main_tables,
        pictures_of(charts),
        f"{view.cost}For one task's curves: `profjob report {tasks[0].label}`",
        (f"profjob-{safe_name(label)}.html", page),
        link=portal_link(settings, "jobs", label),
    )


def _for_mail(job: Job, settings: Settings) -> Job:
    """The job without its command's arguments, unless the settings keep them.

    A mail is read by servers, and by anyone to whom it is forwarded.
    """
    return job if settings.mail.keep_arguments else public_job(job)


def with_own_last_lines(mail: Email, job: Job, settings: Settings) -> Email:
    """Add the end of a failed job's output, if the settings ask for it and the job is our own."""
    count = settings.mail.output_lines
    failure = failure_of(job)
    if not (count and failure and job.user == own_name()):
        return mail
    return mail._replace(last_lines=read_last_lines(failure.files, count))
