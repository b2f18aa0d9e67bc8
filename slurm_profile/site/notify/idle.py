"""Warn of running jobs that have long been idle, and cancel those that a rule says to."""

import functools
import time
from typing import NamedTuple

from slurm_profile.query.running import Recent, RunningStore, Watched
from slurm_profile.report.render.mail import Email
from slurm_profile.report.views.notices import IdleJob, cancellation, idle_warning
from slurm_profile.settings.loading import Settings
from slurm_profile.site.notify.log import Entry
from slurm_profile.site.notify.post import Post
from slurm_profile.site.notify.rules import GPUS, Rule
from slurm_profile.slurm import submit
from slurm_profile.slurm.site_queries import RunningJob, running_jobs
from slurm_profile.system.parallel import in_parallel
from slurm_profile.text.units import HOUR_S

# A job that has been at work again for the last minutes is left alone.
_LATELY_S = 120
WARNING, CANCELLATION = "warning", "cancellation"


class _Idle(NamedTuple):
    rule: Rule
    job: IdleJob


def warn_of_idle_jobs(settings: Settings, rules: list[Rule], post: Post) -> None:
    if (jobs := running_jobs() if rules else []) is None:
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
        if _is_to_cancel(store, job, idle.rule, earlier):
            _cancel(job, idle, entry, post)
        elif _is_to_warn(idle, earlier):
            entry |= {"event": WARNING, "cancel_after_s": idle.job.cancel_after_s}
            post.send(job.user, Email(*idle_warning(idle.job, idle.rule.text)), entry)


def _applies(rule: Rule, job: RunningJob) -> bool:
    chosen = not rule.partitions or job.partition in rule.partitions
    exempt = rule.exempt.covers(job.user, job.account, job.partition)
    is_old = time.time() - job.start_time >= 60 * rule.minutes
    return chosen and is_old and not exempt and (rule.idle != GPUS or job.gpus > 0)


def _judged(store: RunningStore, rules: list[Rule], job: RunningJob) -> _Idle | None:
    """By the first rule that it breaks."""
    rules = [rule for rule in rules if _applies(rule, job)]
    spans_s = [s for rule in rules for s in (60 * rule.minutes, min(60 * rule.minutes, _LATELY_S))]
    if (watched := store.watched(job, spans_s)) is None:
        return None
    for rule, long, lately in zip(rules, watched.recent[::2], watched.recent[1::2], strict=True):
        shares = [_share(rule, job, watched, recent) for recent in (long, lately)]
        if all(share is not None and share < rule.below for share in shares):
            grace_s = rule.cancel_after_minutes and 60 * rule.cancel_after_minutes
            idle = IdleJob(
                *(job.label, watched.name, job.partition, job.nodes, watched.cores, job.gpus),
                *(rule.idle == GPUS, watched.stepless, shares[0] or 0.0, 60 * rule.minutes),
                time.time() - job.start_time,
                cancel_after_s=None if long.busiest_gpu is None else grace_s,
            )
            return _Idle(rule, idle)
    return None


def _share(rule: Rule, job: RunningJob, watched: Watched, recent: Recent) -> float | None:
    """How much it used of what the rule is about. None if that is unknown, or not its fault."""
    gpus = recent.busiest_gpu
    if gpus is None and watched.stepless and recent.busy_cores is not None:
        gpus = 0.0
    if rule.idle == GPUS:
        return gpus
    if recent.busy_cores is None or (job.gpus and (gpus is None or gpus >= rule.below)):
        return None  # Cores are meant to wait for a GPU.
    # Cores that others keep it from are wanted all the same.
    return (recent.busy_cores + watched.waiting_cores) / max(watched.cores, 1)


def _is_to_warn(idle: _Idle, earlier: list[Entry]) -> bool:
    """One warning at a time, whichever rules it breaks, unless one would now cancel it."""
    if idle.job.cancel_after_s and not any(each.get("cancel_after_s") for each in earlier):
        return True
    return not earlier or time.time() - earlier[-1]["time"] >= idle.rule.repeat_hours * HOUR_S


def _is_to_cancel(store: RunningStore, job: RunningJob, rule: Rule, earlier: list[Entry]) -> bool:
    """Only if every GPU was measured as idle ever since a warning that said so was delivered."""
    if rule.cancel_after_minutes is None:
        return False
    for warning in earlier:
        since_s, promised_s = time.time() - warning["time"], warning.get("cancel_after_s")
        was_told = warning["rule"] == rule.name and warning.get("delivered") and promised_s
        if was_told and since_s >= max(promised_s or 0, 60 * rule.cancel_after_minutes):
            watched = store.watched(job, [since_s, min(since_s, _LATELY_S)])
            shares = [recent.busiest_gpu for recent in watched.recent] if watched else [None]
            has_reached = watched and watched.heard >= warning["time"] + (promised_s or 0)
            if has_reached and all(share is not None and share < rule.below for share in shares):
                return True
    return False


def _cancel(job: RunningJob, idle: _Idle, entry: Entry, post: Post) -> None:
    # It may have been requeued while the others were looked at.
    if not post.dry_run and [j.start_time for j in running_jobs(job.job_id) or []] != [
        job.start_time
    ]:
        return
    # The plain id of an array's last task is also that of the whole array.
    if post.dry_run or submit.cancel([job.label]):
        mail = Email(*cancellation(idle.job, idle.rule.text))
        post.send(job.user, mail, entry | {"event": CANCELLATION})
    else:
        post.warn(f"job {job.label} could not be cancelled; only root and Slurm's operators may")
