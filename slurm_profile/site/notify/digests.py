"""Once a week, tell users and their accounts' coordinators what was wasted and what to change."""

import datetime
import pwd
import time
from collections.abc import Iterator

from slurm_profile.analysis.judge import judge_by
from slurm_profile.analysis.plan.changes import last_change
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.choice import Choice
from slurm_profile.model.totals import CORES_PER_GPU, Advice, Use
from slurm_profile.query.jobs.activity import read_activity
from slurm_profile.query.tables import workloads
from slurm_profile.query.tables.columns import among
from slurm_profile.query.tables.source import Reading, known_jobs
from slurm_profile.query.tables.totals import uses_by
from slurm_profile.report.render.mail import Email, portal_link
from slurm_profile.report.views.site.digest import Digest, Week, account_digest, user_digest
from slurm_profile.settings.loading import Settings
from slurm_profile.site.notify.adviser import Adviser
from slurm_profile.site.notify.log import Entry
from slurm_profile.site.notify.post import Post
from slurm_profile.site.notify.rules import Exempt, Policy
from slurm_profile.slurm.calls.site_queries import coordinators
from slurm_profile.text.units import DAY_S

WEEK_S = 7 * DAY_S
# A change of request is compared with runs from up to this far back.
_MEMORY_S = 5 * WEEK_S
# After a first round late in one week, the next waits at least this long.
_LEAST_GAP_S = 4 * DAY_S
_MOST_ADVICE = _MOST_CHANGES = 3
_ROUND = "digests"
_PATIENCE_S = 120
_Letter = tuple[str, Digest, Entry]


def send_digests(settings: Settings, policy: Policy, post: Post) -> None:
    """Send the digests, on the first run of each calendar week.

    A killed round is finished later.
    """
    now = time.time()
    if not policy.digests or not _is_due(post.log.about(_ROUND), now):
        return
    week = Week(now - WEEK_S, now, settings.currency, policy.text)
    judge = judge_by(settings, read_activity)
    reading = Reading(settings, post.warn, judge, patience_s=_PATIENCE_S, judges_imports=True)
    with known_jobs(reading, Choice(now - _MEMORY_S)) as (tables, gaps):
        if gaps.unread_since is not None or gaps.lacks_days:
            post.warn("the digests wait until `profjob site archive` has caught up")
            return
        tables.leave_out(_exempt(policy.exempt))
        has_jobs = tables.rows(f"SELECT 1 FROM {tables.chosen(Choice(week.since))} LIMIT 1")
        adviser = Adviser(tables, settings)
        letters = [
            *_to_users(adviser, week, policy, post),
            *_to_coordinators(adviser, week, policy),
        ]
    for user, digest, entry in letters:
        if _is_due(post.log.about(entry["key"]), now):
            mail = Email(digest.subject, digest.verdict, digest.tables, closing=digest.closing)
            mail = mail._replace(link=portal_link(settings))
            post.send(user, mail, entry | {"event": "digest"})
    if has_jobs and not post.dry_run:
        post.log.add({"event": "round", "key": _ROUND})


def _is_due(earlier: list[Entry], now: float) -> bool:
    last = earlier[-1]["time"] if earlier else 0
    weeks = {datetime.date.fromtimestamp(each).isocalendar()[:2] for each in (last, now)}
    return len(weeks) > 1 and now - last >= _LEAST_GAP_S


def _exempt(exempt: Exempt) -> str:
    columns = ('"user"', "account", "partition")
    return " OR ".join(among(column, names) for column, names in zip(columns, exempt, strict=True))


def _to_users(adviser: Adviser, week: Week, policy: Policy, post: Post) -> Iterator[_Letter]:
    tables = adviser.tables
    now = Choice(week.since)
    last = Choice(week.since - WEEK_S, week.since)
    advice = workloads.advice_by(tables, now, "user", _MOST_ADVICE)
    latest = workloads.latest_findings(tables, now)
    before = uses_by(tables, last, "user")
    named = grouped(uses_by(tables, now, "user", "workload").items(), lambda pair: pair[0][0])
    shapes = workloads.shapes_by_workload(tables, Choice(week.until - _MEMORY_S))
    for (user,), use in uses_by(tables, now, "user").items():
        key = f"user {user}"
        own = [each for _, each in named[user]]
        changed = [
            change
            for each in sorted(own, key=lambda each: -(each.core_hours or 0))
            if (user, each.key) in shapes
            if (change := last_change(each.key, shapes[user, each.key], week.since))
        ][:_MOST_CHANGES]
        told = [each for entry in post.log.about(key)[-1:] for each in entry.get("advice", [])]
        mended = [
            (name, summary)
            for name, finding, summary in told
            if finding not in latest.get((user, name), [finding])
        ]
        said = adviser.as_shown(advice.get(user, [])) if _is_user(user) else []
        is_worth_it = said and _stake(said) >= policy.digest_core_hours
        if _is_user(user) and (
            is_worth_it or mended or (changed and (told or _is_large(use, policy)))
        ):
            digest = user_digest(week, use, before.get((user,)), own, said, changed, mended)
            noted = [(each.name, each.finding.finding, each.finding.summary) for each in said]
            yield user, digest, {"key": key, "advice": noted}


def _to_coordinators(adviser: Adviser, week: Week, policy: Policy) -> Iterator[_Letter]:
    tables = adviser.tables
    if not (leaders := coordinators()):
        return
    now = Choice(week.since)
    last = Choice(week.since - WEEK_S, week.since)
    members = grouped(uses_by(tables, now, "account", "user").items(), lambda pair: pair[0][0])
    before = uses_by(tables, last, "account")
    advice = workloads.advice_by(tables, now, "account", _MOST_ADVICE)
    for (account,), use in uses_by(tables, now, "account").items():
        if account not in leaders or not _is_large(use, policy):
            continue
        users = [each for _, each in members[account]]
        said = adviser.as_shown(advice.get(account, []))
        digest = account_digest(week, use, before.get((account,)), users, said)
        for user in (name for name in leaders[account] if name not in policy.exempt.users):
            yield user, digest, {"key": f"account {account} {user}", "account": account}


def _stake(advice: list[Advice]) -> float:
    findings = (each.finding for each in advice)
    return sum((f.core_hours or 0) + CORES_PER_GPU * (f.gpu_hours or 0) for f in findings)


def _is_large(use: Use, policy: Policy) -> bool:
    return (use.core_hours or 0) >= policy.digest_core_hours


def _is_user(name: str | None) -> bool:
    """Whether this host knows a user. An import may hold the jobs of another cluster's users."""
    try:
        return bool(pwd.getpwnam(name or ""))
    except (KeyError, ValueError):
        return False
