"""The mail for each kind of notice."""

import time
from typing import Any

from slurm_profile.model.job import Job
from slurm_profile.query.jobs.merge.cause import with_kept_cause
from slurm_profile.report.render.job_mail import array_mail, job_mail
from slurm_profile.report.render.mail import Email, portal_link
from slurm_profile.report.views.parts import Verdict, job_title
from slurm_profile.settings.loading import Settings
from slurm_profile.site.mailer import notice_jobs
from slurm_profile.site.mailer.notices import BEGAN, REQUEUED, TIME_LIMIT, Notice
from slurm_profile.slurm import states
from slurm_profile.store.causes import kept_log_end
from slurm_profile.store.last_lines import kept_last_lines
from slurm_profile.store.user_folders import looks_unmounted
from slurm_profile.text.durations import parse_slurm_time
from slurm_profile.text.units import parse_count, show_duration

# Slurm tells of a job's end before it runs the epilog, so the last recordings are yet to come.
WAIT_S = 30
# With no sign of a recording after this long, there will be none. Accounting lags about as long.
BRIEF_WAIT_S = 6
# The agent has a job's log read once Slurm has told it of the failure.
CAUSE_WAIT_S = 10
# A notice that has queued this long, as behind an sacct that hangs, is answered without sacct.
BACKLOG_S = 300


def mail_for(notice: Notice, settings: Settings) -> Email | None:
    """The mail for a notice, or None if it is worth waiting for more data."""
    mail = _mail_of_kind(notice, settings)
    root = settings.site.store
    if mail is None or not notice.is_end or not root or not looks_unmounted(root):
        return mail
    note = f"The site's store, {root}, looks unmounted, so no recording could be read."
    return _saying(mail, paragraphs=[*mail.verdict.paragraphs, note])


def _mail_of_kind(notice: Notice, settings: Settings) -> Email | None:
    if not notice.label or not (notice.is_end or notice.event.startswith("Reached")):
        is_linked = notice.label and notice.event == BEGAN
        link = portal_link(settings, "jobs", notice.label) if is_linked else None
        return bare_mail(notice)._replace(link=link)
    root = settings.site.store or ""
    age_s = time.time() - notice.time
    if _cancelled_waiting(notice) and not notice.whole_array:
        return bare_mail(notice)
    if notice.whole_array:
        return _of_array(notice, settings, root, age_s) if notice.is_end else bare_mail(notice)
    job = notice_jobs.recorded_job(notice, root)
    if not notice.is_end:
        return _near_limit(notice, job, settings)
    return _of_ended_job(notice, job, settings, age_s)


def _of_ended_job(
    notice: Notice, job: Job | None, settings: Settings, age_s: float
) -> Email | None:
    """The mail about a job's end, from its recordings (`job`) or accounting. None to wait."""
    is_complete = job is not None and notice_jobs.is_complete(job)
    if not is_complete and age_s < (WAIT_S if job else BRIEF_WAIT_S):
        return None
    if (job is None or job.cpu_s is None) and age_s < BACKLOG_S:
        known = notice_jobs.accounted_attempt(notice, settings)
        if known and _is_accounting_behind(known, age_s):
            return None
        if known and job is None:
            job = known
        elif known and job and known.cpu_s is not None:
            job = _with_recorded_peak(known, job)
    if job is None:
        return bare_mail(notice)
    return _report(notice, job, settings, age_s)


def _is_accounting_behind(accounted: Job, age_s: float) -> bool:
    """Whether accounting may soon know more of a job that ended `age_s` ago."""
    if accounted.running:
        return age_s < WAIT_S
    return accounted.cpu_s is None and age_s < BRIEF_WAIT_S


def _report(notice: Notice, job: Job, settings: Settings, age_s: float) -> Email | None:
    """The full report of an ended job, or None while its last lines of output are awaited."""
    job = notice_jobs.with_other_runs(job, notice, settings.site.store or "")
    # Slurm's id and state for the task overrule what the recording has made of them.
    job = job._replace(
        label=job.label if "+" in job.label else notice.label, name=notice.name or job.name
    )
    if job.running and notice.state in states.FINAL:
        job = job._replace(state=notice.state, exit_code=notice.exit_code)
    wants_lines = settings.mail.output_lines and job.state in states.WENT_WRONG and job.by_agent
    lines = kept_last_lines(job.recordings) if wants_lines else {}
    if lines is None and age_s < WAIT_S:
        return None
    if _awaits_cause(job, age_s):
        return None
    mail = job_mail(_with_late_cause(job), settings)._replace(last_lines=lines or {})
    extra = []
    if notice.event == REQUEUED:
        extra.append("It is back in the queue, and will run again.")
    if "SLURM_HET_JOB_ID" in notice.variables:
        extra.append(
            f"This is its first part. To see all: `profjob compare {notice.label} --by job`"
        )
    if notice.event == TIME_LIMIT:  # A mail of type FAIL may follow.
        mail = mail._replace(subject=f"{job_title(job.label, job.name)} reached its time limit")
    return _saying(mail, paragraphs=[*extra, *mail.verdict.paragraphs])


def _awaits_cause(job: Job, age_s: float) -> bool:
    """Whether the agent may be about to say what a failed job's log ends with."""
    if job.state != states.FAILED or not job.by_agent or age_s >= CAUSE_WAIT_S:
        return False
    return all(kept_log_end(recording) is None for recording in job.recordings)


def _with_late_cause(job: Job) -> Job:
    """The job with its cause read again, since that may have come after the job was loaded."""
    return with_kept_cause(job) if job.state == states.FAILED and job.by_agent else job


def _with_recorded_peak(accounted: Job, recorded: Job) -> Job:
    """Slurm's figures for a partly recorded job, but with the recorded peak if that is higher."""
    peak_bytes = max(accounted.usage.mem_bytes or 0, recorded.usage.mem_bytes or 0)
    node_peaks = [node.usage.mem_bytes or 0 for node in recorded.node_uses]
    note = "profjob recorded only a part of this job, so these are Slurm's totals, with no curves."
    return accounted._replace(
        usage=accounted.usage._replace(mem_bytes=peak_bytes or None),
        node_peak_bytes=max([accounted.node_peak_bytes or 0, *node_peaks]) or None,
        mem_doubt="only a part of the job was recorded",
        notes=[note, *accounted.notes[1:]],
    )


def bare_mail(notice: Notice, no_task_ran: bool = False) -> Email:
    """A mail with only what Slurm's notice says, which needs neither the store nor Slurm."""
    if not notice.label:
        return Email(notice.subject, Verdict(notice.subject, "From Slurm"))
    variables = notice.variables
    kind = "Array" if notice.whole_array else "Job"
    where = []
    if "SLURM_JOB_PARTITION" in variables:
        where.append(f"partition {variables['SLURM_JOB_PARTITION']}")
    if "SLURM_JOB_NODELIST" in variables and not notice.whole_array:
        where.append(variables["SLURM_JOB_NODELIST"])
    outcome = notice.event.lower()
    headline = f"The {kind.lower()} {_EVENTS.get(notice.event, outcome)}."
    paragraphs = []
    if notice.event == BEGAN:
        waited_s = parse_slurm_time(variables.get("SLURM_JOB_QUEUED_TIME", ""))
        if waited_s is not None:
            paragraphs.append(f"It waited {show_duration(waited_s)} in the queue.")
        if not notice.whole_array:
            paragraphs.append(f"To follow it: `profjob watch {notice.label}`")
    elif notice.is_end and _cancelled_waiting(notice) and (no_task_ran or not notice.whole_array):
        when = "before any task started" if no_task_ran else "while it waited in the queue"
        outcome = f"{states.CANCELLED} {when}"
        headline = f"The {kind.lower()} was cancelled {when}."
    elif notice.is_end:
        if not notice.whole_array:  # Of an array, Slurm's variables tell of only one task.
            outcome = _job_outcome(notice)
        paragraphs.append("What it used is unknown: there is no recording and no accounting data.")
    return Email(
        subject=f"{job_title(notice.label, notice.name, kind)} {outcome}",
        verdict=Verdict(
            headline, " · ".join([f"{kind} {notice.label}", notice.name, *where]), paragraphs
        ),
        closing=f"Slurm says: {notice.subject}",
    )


def _job_outcome(notice: Notice) -> str:
    """How a single job ended, for a subject: `FAILED after 2 min, exit code 1`."""
    outcome = notice.state or notice.event.lower()
    ran_s = parse_slurm_time(notice.variables.get("SLURM_JOB_RUN_TIME", ""))
    if ran_s is not None:
        outcome += f" after {show_duration(ran_s)}"
    if notice.exit_code:
        outcome += f", exit code {notice.exit_code}"
    return outcome


_EVENTS = {
    BEGAN: "has begun",
    REQUEUED: "was requeued",
    "Invalid dependency": "has a dependency that can never be met",
    "StageOut/Teardown": "has staged its files out",
}


def _cancelled_waiting(notice: Notice) -> bool:
    variables = notice.variables
    no_time = not parse_slurm_time(variables.get("SLURM_JOB_RUN_TIME", "0:01"))
    return notice.state == states.CANCELLED and no_time and "SLURM_JOB_NODELIST" not in variables


def _near_limit(notice: Notice, job: Job | None, settings: Settings) -> Email:
    bare = bare_mail(notice)
    mail = job_mail(job._replace(state=states.RUNNING), settings) if job else bare
    warning = "Slurm stops it at the limit. Only an admin can raise that."
    mail = mail._replace(subject=bare.subject)
    return _saying(mail, headline=bare.verdict.headline, paragraphs=[warning])


def _saying(mail: Email, **parts: Any) -> Email:
    return mail._replace(verdict=mail.verdict._replace(**parts))


def _of_array(notice: Notice, settings: Settings, root: str, age_s: float) -> Email | None:
    size = parse_count(notice.variables.get("SLURM_ARRAY_TASK_COUNT"))
    tasks = {task.label: task for task in notice_jobs.recorded_tasks(notice, root)}
    # How a task ended comes a moment after its last sample.
    settled = all(notice_jobs.is_complete(t) and t.state != states.ENDED for t in tasks.values())
    if not settled and age_s < WAIT_S:
        return None
    is_short = len(tasks) < (size or 1) and age_s < BRIEF_WAIT_S
    if is_short or any(_awaits_cause(task, age_s) for task in tasks.values()):
        return None
    accounted = notice_jobs.accounted(notice, settings) if age_s < BACKLOG_S else None
    for known in accounted or []:
        task = tasks.get(known.label)
        if task is None or not task.recordings or (task.cpu_s is None and known.cpu_s is not None):
            tasks[known.label] = known
        elif task.state not in states.FINAL and known.attempt == task.attempt:
            tasks[known.label] = task._replace(state=known.state, exit_code=known.exit_code)
    if any(task.running for task in tasks.values()) and age_s < WAIT_S and notice.event != REQUEUED:
        return None
    if not tasks:
        watched = settings.site.records(notice.variables.get("SLURM_JOB_PARTITION"), False)
        return bare_mail(notice, accounted is not None or (watched and not looks_unmounted(root)))
    ended = [_with_late_cause(task) for task in tasks.values()]
    return array_mail(notice.label, notice.name, ended, size, settings)
