"""Warn of running jobs that have long been idle, and cancel those that a rule says to."""

import functools
import time
from typing import NamedTuple

from slurm_profile.query.tables.running import Recent, RunningStore, Watched
from slurm_profile.report.render.mail import Email, portal_link
from slurm_profile.report.views.site.notices import IdleJob, cancellation, idle_warning
from slurm_profile.settings.loading import Settings
from slurm_profile.site.notify.log import Entry
from slurm_profile.site.notify.post import Post
from slurm_profile.site.notify.rules import GPUS, Policy, Rule
from slurm_profile.slurm.calls import client, submit
from slurm_profile.slurm.calls.site_queries import RunningJob, running_jobs
from slurm_profile.system.parallel import in_parallel
from slurm_profile.text.units import HOUR_S

# A job that has been at work again for the last minutes is left alone.
_LATELY_S = 120
WARNING = "warning"
CANCELLATION = "cancellation"


class _Idle(NamedTuple):
    rule: Rule
    job: IdleJob
    gpu_work_time: float


def warn_of_idle_jobs(settings: Settings, policy: Policy, post: Post) -> None:
    rules = policy.rules
    jobs = running_jobs() if rules else []
    if jobs is None:
        post.warn("squeue does not answer, so no running job was looked at")
        return
    store = RunningStore(settings.site)
    jobs = [job for job in jobs if any(_applies(rule, job) for rule in rules)]
    found = list(in_parallel(functools.partial(_judged, store, rules), jobs))
    for job, idle in zip(jobs, found, strict=True):
        if idle is None:
            continue
        key = f"job {job.job_id} {job.start_time}"
        entry: Entry = {"key": key, "job": job.label, "rule": idle.rule.name}
        earlier = [each for each in post.log.about(key) if each["event"] == WARNING]
        link = portal_link(settings, "jobs", job.label)
        if _is_to_cancel(store, job, idle, earlier):
            mail = Email(*cancellation(idle.job, idle.rule.text), closing=policy.text, link=link)
            _cancel(job, mail, entry, post)
        elif _is_to_warn(idle, earlier):
            entry |= {"event": WARNING, "cancel_after_s": idle.job.cancel_after_s}
            mail = Email(*idle_warning(idle.job, idle.rule.text), closing=policy.text, link=link)
            post.send(job.user, mail, entry, keep=False)  # The next run has newer figures.


def _applies(rule: Rule, job: RunningJob) -> bool:
    chosen = not rule.partitions or job.partition in rule.partitions
    exempt = rule.exempt.covers(job.user, job.account, job.partition)
    is_old = time.time() - job.start_time >= 60 * rule.minutes
    return chosen and is_old and not exempt and (rule.idle != GPUS or job.gpus > 0)


def _judged(store: RunningStore, rules: list[Rule], job: RunningJob) -> _Idle | None:
    """Judge a job by the first rule that it breaks. None if it breaks none."""
    rules = [rule for rule in rules if _applies(rule, job)]
    spans_s = [s for rule in rules for s in (60 * rule.minutes, min(60 * rule.minutes, _LATELY_S))]
    if (watched := store.watched(job, spans_s)) is None:
        return None
    for rule, long, lately in zip(rules, watched.recent[::2], watched.recent[1::2], strict=True):
        shares = [_share(rule, job, watched, recent) for recent in (long, lately)]
        if all(share is not None and share < rule.below for share in shares):
            grace_s = rule.cancel_after_minutes and 60 * rule.cancel_after_minutes
            idle = IdleJob(
                label=job.label,
                name=watched.name,
                partition=job.partition,
                nodes=job.nodes,
                cores=watched.cores,
                gpus=job.gpus,
                of_gpus=rule.idle == GPUS,
                stepless=watched.stepless,
                share=shares[0] or 0.0,
                span_s=60 * rule.minutes,
                elapsed_s=time.time() - job.start_time,
                cancel_after_s=None if long.busiest_gpu is None else grace_s,
            )
            return _Idle(rule, idle, watched.last_gpu_work(rule.below))
    return None


def _share(rule: Rule, job: RunningJob, watched: Watched, recent: Recent) -> float | None:
    """The share that a job used of what the rule is about. None if unknown or not its fault."""
    gpus = recent.busiest_gpu
    if gpus is None and watched.stepless and recent.busy_cores is not None:
        gpus = 0.0
    if rule.idle == GPUS:
        return gpus
    if recent.busy_cores is None or (job.gpus and (gpus is None or gpus >= rule.below)):
        return None  # Cores are meant to wait for a GPU.
    # Threads that wait for a core count as busy: other jobs keep them from it.
    return (recent.busy_cores + watched.waiting_cores) / max(watched.cores, 1)


def _is_to_warn(idle: _Idle, earlier: list[Entry]) -> bool:
    """Whether to send a warning now.

    A job gets one warning per repeat period, whichever rules it breaks. It gets another sooner if
    a rule would cancel it, and no warning that said so still stands.
    """
    now = time.time()
    threats = [each["time"] for each in earlier if each.get("cancel_after_s")]
    is_void = threats and threats[-1] < idle.gpu_work_time < now - idle.job.span_s
    if idle.job.cancel_after_s and (is_void or not threats):
        return True
    return not earlier or now - earlier[-1]["time"] >= idle.rule.repeat_hours * HOUR_S


def _is_to_cancel(store: RunningStore, job: RunningJob, idle: _Idle, earlier: list[Entry]) -> bool:
    """Whether to cancel a job: only if its GPUs were measured idle ever since it was warned.

    That warning must have announced the cancellation, and must have been delivered.
    """
    rule = idle.rule
    if rule.cancel_after_minutes is None:
        return False
    for warning in earlier:
        told = warning["time"]
        promised_s = warning.get("cancel_after_s")
        if not (promised_s and warning["rule"] == rule.name and warning.get("delivered")):
            continue
        due = told + max(promised_s, 60 * rule.cancel_after_minutes)
        watched = store.watched(job, [time.time() - told]) if time.time() >= due else None
        if watched and watched.heard >= due and watched.last_gpu_work(rule.below) < told:
            return watched.recent[0].busiest_gpu is not None
    return False


def _cancel(job: RunningJob, mail: Email, entry: Entry, post: Post) -> None:
    if not post.dry_run:
        # The job may have been requeued while the others were looked at.
        if [each.start_time for each in running_jobs(job.job_id) or []] != [job.start_time]:
            return
        # The job is named by its label, since the plain id of an array's last task is also the
        # whole array's.
        why = "AdminComment=cancelled by profjob: its GPUs stayed idle after a warning"
        client.run(["scontrol", "update", f"JobId={job.label}", why])
        if not submit.cancel([job.label]):
            post.warn(f"job {job.label} could not be cancelled; that takes Slurm's operator rights")
            return
    post.send(job.user, mail, entry | {"event": CANCELLATION})
