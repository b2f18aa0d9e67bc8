"""The pages of a job and of an array: one HTML file each, which asks for no other."""

from collections.abc import Sequence

from slurm_profile.analysis.evidence.commands import commands_of
from slurm_profile.model.job import Job
from slurm_profile.model.metrics import JOB, MOUNT, NODE
from slurm_profile.model.usage import LABELLED
from slurm_profile.query.jobs.profiles import full_profile_of
from slurm_profile.report.render.templating import Portal, render_page
from slurm_profile.report.views.charts.array import array_charts
from slurm_profile.report.views.charts.job import job_charts
from slurm_profile.report.views.charts.kinds import kinds_chart
from slurm_profile.report.views.charts.parts import Chart
from slurm_profile.report.views.charts.wall import wall_chart
from slurm_profile.report.views.job import facts as job_facts
from slurm_profile.report.views.job import gpu_facts, machine_use, time_use, wall
from slurm_profile.report.views.job import tables as job_tables
from slurm_profile.report.views.job.answers import answers_of
from slurm_profile.report.views.job.commands import command_table
from slurm_profile.report.views.job.overhead import overhead_of
from slurm_profile.report.views.job.phases import phases_of
from slurm_profile.report.views.job.placement import placement_view
from slurm_profile.report.views.job.stacks import flame_graph
from slurm_profile.report.views.job.summary import gauges, verdict_of
from slurm_profile.report.views.job.timeline import evidence_of, strips_of
from slurm_profile.report.views.parts import Answers, Verdict
from slurm_profile.report.views.unknowns import Unknowns, unknowns_of
from slurm_profile.report.views.workflow.array import ArrayView
from slurm_profile.settings.loading import Settings

_MOST_GPUS = 4
_UNSEEN = "Its files were open too briefly to be seen."
_CLIENT_NEEDS = LABELLED[MOUNT.name].metrics["metadata_operations"].needs
_MOUNT_NEEDS = {"Read, at least": _UNSEEN, "Written, at least": _UNSEEN}
# The other charts are folded away, unless a finding points at them.
_MAIN_CHARTS = (
    "gpu",
    "gpu-map",
    "gpu-memory",
    "wall",
    "cpu",
    "kinds",
    "node-map",
    "memory",
    "read_bytes",
)


def job_page(
    job: Job,
    settings: Settings,
    charts: list[Chart] | None = None,
    verdict: Verdict | None = None,
    portal: Portal | None = None,
) -> str:
    """Render a job's page. A caller that already has its `charts` or `verdict` can pass them."""
    verdict = verdict or verdict_of(job, settings)
    unknowns = unknowns_of(job)
    unknowns.gauges(gauges(job) if verdict.gauges or verdict.unknown else [])
    commands = commands_of(job)
    if job.recordings:
        template = "job.html"
        values = _over_time(job, verdict, job_charts(job) if charts is None else charts, unknowns)
        values |= _tables(job, unknowns) | _facts(job, settings, unknowns)
        script = command_table(commands)
        values |= {"script": script and unknowns.table(script), "strips": strips_of(job, commands)}
    else:
        unknowns.add("Its use over time")
        title, columns = job_facts.reported_facts(job, settings)
        template = "reported.html"
        values = {"title": title, "columns": [unknowns.facts(facts) for facts in columns]}
    verdict = verdict._replace(unknown=unknowns.listed)
    answers = answers_of(job, verdict, commands, settings.failures)
    verdict, answers = _with_one_fix(verdict, answers)
    return render_page(template, verdict, answers, overhead_of([job]), portal, job=job, **values)


def array_page(view: ArrayView, tasks: list[Job], portal: Portal | None = None) -> str:
    unknowns = unknowns_of(tasks[0])
    tables = [*view.main_tables, view.every]
    values = {"tables": [unknowns.table(table) for table in tables], "charts": array_charts(tasks)}
    verdict = view.verdict._replace(unknown=unknowns.listed)
    verdict, answers = _with_one_fix(verdict, view.answers)
    return render_page("array.html", verdict, answers, overhead_of(tasks), portal, **values)


def _with_one_fix(verdict: Verdict, answers: Answers) -> tuple[Verdict, Answers]:
    """Take a failure's fix out of the paragraphs, since the answer on what to change has it."""

    def without(texts: Sequence[str]) -> list[str]:
        return [text.replace(f" {answers.change}", "") for text in texts]

    paragraphs, well = without(verdict.paragraphs), without(answers.well)
    return verdict._replace(paragraphs=paragraphs), answers._replace(well=well)


def _over_time(
    job: Job, verdict: Verdict, charts: list[Chart], unknowns: Unknowns
) -> dict[str, object]:
    profile = job.profile
    full = full_profile_of(job)
    if profile and profile.shares:
        kinds = kinds_chart(full.spans, time_use.shown_kinds(profile), job.span_s or 0)
        charts = charts + kinds
    else:
        unknowns.add("Where its CPU time went", time_use.why_unknown(job))
    charts = charts + wall_chart(job)
    evidence = evidence_of(verdict.findings, charts)
    wanted = [*_MAIN_CHARTS, *(each.chart.id for each in evidence.values())]
    if all(chart.id != "node-map" for chart in charts):
        wanted.append("node-cpu")
    ranks, remark = time_use.rank_splits(profile) if profile else ([], "")
    keys = verdict.split
    if job.wall and (job.wall.has_stacks or not ranks):
        ranks, remark = wall.wall_rank_splits(job.wall)
        keys = verdict.wall
    lines = [wall.stall_table(job), wall.wait_table(job), wall.memory_table(job)]
    functions = time_use.function_tables(profile) if profile else []
    return {
        "charts": sorted((c for c in charts if c.id in wanted), key=lambda c: wanted.index(c.id)),
        "more_charts": [chart for chart in charts if chart.id not in wanted],
        "evidence": evidence,
        "time": {
            "remarks": time_use.remarks(job),
            "efficiencies": time_use.efficiency_facts(profile) if profile else [],
            "ranks": ranks,
            "ranks_remark": remark,
            "ranks_keys": keys.parts if keys else [],
            "tables": [table for table in lines if table.rows] + functions,
            "flames": flame_graph(full.stacks),
        },
    }


def _tables(job: Job, unknowns: Unknowns) -> dict[str, object]:
    nodes, outliers = job_tables.node_table(job)
    return {
        "phases": [unknowns.table(each.table) for each in phases_of(job)],
        "gpus": unknowns.table(job_tables.gpu_table(job), whys=gpu_facts.WHYS),
        "steps": unknowns.table(job_tables.step_table(job)),
        "nodes": unknowns.table(nodes),
        "outliers": outliers,
        "processes": unknowns.table(job_tables.process_table(job)),
        "mounts": unknowns.table(machine_use.mount_table(job), _CLIENT_NEEDS, _MOUNT_NEEDS),
        "placement": placement_view(job),
        "labelled": [unknowns.table(table) for table in job_facts.labelled_tables(job)],
    }


def _facts(job: Job, settings: Settings, unknowns: Unknowns) -> dict[str, object]:
    gpus = sorted(job.gpu_uses, key=lambda gpu: gpu.use.own_utilization or 0)[:_MOST_GPUS]
    method = job_facts.method_facts(job) + wall.wall_method(job) + time_use.method_facts(job)
    return {
        "work_facts": unknowns.facts(job_facts.work_facts(job, settings)),
        "hardware_facts": unknowns.facts(machine_use.counter_facts(job)),
        "counter_facts": unknowns.facts(job_facts.counter_facts(job, JOB)),
        "node_wide_facts": unknowns.facts(job_facts.counter_facts(job, NODE)),
        "cores": job_facts.core_shares(job),
        "job_facts": unknowns.facts(job_facts.job_facts(job, settings)),
        "machine_facts": unknowns.facts(job_facts.machine_facts(job), "The node did not say."),
        "method_facts": method + gpu_facts.gpu_method_facts(job),
        "gpu_details": [
            (gpu_facts.gpu_label(gpu), unknowns.facts(gpu_facts.gpu_facts(gpu), gpu_facts.UNSAID))
            for gpu in gpus
        ],
    }
