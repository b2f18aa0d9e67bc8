"""The job page and the comparison page: one HTML file each, with no script and no request."""

import functools
import re
from importlib import resources

import jinja2
from markupsafe import Markup, escape

from slurm_profile import __version__, units
from slurm_profile.analysis.comparison import Comparison
from slurm_profile.analysis.findings import findings_of
from slurm_profile.analysis.outliers import cpu_outliers, memory_outliers
from slurm_profile.analysis.request import next_request
from slurm_profile.config import Settings
from slurm_profile.jobs.model import Job
from slurm_profile.report import charts, comparison_text, facts, gpu_facts, wording
from slurm_profile.report.comparison_tables import tables
from slurm_profile.report.gpu_charts import crossover_chart
from slurm_profile.report.phases import phases_of
from slurm_profile.text import counted, printable, singular

# Longer tables show this many rows, and say how many they leave out.
MOST_ROWS = 32
_MOST_GPUS = 4


def job_page(job: Job, settings: Settings) -> str:
    if job.imported:
        known = facts.imported_facts(job, settings)
        return _render("imported.html", job=job, headline=wording.headline(job, []), facts=known)
    findings = findings_of(job)
    outliers = {"cpu": cpu_outliers(job), "memory": memory_outliers(job)}
    odd = {outlier.node for found in outliers.values() for outlier in found}
    gpus = sorted(job.gpu_uses, key=lambda gpu: gpu.use.own_utilization or 0)
    longest = {id(s) for s in sorted(job.steps, key=lambda s: -s.elapsed_s)[:MOST_ROWS]}
    return _render(
        "job.html",
        job=job,
        headline=wording.headline(job, findings),
        gpu_verdict=wording.gpu_verdict(job, findings),
        ending=wording.ending(job),
        findings=findings,
        gauges=wording.gauges(job),
        request=next_request(job, findings),
        charts=charts.job_charts(job),
        steps=[step for step in job.steps if id(step) in longest],
        nodes=sorted(job.node_uses, key=lambda node: node.name not in odd)[:MOST_ROWS],
        outliers=outliers,
        odd=odd,
        unnamed_cpu_s=(job.usage.cpu_s or 0) - sum(use.cpu_s for use in job.commands[:10]),
        cores=facts.core_shares(job),
        job_facts=facts.job_facts(job, settings),
        counter_facts=facts.counter_facts(job),
        node_wide_facts=facts.node_wide_facts(job),
        machine_facts=facts.machine_facts(job),
        method_facts=facts.method_facts(job) + gpu_facts.gpu_method_facts(job),
        work_facts=facts.work_facts(job, settings),
        phases=phases_of(job),
        gpu_headings=gpu_facts.HEADINGS,
        gpu_rows=[gpu_facts.gpu_row(gpu) for gpu in gpus[:MOST_ROWS]],
        gpu_details=[(gpu_facts.gpu_label(g), gpu_facts.gpu_facts(g)) for g in gpus[:_MOST_GPUS]],
    )


def comparison_page(comparison: Comparison) -> str:
    found = comparison.crossover
    groups = [group for group in comparison.groups if group.runs]
    return _render(
        "comparison.html",
        comparison=comparison,
        headline=comparison_text.headline(comparison),
        evidence=comparison_text.evidence(comparison),
        label=functools.partial(comparison_text.label, comparison),
        tables=tables(comparison),
        race=[crossover_chart(found)] if found else [],
        per=f" per {singular(comparison.unit)}" if comparison.by_rate else "",
        charge=functools.partial(comparison_text.show_charge, comparison),
        groups=groups,
        ticks=lambda values, top: sorted({round(value / top, 3) for value in values}),
        top_s=max((time_s for group in groups for time_s in group.paces_s), default=0),
        top_cost=max((cost for group in groups for cost in group.charges), default=0),
        charts=charts.comparison_charts(comparison),
        runs=[(group, run) for group in groups for run in group.runs],
        left_out=[(group, run) for group in comparison.groups for run in group.left_out],
    )


def _render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@functools.cache
def _environment() -> jinja2.Environment:
    folder = resources.files("slurm_profile.templates")
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (folder / name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.globals |= {"version": __version__, "counted": counted}
    environment.filters |= {
        "bytes": units.show_bytes,
        "period": units.show_period,
        "precise": units.show_precise,
        "duration": units.show_duration,
        "number": units.show_number,
        "percent": units.show_percent,
        "time": facts.show_time,
        "prose": _prose,
        "unbroken": _unbroken,
    }
    return environment


def _prose(text: str) -> Markup:
    """Text in which backticks mark code."""
    parts = [escape(part) for part in printable(text).split("`")]
    return Markup().join(
        Markup("<code>{}</code>").format(p) if i % 2 else p for i, p in enumerate(parts)
    )


def _unbroken(text: str) -> Markup:
    """Keeps each figure on one line with its unit."""
    return Markup("&nbsp;").join(
        re.split(
            r"(?<=^one) (?=run$)|(?<=\d) (?=(?:[mµn]?s|min|h|d|B|.iB|J|k?Wh)\b)", printable(text)
        )
    )
