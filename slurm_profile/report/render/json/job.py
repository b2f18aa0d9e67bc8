"""What `show --json` prints."""

from collections.abc import Sequence
from typing import Any

from slurm_profile.analysis.cost import (
    cost_of,
    cost_per_unit,
    energy_per_unit_j,
)
from slurm_profile.analysis.evidence import commands
from slurm_profile.analysis.evidence.failure import failure_of
from slurm_profile.analysis.evidence.hardware import counted_of
from slurm_profile.analysis.evidence.mounts import LOWER_BOUNDS, mounts_of, unplaced_bytes
from slurm_profile.analysis.findings import Finding, judgement_of, next_request
from slurm_profile.analysis.judge import in_brief
from slurm_profile.model.command_run import output_files
from slurm_profile.model.figures import PUBLIC, Shown
from slurm_profile.model.job import Job, JobGpu
from slurm_profile.model.job_profile import Profile
from slurm_profile.model.metrics import MOUNT
from slurm_profile.model.profile import Hotspot, PythonHotspot
from slurm_profile.model.row import public_figures, row_of
from slurm_profile.model.usage import GPUS, PLAIN_LABELLED, UNLABELLED
from slurm_profile.query.jobs.activity import read_activity
from slurm_profile.report.render.json.stacks import wall_summary
from slurm_profile.settings.loading import Settings

_MOST_HOTSPOTS = 24


def job_summary(job: Job, settings: Settings) -> dict[str, Any]:
    judgement = judgement_of(job, settings, read_activity)
    findings = judgement.findings
    cost = cost_of(job, settings)
    whole = job.whole
    work = job.throughput
    request = next_request(job, judgement)
    failure = failure_of(job)
    counted = counted_of(job)
    return {
        **_figures(job, findings, settings),
        "cluster": (job.cluster or None) if job.on_slurm else None,
        "failed_command": failure.command if failure else None,
        "failure_cause": job.failure_cause and job.failure_cause._asdict(),
        "output_files": failure.files if failure else output_files([], job.request),
        "attempts": [
            {"attempt": each.attempt, "state": each.state, "elapsed_s": each.elapsed_s}
            for each in job.every_attempt
        ],
        "cut_short": job.cut_short,
        "command": job.command or None,
        "source": job.source,
        "imported_from": job.imported_from,
        "parameters": dict(job.parameters),
        "allocated_s": job.held_s,
        "suspended_s": job.suspended_s if job.recordings else None,
        "cpu_s": job.cpu_s,
        "mem_peak_is_estimate": job.mem_is_estimate,
        "mem_peak_may_be_low": job.mem_doubt is not None,
        "io_may_be_low": job.io_may_be_low,
        **{m.key or name: getattr(whole, name) for name, m in UNLABELLED.metrics.items()},
        **{f"{name}s": _labelled(name, job) for name in PLAIN_LABELLED},
        "mounts_unattributed": unplaced_bytes(job),
        "co2_g": settings.carbon.grams(job.energy_j),
        "instructions_per_cycle": counted and counted.instructions_per_cycle,
        "cache_misses_per_1000": counted and counted.misses,
        "clock_hz": counted and counted.clock_hz,
        "bound_by": counted and counted.bound,
        "cpu_energy_j": job.cpu_energy_j,
        "gpu_energy_j": job.gpu_energy_j,
        "gpu_sharing": job.gpu_sharing,
        "gpu_devices": [_gpu(gpu) for gpu in job.gpu_uses],
        "work": work and work.amount,
        "unit": job.unit,
        "rate": job.rate,
        "compute_rate": work and work.compute_rate,
        "end_to_end_rate": work and work.end_to_end_rate,
        "process_rates": list(work.parts) if work else [],
        "cost_per_unit": cost_per_unit(job, settings).amount,
        "energy_per_unit_j": energy_per_unit_j(job),
        "phases": [
            {"step": step.step, **phase._asdict()}
            for step in job.steps
            for phase in step.phases
            if not step.nested
        ],
        # Unlike in the table, a job without prices has its cost in core-hours.
        "cost": cost.amount,
        "cost_unit": cost.unit,
        "samples": job.samples,
        "recorder_cpu_s": job.recorder_cpu_s,
        "recorded_nodes": [node.name for node in job.node_uses],
        "steps": [
            {
                "step": step.step,
                "command": step.command,
                "state": step.state,
                "exit_code": step.exit_code,
                "elapsed_s": step.elapsed_s,
                "cpu_s": step.cpu_s,
                "mem_peak_bytes": step.mem_bytes,
            }
            for step in job.step_lines
        ],
        "stage": job.stage and job.stage.name,
        "array": None,
        **_commands(job),
        **_profile(job),
        **wall_summary(job),
        "notes": list(job.notes),
        "findings": [finding_summary(finding) for finding in findings],
        "suggested_sbatch": " ".join(request.options) or None,
        "remove_sbatch": [*request.removed, *request.rivals],
    }


def _commands(job: Job) -> dict[str, Any]:
    found = commands.commands_of(job)
    slowest = found.slowest_stages()
    runs = [
        {
            "command": run.command,
            "start_s": run.start_s,
            "elapsed_s": run.elapsed_s,
            "cpu_s": run.cpu_s,
            "mem_peak_bytes": run.mem_bytes,
            "read_bytes": run.read_bytes,
            "written_bytes": run.written_bytes,
            "cpu_is_lower_bound": _flag(run.cpu_is_lower_bound),
            "io_is_lower_bound": _flag(run.io_is_lower_bound),
            "kind": run.kind,
            "runs": run.runs or None,
            "pipeline": run.pipeline,
            "holds_up_pipeline": (run.pipeline, run.command) in slowest,
        }
        for run in found.runs
    ]
    return {
        "commands": runs if job.recordings else None,
        "gaps": [{"start_s": a, "elapsed_s": b - a} for a, b in found.gaps] if runs else None,
        "unattributed": found.unattributed and found.unattributed._asdict(),
        "command_remarks": commands.remarks(job, found),
    }


def _flag(stored: int | None) -> bool | None:
    return None if stored is None else bool(stored)


def _profile(job: Job) -> dict[str, Any]:
    profile = job.profile or Profile(1, 0, {}, 0, [], [], [], None, None)
    efficiency = profile.efficiency

    def hotspots(
        rows: Sequence[Hotspot | PythonHotspot], *keys: str
    ) -> list[dict[str, Any]] | None:
        return [
            {key: getattr(row, key) for key in keys} | {"share": row.cpu_s / profile.cpu_s}
            for row in rows[:_MOST_HOTSPOTS]
            if row.cpu_s
        ] or None

    return {
        "time_shares": profile.shares or None,
        "hotspots": hotspots(profile.hotspots, "function", "library", "file", "line"),
        "python_hotspots": hotspots(profile.python_hotspots, "function", "file", "line"),
        "parallel_efficiency": efficiency and efficiency.parallel,
        "load_balance": efficiency and efficiency.load_balance,
        "communication_efficiency": efficiency and efficiency.communication,
        "ranks": [
            {"rank": rank.rank, "node": node, "useful_s": rank.useful_s, "cpu_s": by_kind}
            for node, rank, by_kind in profile.ranks
        ],
    }


def finding_summary(finding: Finding) -> dict[str, Any]:
    brief = in_brief(finding)
    return {
        **{key: getattr(finding, key) for key in ("id", "severity", "message", "fix")},
        **{key: getattr(brief, key) for key in ("core_hours", "gpu_hours", "gb_hours")},
        "cost": finding.cost,
        "link": finding.link,
        "needs": {key: getattr(finding.needs, key) for key in ("workers", "threads", "heap_bytes")},
    }


def _figures(job: Job, findings: list[Finding], settings: Settings) -> dict[str, Any]:
    """The job's line of the table `jobs`."""
    figures = public_figures(row_of(job, map(in_brief, findings)), settings.prices)
    return {key: figures[key] for key, each in PUBLIC.items() if each.shown is not Shown.IN_TABLE}


def _labelled(label: str, job: Job) -> list[dict[str, Any]]:
    columns = (label, *PLAIN_LABELLED[label].metrics)
    rows: list[tuple[dict[str, Any], Any]] = [({}, use) for use in job.labelled.get(label, [])]
    if label == MOUNT.name:
        rows = [
            (m.file_system._asdict() | {"lower_bounds": LOWER_BOUNDS}, m.use)
            for m in mounts_of(job)
        ]
    return [about | {name: getattr(use, name) for name in columns} for about, use in rows]


def _gpu(gpu: JobGpu) -> dict[str, Any]:
    inventory = gpu.gpu._asdict() | {"mem_total_bytes": gpu.gpu.mem_bytes}
    figures = {name: getattr(gpu.use, name) for name in GPUS.metrics}
    commands = [
        {"name": each.name, "processes": each.processes, "mem_bytes": each.mem_bytes}
        for each in gpu.commands
    ]
    del inventory["gpu"]
    return {"node": gpu.node, **inventory, **figures, "commands": commands}
