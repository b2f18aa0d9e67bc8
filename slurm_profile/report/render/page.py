"""Pages: one HTML file each, with no script and no request."""

import functools
from collections.abc import Sequence

from slurm_profile.analysis.commands import commands_of
from slurm_profile.analysis.comparison import Comparison
from slurm_profile.analysis.outliers import cpu_outliers, memory_outliers
from slurm_profile.model.job import Job
from slurm_profile.model.metrics import JOB, NODE
from slurm_profile.query.profiles import full_profile_of
from slurm_profile.report.render.charts import job as job_charts
from slurm_profile.report.render.charts.array import array_charts
from slurm_profile.report.render.charts.figure import Chart
from slurm_profile.report.render.charts.gpus import crossover_chart
from slurm_profile.report.render.charts.kinds import kinds_chart
from slurm_profile.report.render.charts.scaling import scaling_charts
from slurm_profile.report.render.templating import render
from slurm_profile.report.views import comparison as comparison_view
from slurm_profile.report.views import gpu_facts, job_facts, time_use
from slurm_profile.report.views import scaling as scaling_view
from slurm_profile.report.views.array import ArrayView
from slurm_profile.report.views.commands import command_chart, command_table
from slurm_profile.report.views.comparison_tables import tables
from slurm_profile.report.views.job import verdict_of
from slurm_profile.report.views.overhead import overhead_of
from slurm_profile.report.views.parts import Table, Verdict
from slurm_profile.report.views.phases import phases_of
from slurm_profile.report.views.stacks import flame_graph
from slurm_profile.settings.loading import Settings

# Longer tables show this many rows, and say how many they leave out.
MOST_ROWS = 32
_MOST_GPUS = 4


def job_page(
    job: Job, settings: Settings, drawn: list[Chart] | None = None, verdict: Verdict | None = None
) -> str:
    """`drawn` are the job's charts, and `verdict` is its verdict, if they are at hand."""
    verdict = verdict or verdict_of(job, settings)
    page = functools.partial(render, job=job, verdict=verdict, overhead=overhead_of([job]))
    if not job.recordings:
        title, columns = job_facts.reported_facts(job, settings)
        return page("reported.html", title=title, columns=columns)
    outliers = {"cpu": cpu_outliers(job), "memory": memory_outliers(job)}
    odd = {outlier.node for found in outliers.values() for outlier in found}
    gpus = sorted(job.gpu_uses, key=lambda gpu: gpu.use.own_utilization or 0)
    lines = job.step_lines
    longest = {id(line) for line in sorted(lines, key=lambda line: -line.elapsed_s)[:MOST_ROWS]}
    return page(
        "job.html",
        script_table=command_table(commands := commands_of(job)),
        script_chart=command_chart(job, commands),
        time=_time_section(job),
        charts=job_charts.job_charts(job) if drawn is None else drawn,
        steps=[line for line in lines if id(line) in longest],
        all_steps=len(lines),
        nodes=sorted(job.node_uses, key=lambda node: node.name not in odd)[:MOST_ROWS],
        outliers=outliers,
        odd=odd,
        unnamed_cpu_s=(job.usage.cpu_s or 0) - sum(use.cpu_s for use in job.commands[:10]),
        cores=job_facts.core_shares(job),
        job_facts=job_facts.job_facts(job, settings),
        counter_facts=job_facts.counter_facts(job, JOB),
        node_wide_facts=job_facts.counter_facts(job, NODE),
        labelled_tables=job_facts.labelled_tables(job),
        machine_facts=job_facts.machine_facts(job),
        method_facts=job_facts.method_facts(job)
        + time_use.method_facts(job)
        + gpu_facts.gpu_method_facts(job),
        work_facts=job_facts.work_facts(job, settings),
        phases=phases_of(job),
        gpu_headings=gpu_facts.HEADINGS,
        gpu_rows=[gpu_facts.gpu_row(gpu) for gpu in gpus[:MOST_ROWS]],
        gpu_details=[(gpu_facts.gpu_label(g), gpu_facts.gpu_facts(g)) for g in gpus[:_MOST_GPUS]],
    )


def _time_section(job: Job) -> dict[str, object]:
    profile, full = job.profile, full_profile_of(job)
    ranks, remark = time_use.rank_splits(profile) if profile else ([], "")
    return {
        "remarks": time_use.remarks(job),
        "charts": kinds_chart(full.spans, time_use.shown_kinds(profile))
        if profile and profile.shares
        else [],
        "efficiencies": time_use.efficiency_facts(profile) if profile else [],
        "ranks": ranks,
        "ranks_remark": remark,
        "tables": time_use.function_tables(profile) if profile else [],
        "flames": flame_graph(full.stacks),
    }


def array_page(view: ArrayView, tasks: list[Job], charts: list[Chart] | None = None) -> str:
    charts = array_charts(tasks) if charts is None else charts
    return render(
        "array.html", verdict=view.verdict, view=view, charts=charts, overhead=overhead_of(tasks)
    )


def comparison_page(
    comparison: Comparison, said: Sequence[str] = (), more: Sequence[Table] = ()
) -> str:
    """`said` is a headline and its evidence, in place of the comparison's own."""
    found = comparison.crossover
    groups = [group for group in comparison.groups if group.runs]
    return render(
        "comparison.html",
        comparison=comparison,
        overhead=overhead_of([run for g in comparison.groups for run in (*g.runs, *g.left_out)]),
        verdict=comparison_view.verdict_of(comparison, said),
        more=more,
        scaling_tables=scaling_view.tables(comparison),
        scaling_charts=scaling_charts(comparison.scalings),
        label=functools.partial(comparison_view.label, comparison),
        tables=tables(comparison),
        race=[crossover_chart(found)] if found else [],
        per=comparison.per_unit,
        charge=functools.partial(comparison_view.show_charge, comparison),
        groups=groups,
        ticks=lambda values, top: sorted({round(value / top, 3) for value in values}),
        top_s=max((time_s for group in groups for time_s in group.paces_s), default=0),
        top_cost=max((cost for group in groups for cost in group.charges), default=0),
        charts=job_charts.comparison_charts(comparison),
        runs=[(group, run) for group in groups for run in group.runs],
        left_out=[(group, run) for group in comparison.groups for run in group.left_out],
    )
