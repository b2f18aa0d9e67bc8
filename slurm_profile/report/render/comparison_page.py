"""A comparison's page."""

import functools
from collections.abc import Sequence

from slurm_profile.analysis.compare.comparison import Comparison
from slurm_profile.report.render.templating import Portal, render_page
from slurm_profile.report.views.charts.comparison import comparison_charts, time_against_cost
from slurm_profile.report.views.charts.scaling import crossover_chart, scaling_charts
from slurm_profile.report.views.comparison import scaling
from slurm_profile.report.views.comparison.answers import answers_of
from slurm_profile.report.views.comparison.summary import cost_scale, label, verdict_of
from slurm_profile.report.views.comparison.tables import run_tables, tables
from slurm_profile.report.views.job.overhead import overhead_of
from slurm_profile.report.views.parts import Table
from slurm_profile.report.views.unknowns import unknowns_of


def comparison_page(
    comparison: Comparison,
    said: Sequence[str] = (),
    more: Sequence[Table] = (),
    portal: Portal | None = None,
) -> str:
    """Render a comparison's page. `said` is a headline and evidence that replace its own."""
    runs = [run for group in comparison.groups for run in (*group.runs, *group.left_out)]
    groups = [group for group in comparison.groups if group.runs]
    race = comparison.crossover
    unknowns = unknowns_of(max(runs, key=lambda run: len(run.recordings)))
    values = {
        "comparison": comparison,
        "groups": groups,
        "label": functools.partial(label, comparison),
        "scale": cost_scale(comparison),
        "ticks": lambda values, top: sorted({round(value / top, 3) for value in values}),
        "top_s": max((time_s for group in groups for time_s in group.paces_s), default=0),
        "top_cost": max((cost for group in groups for cost in group.charges), default=0),
        "race": [crossover_chart(race)] if race else [],
        "unbeaten": [label(comparison, group) for group in comparison.unbeaten],
        "trade": time_against_cost(comparison),
        "tables": [unknowns.table(table) for table in tables(comparison)],
        "scaling_tables": scaling.tables(comparison),
        "scaling_charts": scaling_charts(comparison.scalings),
        "charts": comparison_charts(comparison),
        "runs": [unknowns.table(table) for table in run_tables(comparison)],
        "more": more,
    }
    verdict = verdict_of(comparison, said)._replace(unknown=unknowns.listed)
    answers = answers_of(comparison, verdict)
    return render_page("comparison.html", verdict, answers, overhead_of(runs), portal, **values)
