"""A workflow's page."""

from slurm_profile.analysis.workflow.review import Workflow
from slurm_profile.report.render.engine_config import CONFIGS
from slurm_profile.report.render.templating import Portal, render_page
from slurm_profile.report.views.charts.axes import time_axis
from slurm_profile.report.views.parts import Verdict
from slurm_profile.report.views.unknowns import Unknowns
from slurm_profile.report.views.workflow.summary import (
    answers_of,
    gantt_of,
    path_table,
    stage_table,
)
from slurm_profile.text.units import show_duration

_NOT_KNOWN = "These jobs were not recorded, and Slurm's accounting lacks it."


def workflow_page(workflow: Workflow, verdict: Verdict, portal: Portal | None = None) -> str:
    costs_s = [node.row.recorder_cpu_s or 0 for node in workflow.nodes if node.row.recorded]
    overhead = f"profjob recorded {len(costs_s):,} of these {len(workflow.nodes):,} jobs"
    overhead += f", for {show_duration(sum(costs_s))} of CPU time." if costs_s else "."
    config = CONFIGS[workflow.engine](workflow.stages) if workflow.engine in CONFIGS else []
    gantt = gantt_of(workflow)
    unknowns = Unknowns(lambda name, carried: _NOT_KNOWN)
    tables = [unknowns.table(table) for table in (path_table(workflow), stage_table(workflow))]
    return render_page(
        "workflow.html",
        verdict._replace(unknown=unknowns.listed),
        answers_of(workflow, verdict, config),
        overhead,
        portal,
        gantt=gantt,
        axis=time_axis(gantt.span_s),
        tables=tables,
    )
