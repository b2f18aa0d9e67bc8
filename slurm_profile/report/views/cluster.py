"""The cluster's review in words and tables."""

from collections.abc import Callable

from slurm_profile.analysis.cluster import ClusterReview, Use, Waster
from slurm_profile.model.row import NOW_S
from slurm_profile.report.views.parts import Columns, Table, Verdict, table_of
from slurm_profile.text.units import UNKNOWN, show_duration, show_number, show_percent, show_time
from slurm_profile.text.words import counted

_MOST_NAME_CHARACTERS = 48


def verdict_of(review: ClusterReview, closed: int) -> Verdict:
    """`closed` counts the users whose recordings could not be read."""
    ends = [show_time(end)[:16] for end in (review.since, review.until) if end]
    period = " to ".join(ends) if len(ends) == 2 else "dates unknown"
    about = f"{counted(review.total.jobs, 'job')} · {counted(len(review.users), 'user')} · {period}"
    return Verdict(f"{summary(review)}.", about, _evidence(review), _notes(review, closed))


def summary(review: ClusterReview) -> str:
    """The headline, as a mail's subject has it."""
    total = review.total
    if not total.jobs:
        return "No jobs are known for this period"
    if total.cpu_efficiency is None:
        return f"Jobs held {show_number(total.core_hours)} core-hours. What they used is unknown"
    wasted = (total.wasted_core_hours or 0) / (total.measured_core_hours or 1)
    text = f"{show_percent(wasted)} of the core-hours"
    if total.gpu_utilization is not None:
        text += f" and {show_percent(1 - total.gpu_utilization)} of the GPU-hours"
    return f"{text} that jobs held sat idle" + " or waited in MPI" * _has_mpi(review)


def _has_mpi(review: ClusterReview) -> bool:
    total = review.total
    return (total.mpi_core_hours or 0) > 0.005 * (total.wasted_core_hours or 0)


def _evidence(review: ClusterReview) -> list[str]:
    total, sentences = review.total, []
    if total.wasted_core_hours:
        idle = f"That is {show_number(total.wasted_core_hours)} core-hours"
        if total.wasted_gpu_hours:
            idle += f" and {show_number(total.wasted_gpu_hours)} GPU-hours"
        sentences.append(f"{idle}.")
        if _has_mpi(review):
            hours = show_number(total.mpi_core_hours)
            sentences.append(
                f"Of the core-hours, {hours} went on MPI, in the jobs that were profiled."
            )
        shares = sorted((use.wasted_core_hours or 0 for use in review.users), reverse=True)
        if len(shares) > 5:
            share = show_percent(sum(shares[:3]) / total.wasted_core_hours)
            sentences.append(f"Three users account for {share} of the wasted core-hours.")
    if review.slow_nodes:
        verb = "runs" if len(review.slow_nodes) == 1 else "run"
        sentences.append(f"{counted(len(review.slow_nodes), 'node')} {verb} the same work slower.")
    return [" ".join(sentences)] if sentences else []


def _notes(review: ClusterReview, closed: int) -> list[str]:
    total, found = review.total, []
    if closed:
        found.append(
            f"The recordings of {counted(closed, 'user')} are left out: "
            "only the site's admin group may read them."
        )
    if not total.jobs:
        found.append("To see Slurm's history here, follow `profjob import --help`.")
    for held, measured, what in (
        (total.core_hours, total.measured_core_hours, "core-hours"),
        (total.gpu_hours, total.measured_gpu_hours, "GPU-hours"),
    ):
        if held and (unknown := 1 - (measured or 0) / held) >= 0.01:
            found.append(
                f"The use of {show_percent(unknown)} of the {what} is unknown, "
                "and counts as neither busy nor idle."
            )
    if total.jobs > review.recorded:
        found.append(
            f"{counted(total.jobs - review.recorded, 'job')} come from Slurm's accounting, which "
            "may lack GPU use, and the CPU time of processes that were killed."
        )
    return found


def tables(review: ClusterReview, currency: str, most: int) -> list[Table]:
    """Those that have rows. A long one shows its first `most`."""
    gpus, mpi = bool(review.total.gpu_hours), _has_mpi(review)
    priced = review.total.cost is not None
    total_hours = review.total.core_hours
    partitions: Columns[Use] = {
        "Jobs": lambda use: f"{use.jobs:,}",
        "Core-hours": lambda use: show_number(use.core_hours),
        "Share": lambda u: show_percent(
            u.core_hours and total_hours and u.core_hours / total_hours
        ),
        "CPU busy": lambda use: show_percent(use.cpu_efficiency),
        "Memory used": lambda use: show_percent(use.mem_efficiency),
        "GPU-hours": _of_gpus("gpu_hours", show_number) if gpus else None,
        "GPU busy": _of_gpus("gpu_utilization", show_percent) if gpus else None,
        "Median wait": lambda use: show_duration(use.queue_wait_s),
        "Long wait": lambda use: show_duration(use.long_queue_wait_s),
        f"Cost ({currency})": (lambda use: show_number(use.cost)) if priced else None,
    }
    waste: Columns[Use] = {
        "Jobs": partitions["Jobs"],
        "Core-hours": partitions["Core-hours"],
        f"{'Wasted' if mpi else 'Idle'} core-hours": lambda use: show_number(use.wasted_core_hours),
        "Of those, in MPI": (lambda use: show_number(use.mpi_core_hours)) if mpi else None,
        "CPU busy": partitions["CPU busy"],
        "GPU-hours": partitions["GPU-hours"],
        "Idle GPU-hours": _of_gpus("wasted_gpu_hours", show_number) if gpus else None,
    }
    side_by_side = _table("Partitions", "Partition", review.partitions, partitions, 4 * most)
    meaning = (
        "Memory used is peaks against requests. One job in ten waited longer than the long wait."
    )
    found = [
        side_by_side._replace(remark=f"{side_by_side.remark} {meaning}".strip()),
        _wasting_now(review, most),
        _slow_nodes(review, most),
        _table("Waste by user", "User", review.users, waste, most),
        _table("Waste by account", "Account", review.accounts, waste, most),
        _table("Waste by workload", "Workload", review.workloads, waste, most),
    ]
    unnamed = [[UNKNOWN]]  # As at a site that has no accounts.
    return [t for t in found if review.total.jobs and [row[:1] for row in t.rows] != unnamed]


def _of_gpus(figure: str, show: Callable[[float | None], str]) -> Callable[[Use], str]:
    return lambda use: "-" if use.gpu_hours == 0 else show(getattr(use, figure))


def _table(title: str, first: str, uses: list[Use], columns: Columns[Use], most: int) -> Table:
    columns = {first: lambda use: _short(use.key), **columns}
    return table_of(title, uses[:most], columns, _rest(len(uses), most))


def _wasting_now(review: ClusterReview, most: int) -> Table:
    jobs = review.wasting_now
    gpus = any(job.gpus for job in jobs)
    columns: Columns[Waster] = {
        "Job": lambda job: job.job,
        "User": lambda job: job.user or UNKNOWN,
        "Name": lambda job: _short(job.name),
        "Running for": lambda job: show_duration(job.elapsed_s),
        "Idle cores": lambda job: _idle(job.idle_cores, job.cpus),
        "Idle GPUs": (lambda job: _idle(job.idle_gpus, job.gpus)) if gpus else None,
    }
    remark = f"Over the last {NOW_S // 60} minutes. {_rest(len(jobs), most)}".strip()
    if not jobs:
        remark = "No running job leaves half a core or half a GPU idle."
        remark = remark if review.running else "No recorded job is running."
    return table_of("Wasting most right now", jobs[:most], columns, remark)


def _slow_nodes(review: ClusterReview, most: int) -> Table:
    rows = [
        [n.node, n.partition or UNKNOWN, f"{n.slowdown:.2f}×", f"{n.runs:,}", f"{n.workloads:,}"]
        for n in review.slow_nodes[:most]
    ]
    remark = "Against one-node jobs of the same user, name and size on the partition's other nodes."
    remark = f"{remark} {_rest(len(review.slow_nodes), most)}".strip()
    return Table(
        "Nodes that run the same work slower",
        ["Node", "Partition", "Takes", "Runs", "Workloads"],
        rows,
        remark if rows else "None stands out. It takes three runs of work that also ran elsewhere.",
    )


def _idle(idle: float | None, held: int | None) -> str:
    return "-" if held == 0 else UNKNOWN if idle is None else f"{idle:,.1f} of {held:,}"


def _rest(count: int, most: int) -> str:
    return f"The first {most:,} of {count:,}; `--json` has them all." if count > most else ""


def _short(text: str) -> str:
    half = _MOST_NAME_CHARACTERS // 2
    return text if len(text) <= 2 * half else f"{text[:half]}…{text[-half:]}"
