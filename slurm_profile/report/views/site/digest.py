"""The weekly digests: a user's, and that of an account's coordinator."""

from collections.abc import Sequence
from typing import NamedTuple

from slurm_profile.analysis.findings import Finding
from slurm_profile.analysis.plan import changes
from slurm_profile.analysis.plan.changes import Change
from slurm_profile.model.totals import Advice, Use
from slurm_profile.report.views.cluster.summary import held_words
from slurm_profile.report.views.cluster.tables import in_its_hours, short, use_columns
from slurm_profile.report.views.parts import Columns, Table, Verdict, table_of
from slurm_profile.text.amounts import scale_for, show_amount
from slurm_profile.text.units import show_bytes, show_duration, show_percent, show_span
from slurm_profile.text.words import as_code, counted, listed

_MOST_ROWS = 10
_UNITS = {
    "wasted_core_hours": "core-hours",
    "wasted_gpu_hours": "GPU-hours",
    "wasted_gb_hours": "GiB-hours of memory",
}
_RESULTS = {
    changes.HELPED: "That helped",
    changes.FASTER: "That made it faster, and no less wasteful",
    changes.NO_HELP: "That did not help",
    changes.NO_DIFFERENCE: "That made little difference",
    changes.UNMEASURED: "Whether that helped was not measured",
}


class Week(NamedTuple):
    since: float
    until: float
    currency: str
    site_text: str


class Digest(NamedTuple):
    subject: str
    verdict: Verdict
    tables: list[Table]
    closing: str


def user_digest(
    week: Week,
    use: Use,
    before: Use | None,
    workloads: list[Use],
    advice: list[Advice],
    changed: list[Change],
    mended: list[tuple[str, str]],
) -> Digest:
    """One user's digest.

    `mended` lists the workloads that are now free of what the last digest found, each with that
    finding's summary.
    """
    follow_ups = [_change(each) for each in changed]
    follow_ups += [
        f"The last digest said of {as_code(name)} that {summary}. Its latest run is free of that."
        for name, summary in mended
    ]
    verdict = _verdict(week, "Your jobs", use, before, follow_ups)
    verdict = verdict._replace(findings=[_finding(each) for each in advice])
    table = _table("Your workloads", "Name", workloads, use, week)
    closing = f"`profjob list --since 7d --sort waste` has all of the week's jobs. {week.site_text}"
    return Digest(f"Your week on the cluster: {_wasted(use)}", verdict, [table], closing)


def account_digest(
    week: Week, use: Use, before: Use | None, users: list[Use], advice: list[Advice]
) -> Digest:
    verdict = _verdict(week, f"The jobs of the account {use.key}", use, before, [])
    verdict = verdict._replace(findings=[_finding(each, each.user) for each in advice])
    closing = f"You get this as a coordinator of the account in Slurm. {week.site_text}"
    table = _table("By user", "User", users, use, week)
    return Digest(f"The week of account {use.key}: {_wasted(use)}", verdict, [table], closing)


def _verdict(week: Week, whose: str, use: Use, before: Use | None, more: list[str]) -> Verdict:
    held = f"They held {held_words(use, week.currency)}."
    if use.wasted_cost:
        held += f" What they left unused is worth {show_amount(use.wasted_cost, week.currency)}."
    if before and before.wasted_share is not None and use.wasted_share is not None:
        held += f" The week before, they wasted {show_percent(before.wasted_share)}."
    which = "their" if use.is_all_measured else "their measured"
    headline = f"{whose} wasted {show_percent(use.wasted_share)} of {which} core-hours"
    if use.gpu_utilization is not None:
        headline += f" and {show_percent(1 - use.gpu_utilization)} of {which} GPU-hours"
    if use.wasted_share is None:
        headline = f"What {whose[0].lower()}{whose[1:]} used is unknown"
    notes = []
    known = (use.measured_core_hours or 0) + (use.slowed_core_hours or 0)
    if known and use.core_hours and (unknown := 1 - known / use.core_hours) >= 0.05:
        notes.append(f"The use of {show_percent(unknown)} of the core-hours is unknown.")
    about = f"{counted(use.jobs, 'job')} · {show_span(week.since, week.until)}"
    return Verdict(f"{headline}.", about, [held, *more], notes)


def _wasted(use: Use) -> str:
    scale = scale_for(use.core_hours, "core-hours")
    if use.wasted_core_hours is None:
        return scale.show(use.core_hours)
    return f"{scale.cell(use.wasted_core_hours)} of {scale.show(use.core_hours)} wasted"


def _finding(advice: Advice, user: str | None = None) -> Finding:
    found = advice.finding
    whose = f" of {user}" if user else ""
    others = f", and {counted(advice.runs - 1, 'other run')}" if advice.runs > 1 else ""
    return Finding(
        summary=f"in {as_code(advice.name)}{whose}, {found.summary}",
        evidence=f"That was job {advice.job}{others}.",
        fix=found.fix,
        severity=found.severity,
        core_hours=found.core_hours or 0,
        gpu_hours=found.gpu_hours or 0,
    )


def _change(change: Change) -> str:
    before = change.before
    after = change.after
    what = listed(
        [_moved(field, getattr(before, field), getattr(after, field)) for field in change.changed]
    )
    text = f"You changed {as_code(change.name)} {what}. {_RESULTS[change.result]}"
    if change.waste is None:
        return (
            f"{text}: {after.completed:,} of {counted(after.runs, 'run')} completed since, "
            f"against {before.completed:,} of {before.runs:,} before."
        )
    old = getattr(before, change.waste)
    new = getattr(after, change.waste)
    scale = scale_for(max(old or 0, new or 0), _UNITS[change.waste])
    wastes = ""
    if change.result != changes.UNMEASURED:
        wastes = f"wastes {scale.show(new)} in place of {scale.cell(old)}, and "
    return (
        f"{text}: a run {wastes}takes "
        f"{show_duration(after.elapsed_s)} in place of {show_duration(before.elapsed_s)}."
    )


def _moved(field: str, old: int, new: int) -> str:
    if field == "mem_bytes":
        return f"from {show_bytes(old)} to {show_bytes(new)} of memory"
    if field == "partition":
        return f"from the partition {old} to {new}"
    return f"from {old:,} to {counted(new, 'GPU' if field == 'gpus' else field[:-1])}"


def _table(title: str, first: str, uses: Sequence[Use], total: Use, week: Week) -> Table:
    cells = use_columns(total, week.currency)
    names = ("Jobs", "Core-hours", "Wasted core-hours", "Idle GPU-hours", "Memory used")
    columns: Columns[Use] = {first: lambda use: short(use.key)} | {n: cells[n] for n in names}
    more = f"The first {_MOST_ROWS} of {len(uses):,}." if len(uses) > _MOST_ROWS else ""
    return in_its_hours(table_of(title, uses[:_MOST_ROWS], columns, more), total)
