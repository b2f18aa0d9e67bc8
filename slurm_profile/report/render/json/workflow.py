"""What `workflow --json` prints."""

from collections.abc import Sequence
from typing import Any

from slurm_profile.analysis.findings import Finding
from slurm_profile.analysis.workflow.review import Workflow
from slurm_profile.report.render.json.job import finding_summary


def workflow_summary(workflow: Workflow, findings: Sequence[Finding]) -> dict[str, Any]:
    return {
        "jobs": len(workflow.nodes),
        "engine": workflow.engine,
        "submit_time": workflow.submitted,
        "elapsed_s": workflow.elapsed_s,
        "queued_s": workflow.queued_s,
        "running_s": workflow.running_s,
        "split_s": workflow.split_s,
        "critical_path": [leg.node.row.label for leg in workflow.legs],
        "cost": workflow.cost,
        "cost_unit": workflow.cost_unit,
        "stages": [
            {
                "name": stage.name,
                "jobs": len(stage.nodes),
                "job_ids": [node.row.label for node in stage.nodes],
                "failed": [node.row.label for node in stage.failed],
                "elapsed_s": stage.elapsed_s,
                "cost": stage.cost,
                "suggested_sbatch": " ".join(stage.options) or None,
            }
            for stage in workflow.stages
        ],
        "unstarted": [
            {"job": each.job, "tasks": len(each.tasks) or None, "state": each.state}
            for each in workflow.unstarted
        ],
        "notes": workflow.notes,
        "findings": list(map(finding_summary, findings)),
    }
