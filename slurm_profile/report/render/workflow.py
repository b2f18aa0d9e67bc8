"""A workflow's page. It needs no charting library, so it is quick."""

from slurm_profile.analysis.workflow.review import Workflow
from slurm_profile.report.render.engine_config import CONFIGS
from slurm_profile.report.render.templating import render
from slurm_profile.report.views.parts import Verdict
from slurm_profile.report.views.workflow import gantt_of, path_table, stage_table
from slurm_profile.text.units import show_duration


def workflow_page(workflow: Workflow, verdict: Verdict) -> str:
    costs_s = [node.row.recorder_cpu_s or 0 for node in workflow.nodes if node.row.recorded]
    overhead = f"profjob recorded {len(costs_s):,} of these {len(workflow.nodes):,} jobs"
    overhead += f", for {show_duration(sum(costs_s))} of CPU time." if costs_s else "."
    return render(
        "workflow.html",
        verdict=verdict,
        gantt=gantt_of(workflow),
        tables=[path_table(workflow), stage_table(workflow)],
        config=CONFIGS[workflow.engine](workflow.stages) if workflow.engine in CONFIGS else [],
        overhead=overhead,
    )
