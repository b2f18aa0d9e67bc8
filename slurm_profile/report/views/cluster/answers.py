"""The first screen of the cluster's page."""

import shlex
import time

from slurm_profile.analysis.cluster.review import ClusterReview
from slurm_profile.report.views.cluster.summary import (
    held_sentences,
    trouble_sentences,
    waste_sentences,
)
from slurm_profile.report.views.parts import BAD, GOOD, MIXED, OPEN, Answers, Share, Split
from slurm_profile.slurm import states
from slurm_profile.text.amounts import show_amount
from slurm_profile.text.units import UNKNOWN, show_percent
from slurm_profile.text.words import as_code, printable

# Each tone, from the least share of core-hours that went to completed or running jobs.
_TONES = ((0.9, GOOD, "Yes:"), (0.5, MIXED, "Partly:"), (0, BAD, "No:"))
_NOT_FAILED = {states.COMPLETED, states.ENDED, states.PROBED, *states.ACTIVE}
_NOTABLE_SHARE = 0.05


def answers_of(review: ClusterReview, currency: str) -> Answers | None:
    total = review.total
    if not (total.jobs and total.core_hours):
        return None
    good = sum(o.core_hours or 0 for o in review.totals.outcomes if o.state in _NOT_FAILED)
    share = good / total.core_hours
    tone, word = next(each[1:] for each in _TONES if share >= each[0])
    if tone == GOOD and (total.wasted_share or 0) > 0.5:
        tone, word = _TONES[1][1:]
    outcome = (
        f"{word} {show_percent(share)} of the core-hours went to jobs that completed or still run."
    )
    if review.choice.states:
        tone = OPEN
        outcome = "These jobs were chosen by how they ended."
    paragraphs = held_sentences(review, currency), trouble_sentences(review)
    well = [" ".join(sentences) for sentences in paragraphs if sentences]
    waste = waste_sentences(review, currency)
    wasted = [" ".join(waste)] if waste else []
    return Answers(tone, outcome, well, [_split(review)], wasted, *_change(review))


def _split(review: ClusterReview) -> Split:
    total = review.total
    measured = total.measured_core_hours or 0
    wasted = total.wasted_core_hours or 0
    mpi = total.mpi_core_hours or 0
    held = total.core_hours or 1
    hours = [("at work", measured - wasted - mpi, 0), ("idle", wasted, 1), ("in MPI", mpi, 4)]
    slowed = total.slowed_core_hours or 0
    hours += [("slowed by other jobs", slowed, 3), ("not measured", held - measured - slowed, 5)]
    parts = [Share(name, part / held, place) for name, part, place in hours if part > 0.005 * held]
    return Split("Of the time of the cores that jobs held:", parts)


def _change(review: ClusterReview) -> tuple[str, list[str]]:
    since = review.since and time.strftime(" --since %Y-%m-%d", time.localtime(review.since))
    if review.nodes and review.nodes.failing:
        node = review.nodes.failing[0].name
        command = f"profjob list --node {shlex.quote(node)} --state failed,node_fail{since or ''}"
        text = f"Check the node {as_code(node)} first. These are the jobs that failed there:"
        return text, [command]
    worst = next(iter(review.totals.workloads), None)
    amounts = (worst.wasted_core_hours, worst.wasted_gpu_hours) if worst else (None, None)
    is_wasteful = (review.total.wasted_share or 0) >= _NOTABLE_SHARE or amounts[1]
    if not (worst and is_wasteful and any(amounts)):
        return "Nothing stands out.", []
    name, _, user = worst.key.removesuffix(")").rpartition(" (")
    unit = "GPU-hours" if amounts[1] else "core-hours"
    text = f"Start with {as_code(name)} of {printable(user)}, which wasted the most: "
    text += f"{show_amount(amounts[1] or amounts[0], unit)}. Each job's page says what to change."
    whose = "--all-users" if user == UNKNOWN else f"--user {shlex.quote(user)}"
    order = "gpu_waste" if amounts[1] else "waste"
    return text, [f"profjob list {whose} --sort {order}{since or ''}"]
