"""The cluster's review in tables."""

from collections.abc import Callable

from slurm_profile.analysis.cluster.review import ClusterReview, NodeChecks, Waster
from slurm_profile.model.row import NOW_S
from slurm_profile.model.totals import Use
from slurm_profile.report.views.cluster.summary import has_mpi, show_change
from slurm_profile.report.views.comparison.summary import show_factor
from slurm_profile.report.views.parts import Columns, Table, named, table_of
from slurm_profile.text.amounts import HOURS, TIMES, Scale, scale_for
from slurm_profile.text.units import (
    UNKNOWN,
    show_coarse,
    show_duration,
    show_number,
    show_percent,
    show_span,
    show_time,
)

_MOST_NAME_CHARACTERS = 48
# In a narrow window or a mail, these columns are left out in this order.
_OPTIONAL = (
    "Long wait",
    "Jobs",
    "Busy in MPI",
    "GPU-hours",
    "Unused GiB-hours",
    "Memory used",
    "Users",
    "Median wait",
    "CPU busy",
)
OPTIONAL = list(dict.fromkeys(name.replace(HOURS, time) for name in _OPTIONAL for time in TIMES))
_DETAILS = ("Totals", "How jobs ended", "Programs", "Unused memory by user", "Waste by workload")
_Show = Callable[[float | None], str]


def tables(review: ClusterReview, currency: str, most: int) -> list[Table]:
    """The review's tables that have something to say. A long one shows its first `most` rows."""
    totals = review.totals
    cells = use_columns(review.total, currency)
    cells["Held"] = _of_capacity(review)
    cells["Busy in MPI"] = (
        _cell("mpi_core_hours", _hours(review.total).cell) if has_mpi(review) else None
    )

    def table(title: str, first: str, uses: list[Use], *names: str, rows: int = most) -> Table:
        columns: Columns[Use] = {first: lambda use: named(first.lower(), use.key, short(use.key))}
        columns = {**columns, **{name: cells[name] for name in names}}
        count = totals.workload_count if uses is totals.workloads else len(uses)
        return table_of(title, uses[:rows], columns, _rest(count, rows))

    held = ("Jobs", "Core-hours", "Share")
    cost = f"Cost ({currency})"
    busy = ("CPU busy", "Memory used", "GPU-hours", "GPU busy", "Median wait", "Long wait")
    waste = ["Jobs", "Core-hours", "Wasted core-hours", "Busy in MPI", "CPU busy"]
    waste += ["Idle GPU-hours", "Unused GiB-hours", f"Waste ({currency})"]
    partitions = table(
        "Partitions", "Partition", totals.partitions, *held[:2], "Held", *busy, cost, rows=4 * most
    )
    meaning = "Held is against the partition's cores today. " if review.offered else ""
    meaning += "Memory used is peaks against requests. "
    meaning += "One job in ten waited longer than the long wait."
    memory = ("Jobs", "GiB-hours", "Unused GiB-hours", "Memory used")
    ends = [Use(o.state, o.jobs, o.core_hours, gpu_hours=o.gpu_hours) for o in totals.outcomes]
    found = [
        _period(review, currency),
        partitions._replace(remark=f"{partitions.remark} {meaning}".strip()),
        table("How jobs ended", "State", ends, *held, "GPU-hours", rows=len(ends)),
        table("Programs", "Program", totals.programs, "Users", *held, "CPU busy", "GPU-hours"),
        table("Waste by user", "User", totals.users, *waste),
        table("Unused memory by user", "User", review.memory_wasters, *memory),
        table("Waste by account", "Account", totals.accounts, *waste),
        table("Waste by workload", "Workload", totals.workloads, *waste),
        _wasting_now(review, most),
    ]
    if review.nodes:
        found += node_tables(review.nodes, most)
    unnamed = [[UNKNOWN]]  # As at a site that has no accounts.
    return [
        in_its_hours(each, review.total)
        for each in found
        if review.total.jobs and (each.rows or each.remark)
        if [row[:1] for row in each.rows] != unnamed
    ]


def node_tables(nodes: NodeChecks, most: int) -> list[Table]:
    return [_failing_nodes(nodes, most), _slow_nodes(nodes, most), _stopped_agents(nodes, most)]


def is_main(table: Table) -> bool:
    """Whether a page shows this table at once, and does not fold it away."""
    return bool(table.rows) and table.title not in _DETAILS


def use_columns(total: Use, currency: str) -> dict[str, Callable[[Use], str] | None]:
    """The columns of a table of uses, with hours in the unit that `in_its_hours` names.

    A column of GPUs, memory or money is None if `total` has none of that.
    """
    hours = _hours(total).cell

    def of_gpus(figure: str, show: _Show = hours) -> Callable[[Use], str] | None:
        if not total.gpu_hours:
            return None
        return lambda use: "-" if use.gpu_hours == 0 else show(getattr(use, figure))

    def share(use: Use) -> str:
        return show_percent(
            use.core_hours and total.core_hours and use.core_hours / total.core_hours
        )

    return {
        "Users": lambda use: f"{use.user_count:,}",
        "Jobs": lambda use: f"{use.jobs:,}",
        "Core-hours": _cell("core_hours", hours),
        "Share": share,
        "CPU busy": _cell("cpu_efficiency", show_percent),
        "Wasted core-hours": _cell("wasted_core_hours", hours),
        "GPU-hours": of_gpus("gpu_hours"),
        "GPU busy": of_gpus("gpu_utilization", show_percent),
        "Idle GPU-hours": of_gpus("wasted_gpu_hours"),
        "GiB-hours": _cell("gb_hours", hours),
        "Memory used": _cell("mem_efficiency", show_percent),
        "Unused GiB-hours": None
        if total.wasted_gb_hours is None
        else _cell("wasted_gb_hours", hours),
        "Median wait": _cell("queue_wait_s", show_duration),
        "Long wait": _cell("long_queue_wait_s", show_duration),
        f"Cost ({currency})": None if total.cost is None else _cell("cost"),
        f"Waste ({currency})": None if total.wasted_cost is None else _cell("wasted_cost"),
    }


def in_its_hours(table: Table, total: Use) -> Table:
    """Name the unit of `use_columns` in a table's headings: minutes or seconds for small totals."""
    time = _hours(total).unit
    headings = [heading.replace(HOURS, time) for heading in table.headings]
    if headings[0] != "Figure":
        return table._replace(headings=headings)
    return table._replace(rows=[[row[0].replace(HOURS, time), *row[1:]] for row in table.rows])


def _hours(total: Use) -> Scale:
    return scale_for(total.core_hours, HOURS)


def short(text: str) -> str:
    half = _MOST_NAME_CHARACTERS // 2
    return text if len(text) <= 2 * half else f"{text[:half]}…{text[-half:]}"


def _cell(figure: str, show: _Show = show_coarse) -> Callable[[Use], str]:
    return lambda use: show(getattr(use, figure))


def _of_capacity(review: ClusterReview) -> Callable[[Use], str] | None:
    shares = {name: each.core_share for name, each in review.offered_by_partition.items()}
    return (lambda use: show_percent(shares.get(use.key))) if shares else None


def _period(review: ClusterReview, currency: str) -> Table:
    cells = use_columns(review.total, currency)
    earlier = review.earlier
    rows = []
    figures = {"Jobs": "jobs", "Users": "user_count", "Core-hours": "core_hours"}
    figures |= {"Wasted core-hours": "wasted_core_hours", "GPU-hours": "gpu_hours"}
    figures |= {"Idle GPU-hours": "wasted_gpu_hours", "Unused GiB-hours": "wasted_gb_hours"}
    figures |= {f"Cost ({currency})": "cost", f"Waste ({currency})": "wasted_cost"}
    figures |= {"Median wait": "queue_wait_s", "Long wait": "long_queue_wait_s"}
    for heading, name in figures.items():
        cell = cells[heading]
        now = getattr(review.total, name)
        if cell and now is not None:
            rows.append([heading, cell(review.total)])
            if earlier:
                # Waits and the count of users do not grow with a period's length.
                if not name.endswith(("_s", "_count")):
                    now /= earlier.stretch
                rows[-1] += [cell(earlier.total), show_change(now, getattr(earlier.total, name))]
    if earlier:
        remark = f"The period before is {show_span(earlier.since, earlier.until)}."
        change = "Change" if earlier.stretch == 1 else "Change by the day"
        return Table("Totals", ["Figure", "This period", "Before", change], rows, remark)
    remark = "For the change since the period before, give `--since` or `--month`."
    if review.choice.since:
        remark = "The period before has no jobs, or is not known in full."
    return Table("Totals", ["Figure", "This period"], rows, remark)


def _wasting_now(review: ClusterReview, most: int) -> Table:
    jobs = review.wasting_now
    gpus = any(job.gpus for job in jobs)
    columns: Columns[Waster] = {
        "Job": lambda job: named("job", job.job),
        "User": lambda job: named("user", job.user),
        "Name": lambda job: short(job.name),
        "Running for": lambda job: show_duration(job.elapsed_s),
        "Idle cores": lambda job: _idle(job.idle_cores, job.cpus),
        "Idle GPUs": (lambda job: _idle(job.idle_gpus, job.gpus)) if gpus else None,
    }
    remark = f"Over the last {NOW_S // 60} minutes. {_rest(len(jobs), most)}".strip()
    if review.running is None:
        remark = ""
    elif not jobs:
        remark = "No running job leaves half a core or half a GPU idle."
        if not review.running:
            remark = "No recorded job is running."
    return table_of("Wasting most right now", jobs[:most], columns, remark)


def _slow_nodes(nodes: NodeChecks, most: int) -> Table:
    rows = [
        [
            named("node", n.node),
            n.partition or UNKNOWN,
            show_factor(n.slowdown),
            f"{n.runs:,}",
            f"{n.workloads:,}",
        ]
        for n in nodes.slow[:most]
    ]
    remark = "Against one-node jobs of the same user, name and size on the partition's other nodes."
    remark = f"{remark} {_rest(len(nodes.slow), most)}".strip()
    return Table(
        "Nodes that run the same work slower",
        ["Node", "Partition", "Takes", "Runs", "Workloads"],
        rows,
        remark if rows else "None stands out. It takes three runs of work that also ran elsewhere.",
    )


def _idle(idle: float | None, held: int | None) -> str:
    if held == 0:
        return "-"
    if idle is None:
        return UNKNOWN
    return f"{show_number(round(idle, 1))} of {held:,}"


def _failing_nodes(nodes: NodeChecks, most: int) -> Table:
    rows = [
        [
            named("node", n.name),
            n.partition or UNKNOWN,
            f"{n.failed:,} of {n.jobs:,}",
            show_percent(n.failed / n.jobs),
            show_percent(n.expected / n.jobs),
            f"{n.users:,}",
        ]
        for n in nodes.failing[:most]
    ]
    remark = "Elsewhere is how often the same users' jobs fail on the partition's other nodes."
    if nodes.since:
        remark += f" These are the jobs since {show_time(nodes.since)[:16]}."
    remark = f"{remark} {_rest(len(nodes.failing), most)}".strip()
    return Table(
        "Nodes where jobs fail",
        ["Node", "Partition", "Failed", "Here", "Elsewhere", "Users"],
        rows,
        remark if rows else "None stands out. It takes failures of several users.",
    )


def _stopped_agents(nodes: NodeChecks, most: int) -> Table:
    rows = [
        [named("node", agent.name), show_time(agent.last_heard)[:16], f"{agent.jobs:,}"]
        for agent in nodes.stopped[:most]
    ]
    remark = f"Run `profjob site check` there. {_rest(len(nodes.stopped), most)}".strip()
    headings = ["Node", "Last heard", "Jobs unseen"]
    return Table("Nodes whose agent has stopped", headings, rows, remark if rows else "")


def _rest(count: int, most: int) -> str:
    return f"The first {most:,} of {count:,}; `--json` has them all." if count > most else ""
