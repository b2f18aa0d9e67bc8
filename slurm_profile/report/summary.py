"""The JSON that users' scripts read. Keys may be added, but never changed or removed."""

from typing import Any

from slurm_profile.analysis.comparison import Comparison, Group, Lead
from slurm_profile.analysis.cost import core_hours, cost_of
from slurm_profile.analysis.findings import findings_of
from slurm_profile.analysis.request import next_request
from slurm_profile.config import Settings
from slurm_profile.jobs.model import Job

# Fixed keys for figures that no source measures yet, and that are therefore unknown.
_UNMEASURED = ("gpu_utilization", "gpu_mem_peak_bytes", "rate", "cost_per_unit")


def job_summary(job: Job, settings: Settings) -> dict[str, Any]:
    findings, cost, whole = findings_of(job), cost_of(job, settings), job.whole
    return {
        "job": job.job,
        "name": job.name,
        "user": job.user,
        "cluster": job.cluster if job.on_slurm else None,
        "partition": job.partition,
        "attempt": job.attempt,
        "state": job.state,
        "exit_code": job.exit_code,
        "cut_short": job.cut_short,
        "command": job.command,
        "parameters": job.parameters,
        "nodes": job.nodes,
        "cpus": job.cpus,
        "gpus": job.gpus,
        "submit_time": job.request.submit_time,
        "start_time": job.start_time,
        "queue_wait_s": job.queue_wait_s,
        "elapsed_s": job.elapsed_s,
        "allocated_s": job.allocated_s,
        "time_limit_s": job.time_limit_s,
        "cpu_s": job.cpu_s,
        "cpu_user_s": whole.cpu_user_s,
        "cpu_system_s": whole.cpu_system_s,
        "cpu_efficiency": job.cpu_efficiency,
        "mem_requested_bytes": job.mem_requested_bytes,
        "mem_peak_bytes": job.mem_peak_bytes,
        "swap_peak_bytes": whole.swap_bytes,
        "major_faults": whole.major_faults,
        "context_switches": whole.context_switches,
        "read_bytes": job.read_bytes,
        "written_bytes": job.written_bytes,
        "energy_j": job.energy_j,
        **dict.fromkeys(_UNMEASURED),
        "cost": cost.amount,
        "cost_unit": cost.unit,
        "core_hours": core_hours(job).amount,
        "samples": job.samples,
        "recorded_nodes": [node.name for node in job.node_uses],
        "steps": [
            {
                "step": step.step,
                "command": step.command,
                "state": step.state,
                "exit_code": step.exit_code,
                "elapsed_s": step.elapsed_s,
                "cpu_s": step.usage.cpu_s,
                "mem_peak_bytes": step.usage.mem_bytes,
            }
            for step in job.steps
        ],
        "notes": job.notes,
        "findings": [
            {"id": f.id, "severity": f.severity, "message": f.message, "fix": f.fix}
            for f in findings
        ],
        "suggested_sbatch": " ".join(next_request(job, findings)) or None,
    }


def comparison_summary(comparison: Comparison) -> dict[str, Any]:
    return {
        "by": comparison.by,
        "baseline": comparison.baseline.key if comparison.baseline else None,
        "cost_unit": comparison.cost_unit,
        "fastest": _lead(comparison.fastest),
        "cheapest": _lead(comparison.cheapest),
        "warnings": comparison.warnings,
        "groups": [_group(comparison, group) for group in comparison.groups],
    }


def _lead(lead: Lead | None) -> dict[str, str] | None:
    return {"key": lead.best.key, "confidence": lead.confidence} if lead else None


def _group(comparison: Comparison, group: Group) -> dict[str, Any]:
    medians = ("cpus", "queue_wait_s", "cpu_efficiency", "mem_peak_bytes", "energy_j")
    return {
        "key": group.key,
        "runs": len(group.runs),
        "elapsed_s": group.elapsed_s,
        "elapsed_range_s": [min(group.times_s), max(group.times_s)] if group.runs else None,
        "speedup": comparison.speedup(group),
        "cost": group.cost,
        "rate": None,
        "cost_per_unit": None,
        **{figure: group.median(figure) for figure in medians},
        "jobs": [run.job for run in group.runs],
        "left_out": [{"job": run.job, "state": run.state} for run in group.left_out],
    }
