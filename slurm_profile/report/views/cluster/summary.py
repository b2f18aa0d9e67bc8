"""The cluster's review in words."""

from slurm_profile.analysis.cluster.review import ClusterReview, NodeChecks
from slurm_profile.model.choice import Choice
from slurm_profile.model.totals import Use
from slurm_profile.query.tables.source import Gaps
from slurm_profile.report.views.cluster.gaps import gap_notes
from slurm_profile.report.views.job.machine_use import energy_sentences
from slurm_profile.report.views.parts import Gauge, Verdict
from slurm_profile.slurm import states
from slurm_profile.text.amounts import show_amount
from slurm_profile.text.units import show_coarse, show_percent, show_span, show_time
from slurm_profile.text.words import counted, either, listed

# How a sentence words each state of a job that did not finish its work.
_UNFINISHED = {
    states.FAILED: "failed",
    states.TIMEOUT: "timed out",
    states.CANCELLED: "were cancelled",
    states.OUT_OF_MEMORY: "ran out of memory",
    "NODE_FAIL": "lost a node",
}


def verdict_of(review: ClusterReview, gaps: Gaps, currency: str) -> Verdict:
    total = review.total
    period = show_span(review.since, review.until)
    about = []
    if total.jobs:
        about = [counted(total.jobs, "job"), counted(len(review.totals.users), "user"), period]
    elif review.since and review.until:
        about = [period]
    paragraphs = (
        held_sentences(review, currency),
        waste_sentences(review, currency),
        trouble_sentences(review),
        energy_sentences(review.totals.energy, total.core_hours, review.carbon),
    )
    return Verdict(
        f"{summary(review)}.",
        " · ".join([*about, *chosen_words(review.choice)]),
        [" ".join(sentences) for sentences in paragraphs if sentences and total.jobs],
        gap_notes(gaps) + _notes(review),
        gauges=_gauges(review),
        gauges_title="Held against what the cluster has",
    )


def chosen_words(choice: Choice) -> list[str]:
    return [f"{name} {listed(list(values), 3)}" for name, values in choice.lists.items()]


def summary(review: ClusterReview) -> str:
    """The headline, as a mail's subject has it."""
    total = review.total
    if not total.jobs:
        return "No jobs are known for this period"
    if total.cpu_efficiency is None:
        return f"Jobs held {show_amount(total.core_hours, 'core-hours')}. What they used is unknown"
    text = f"{show_percent(total.wasted_share)} of the core-hours"
    if total.gpu_utilization is not None:
        text += f" and {show_percent(1 - total.gpu_utilization)} of the GPU-hours"
    which = "that jobs held" if total.is_all_measured else "that were measured"
    return f"{text} {which} sat idle"


def has_mpi(review: ClusterReview) -> bool:
    total = review.total
    return (total.mpi_core_hours or 0) > 0.005 * (total.measured_core_hours or 0)


def show_change(now: float | None, before: float | None) -> str:
    if now is None or not before:
        return "-"
    return f"{now / before - 1:+.0%}".replace("-", "−") if abs(now / before - 1) >= 0.005 else "0%"


def held_words(use: Use, currency: str) -> str:
    text = show_amount(use.core_hours, "core-hours")
    if use.gpu_hours:
        text += f" and {show_amount(use.gpu_hours, 'GPU-hours')}"
    if use.cost:
        text += f", worth {show_amount(use.cost, currency)}"
    return text


def held_sentences(review: ClusterReview, currency: str) -> list[str]:
    total = review.total
    offered = review.offered
    earlier = review.earlier
    if not total.core_hours:
        return []
    sentences = [f"Jobs held {held_words(total, currency)}."]
    if offered and offered.core_share is not None:
        gpus = f" and {show_percent(offered.gpu_share)} of its GPUs" if offered.gpu_share else ""
        whose = "the partition's" if review.choice.partitions else "the cluster's"
        sentences.append(f"That is {show_percent(offered.core_share)} of {whose} cores{gpus}.")
    if earlier and earlier.total.core_hours:
        change = total.core_hours / earlier.total.core_hours / earlier.stretch - 1
        how = f"{abs(change):.0%} {'more' if change > 0 else 'fewer'} core-hours than"
        if not abs(change) >= 0.005:
            how = "as many core-hours as"
        who = "They" if earlier.stretch == 1 else "For each day, they"
        sentences.append(f"{who} held {how} in the period before.")
    return sentences


def waste_sentences(review: ClusterReview, currency: str) -> list[str]:
    total = review.total
    sentences = []
    amounts = {
        "core-hours": total.wasted_core_hours,
        "GPU-hours": total.wasted_gpu_hours,
        "GiB-hours of memory": total.wasted_gb_hours,
    }
    if wasted := [show_amount(amount, unit) for unit, amount in amounts.items() if amount]:
        worth = f", worth {show_amount(total.wasted_cost, currency)}" if total.wasted_cost else ""
        sentences.append(f"They wasted {listed(wasted)}{worth}.")
    if has_mpi(review):
        hours = show_amount(total.mpi_core_hours, "core-hours")
        sentences.append(f"Of the busy time of profiled jobs, {hours} went on MPI.")
    shares = sorted((use.wasted_core_hours or 0 for use in review.totals.users), reverse=True)
    if len(shares) > 5 and total.wasted_core_hours:
        share = show_percent(sum(shares[:3]) / total.wasted_core_hours)
        sentences.append(f"Three users account for {share} of the wasted core-hours.")
    return sentences


def trouble_sentences(review: ClusterReview) -> list[str]:
    ends = [u for u in review.totals.outcomes if u.state in _UNFINISHED and u.core_hours]
    sentences = []
    if ends and review.total.core_hours and not review.choice.states:
        share = show_percent(sum(use.core_hours or 0 for use in ends) / review.total.core_hours)
        how = either([_UNFINISHED[use.state] for use in ends])
        sentences.append(f"{share} of the core-hours went to jobs that {how}.")
    nodes = review.nodes or NodeChecks()
    for names, text in (
        ([node.name for node in nodes.failing], "Jobs fail far more often on {}."),
        ([node.node for node in nodes.slow], "The same work runs slower on {}."),
        ([node.name for node in nodes.stopped], "The agent has stopped on {}."),
    ):
        if names:
            sentences.append(text.format(listed(names, 3)))
    return sentences


def _gauges(review: ClusterReview) -> list[Gauge]:
    if not (offered := review.offered):
        return []
    total = review.total
    return [
        Gauge(label, show_coarse(held), show_coarse(most), share)
        for label, held, most, share in (
            ("Core-hours", total.core_hours, offered.core_hours, offered.core_share),
            ("GPU-hours", total.gpu_hours, offered.gpu_hours, offered.gpu_share),
        )
        if share is not None
    ]


def _notes(review: ClusterReview) -> list[str]:
    total = review.total
    found = []
    if not total.jobs:
        hint = "To see Slurm's history here, follow `profjob import --help`."
        return [] if review.choice.lists else [hint]
    if review.known_since:
        found.append(f"Jobs are known only from {show_time(review.known_since)[:16]} on.")
    for held, measured, slowed, what in (
        (total.core_hours, total.measured_core_hours, total.slowed_core_hours, "core-hours"),
        (total.gpu_hours, total.measured_gpu_hours, total.slowed_gpu_hours, "GPU-hours"),
    ):
        if held and (unknown := 1 - ((measured or 0) + (slowed or 0)) / held) >= 0.01:
            found.append(
                f"The use of {show_percent(unknown)} of the {what} is unknown, "
                "and counts as neither busy nor idle."
            )
    if total.slowed_core_hours:
        found.append(
            f"Jobs that others slowed held {show_amount(total.slowed_core_hours, 'core-hours')}. "
            "None of that counts as their waste."
        )
    if total.cost and total.core_hours:
        unpriced_share = 1 - (total.priced_core_hours or 0) / total.core_hours
        if unpriced_share >= 0.01:
            found.append(f"{show_percent(unpriced_share)} of the core-hours have no price.")
    if (accounted := total.jobs - review.totals.recorded) > 0:
        found.append(
            f"{counted(accounted, 'job')} {'is' if accounted == 1 else 'are'} known only from "
            "Slurm's accounting, which may lack GPU use, and the CPU time of processes that were "
            "killed."
        )
    return found
