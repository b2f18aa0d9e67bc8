"""The job page's lists of labelled facts: counters, the machine, and the method."""

from collections import Counter

from slurm_profile.analysis.cost import (
    CORE_HOURS,
    GPU_HOURS,
    cost_of,
    cost_per_unit,
    energy_per_unit_j,
    prices_for,
)
from slurm_profile.model.figures import PUBLIC, Shown
from slurm_profile.model.job import TABLE, Job
from slurm_profile.model.metrics import JOB, MOUNT, STALLED, Metric
from slurm_profile.model.recording import FROM_KERNEL, FROM_OPTION, FROM_OUTPUT
from slurm_profile.model.row import public_figures, row_of
from slurm_profile.model.usage import PLAIN_LABELLED, UNLABELLED
from slurm_profile.report.views.job.machine_use import energy_facts
from slurm_profile.report.views.parts import Facts, Table, named
from slurm_profile.report.views.unknowns import FROM_SLURM, NO_METER, with_reason
from slurm_profile.settings.loading import Settings
from slurm_profile.text.amounts import scale_for, show_amount
from slurm_profile.text.units import (
    UNKNOWN,
    parse_count,
    show_bytes,
    show_count,
    show_duration,
    show_energy,
    show_number,
    show_percent,
    show_period,
    show_rate,
    show_time,
)
from slurm_profile.text.words import counted, listed, singular

_IO_METRICS = ("read_bytes", "written_bytes", "read_calls", "write_calls")
_MACHINE = {
    "cpu_model": "Processor",
    "cores": "Cores",
    "cpus": "Hardware threads",
    "mem_bytes": "Memory",
    "os": "System",
    "kernel": "Kernel",
    "container": "Container",
    "modules": "Modules",
}
_RATES = {
    FROM_OPTION: "The work that --work stated, divided by the recorded time.",
    FROM_OUTPUT: "The last figure that each task printed, added up over tasks that ran together.",
    FROM_KERNEL: "The kernel's own, in compute alone. End to end adds its copies, not its set-up.",
}
_PHASES = "Times are exact. The use of a phase under 0.2 s, or between two samples, is unknown."


def job_facts(job: Job, settings: Settings) -> Facts:
    facts = [("Command", job.command)] if job.command else []
    facts += [*job.parameters.items(), ("User", named("user", job.user))]
    if job.on_slurm:
        facts.append(("Cluster", with_reason(job.cluster or UNKNOWN, FROM_SLURM)))
        if job.request.account:
            facts.append(("Account", named("account", job.request.account)))
        node_list = job.request.node_list
        facts += [
            ("Partition", with_reason(job.partition or UNKNOWN, FROM_SLURM)),
            ("Nodes", named("node", node_list, node_list or show_count(job.nodes))),
            ("Submitted", with_reason(show_time(job.request.submit_time), FROM_SLURM)),
            ("Queue wait", with_reason(show_duration(job.queue_wait_s), FROM_SLURM)),
        ]
    code = "" if job.exit_code is None else f", exit code {job.exit_code}"
    facts += [
        ("Started", with_reason(show_time(job.started), FROM_SLURM)),
        ("State", job.state + code),
        ("Cost", show_cost(job, settings)),
        *energy_facts(job, settings.carbon),
    ]
    if job.billing_hours is not None:
        facts.append(("Slurm's billing", show_amount(job.billing_hours, "billing-hours")))
    return facts + _declared_facts(job)


def _declared_facts(job: Job) -> Facts:
    """The known figures for which the page has no words of its own."""
    figures = public_figures(row_of(job), {})
    return [
        (figure.label, figure.unit.show(figures[key]))
        for key, figure in PUBLIC.items()
        if figure.shown is Shown.EVERYWHERE and figures[key] is not None
    ]


def reported_facts(job: Job, settings: Settings) -> tuple[str, list[Facts]]:
    """A title, and columns of all the facts that are known of a job that was not recorded."""
    held = [("CPUs", show_count(job.cpus)), ("GPUs", show_count(job.gpus))]
    if job.source == TABLE:
        place = [("Partition", job.partition or UNKNOWN), ("Nodes", show_count(job.nodes))]
        took = [("Time", show_duration(job.elapsed_s)), ("Cost", show_cost(job, settings))]
        facts = [*job.parameters.items(), *place, *held, *took, *work_facts(job, settings)]
        return "What the table says", [facts]
    used = [
        ("Most tasks", show_count(job.request.tasks)),
        ("CPU time", show_duration(job.cpu_s)),
        ("Read", show_bytes(job.read_bytes)),
        ("Written", show_bytes(job.written_bytes)),
    ]
    return "What Slurm\u2019s accounting says", [held + used, job_facts(job, settings)]


def show_cost(job: Job, settings: Settings) -> str:
    cost = cost_of(job, settings)
    unpriced = job.gpus and cost.unit == CORE_HOURS and job.elapsed_s is not None
    if unpriced:
        return f"{cost_of(job, settings, GPU_HOURS)} and {cost}"
    return with_reason(str(cost), FROM_SLURM)


def work_facts(job: Job, settings: Settings) -> Facts:
    work = job.throughput
    if work is None:
        return []
    per = singular(work.unit)
    unit = GPU_HOURS if job.gpus and not prices_for(job, settings) else None
    cost = cost_per_unit(job, settings, unit)
    scale = scale_for(cost.amount, cost.unit, work.unit or "units")
    facts = [("Rate", show_rate(work.rate, work.unit))]
    if work.parts:
        facts.append(("Each process", listed([show_rate(r, work.unit) for r in work.parts], 16)))
    for name, rate in (("Compute alone", work.compute_rate), ("End to end", work.end_to_end_rate)):
        if rate and rate != work.rate:
            facts.append((name, show_rate(rate, work.unit)))
    if work.amount:
        facts.append(("Work", f"{show_number(work.amount)} {work.unit or 'units'}"))
    return [
        *facts,
        (f"Time per {per}", show_period(1 / work.rate if work.rate else None)),
        (f"Cost{scale.per}", with_reason(scale._replace(per="").show(cost.amount), FROM_SLURM)),
        (f"Energy per {per}", with_reason(show_energy(energy_per_unit_j(job)), NO_METER)),
    ]


def show_io(job: Job, size_bytes: float | None) -> str:
    if size_bytes is not None and job.io_may_be_low:
        return f"at least {show_bytes(size_bytes)}"
    return show_bytes(size_bytes)


def counter_facts(job: Job, scope: str) -> Facts:
    """A fact for every metric of `scope`. Metrics that share a line on a chart share a fact."""
    use = job.whole if scope == JOB else job.usage
    recorded_s = sum(node.elapsed_s for node in job.node_uses)

    def shown(metric: Metric, value: float | None) -> str:
        if metric.unit is STALLED and value is not None and recorded_s:
            return f"{show_percent(min(value / recorded_s, 1))} of the time"
        if metric.name.endswith(_IO_METRICS) and value is not None and job.io_may_be_low:
            return f"at least {metric.unit.show(value)}"
        return metric.unit.show(value)

    rows: dict[str, list[str]] = {}
    charts = [metric.chart for metric in UNLABELLED.metrics.values()]
    for metric, value in zip(UNLABELLED.metrics.values(), use, strict=True):
        title = metric.title
        text = shown(metric, value)
        if metric.chart and charts.count(metric.chart) > 1:
            title, _, part = title.partition(", ")
            if value is not None:
                text += f" {part}"
        if metric.scope == scope and text not in rows.setdefault(title, []):
            rows[title].append(text)
    return [(title, ", ".join(texts)) for title, texts in rows.items()]


def labelled_tables(job: Job) -> list[Table]:
    """For each label, such as the mount, a table with a row for each of its values."""
    tables = []
    for label, uses in job.labelled.items():
        if label == MOUNT.name:  # It has a table of its own.
            continue
        metrics = PLAIN_LABELLED[label].metrics.values()
        rows = [
            [str(use[0]), *(m.unit.show(getattr(use, m.name)) for m in metrics)] for use in uses
        ]
        tables.append(Table(f"By {label}", [label.title(), *(m.title for m in metrics)], rows))
    return [table for table in tables if table.rows]


def core_shares(job: Job) -> dict[int, float]:
    """How busy each core of a one-node job was, in its longest recording."""
    longest = max(job.recordings, key=lambda r: r.status.elapsed_s)
    if len(job.node_uses) > 1 or longest.status.elapsed_s < 1:
        return {}
    return {use.core: min(use.busy_s / longest.status.elapsed_s, 1) for use in longest.cores}


def machine_facts(job: Job) -> Facts:
    facts = []
    for key, label in _MACHINE.items():
        values = [value for node in job.node_uses if (value := node.machine.get(key))]
        counts = Counter(show_bytes(parse_count(v)) if key == "mem_bytes" else v for v in values)
        if len(counts) > 1:
            kinds = [f"{value} ({counted(n, 'node')})" for value, n in counts.most_common(5)]
            facts.append((label, "; ".join(kinds)))
        elif counts or key not in ("container", "modules"):
            facts.append((label, next(iter(counts), UNKNOWN)))
    return facts + list(job.recordings[0].named("environment").items())


def method_facts(job: Job) -> Facts:
    def sources(figure: str) -> list[str]:
        return sorted({r.named("source").get(figure, UNKNOWN) for r in job.recordings})

    def explain(figure: str, by_tree: str, by_cgroup: str) -> str:
        return " ".join(
            f"From the {s}: {by_cgroup if s.startswith('cgroup') else by_tree}"
            for s in sources(figure)
        )

    cpu = explain(
        "cpu",
        "the kernel's own totals for each step's tasks and all that they started."
        if job.by_agent
        else "the kernel's own totals, with short-lived and orphaned processes.",
        f"the kernel's own total for the {'job' if job.by_agent else 'step'}.",
    )
    memory = explain(
        "memory",
        "the highest sample, or the kernel's high-water mark of one process if that is higher.",
        "the highest sample, or the kernel's high-water mark where that is not page cache.",
    )
    io = "Bytes passed to read and write calls, so network file systems count too. What went "
    io += "through pipes, sockets and devices is told apart by the processes' open descriptors."
    if any(r.header.tasks > 1 for r in job.recordings) and not job.by_agent:
        io += " Each node's first task counts to its end, the others to their last sample."
    if len(job.recordings) > 1:
        memory += " The peaks of nodes, and of steps that overlap, are added up."
    facts = [
        ("CPU time", f"{cpu} profjob's own time is left out."),
        ("CPU efficiency", "CPU time, divided by the recorded time and the job's physical cores."),
        (
            "Memory",
            f"{memory} Shared pages count once, files in /dev/shm too, and page cache not at all.",
        ),
        ("File I/O", io),
    ]
    if job.throughput:
        facts.append(("Rate", _RATES[job.throughput.source]))
    if any(step.phases for step in job.steps):
        facts.append(("Phases", _PHASES))
    return [
        *facts,
        ("Node-wide", "From /proc and /sys. These include every other job on the same nodes."),
        ("Samples", f"{job.samples:,} stored. The interval widens as a job ages; peaks are kept."),
    ]
