"""What `show --json` prints of an array."""

from typing import Any

from slurm_profile.analysis import array
from slurm_profile.model.job import Job
from slurm_profile.query.jobs.activity import read_activity
from slurm_profile.query.jobs.unstarted import unstarted_tasks
from slurm_profile.report.render.json.job import finding_summary, job_summary
from slurm_profile.settings.loading import Settings


def with_array(job: Job, tasks: list[Job], is_whole: bool, settings: Settings) -> dict[str, Any]:
    """The JSON of the task `job`, with a summary of its array.

    The figures are that task's own. If `is_whole`, the state and the verdict are the whole array's.
    """
    unstarted = unstarted_tasks(tasks)
    may_cut = array.have_all_ended(tasks, unstarted)
    found = array.review(tasks, settings, read_activity, may_cut)
    spreads = {}
    for figure in ("elapsed_s", "cpu_efficiency", "mem_peak_bytes", "gpu_utilization"):
        spread = array.spread([getattr(task, figure) for task in tasks])
        spreads[figure] = spread._asdict() if spread else None
    request = " ".join(found.request.options) or None
    peers = [job] if is_whole else tasks
    summary = job_summary(job._replace(peers=peers, peers_have_ended=may_cut), settings)
    summary["array"] = {
        "job": job.label.partition("_")[0],
        "tasks": len(tasks) + len(unstarted),
        "states": array.count_states(tasks, unstarted),
        "elapsed_s": array.span_s(tasks),
        "spread": spreads,
        "stragglers": [task.label for task in array.stragglers(tasks)],
        "failed": array.to_run_again(tasks, unstarted) or None,
        "suggested_sbatch": request,
    }
    if is_whole:
        summary["state"], summary["exit_code"] = array.state_of(tasks, unstarted)
        summary["findings"] = [finding_summary(finding) for finding, _, _ in found.findings]
        summary["suggested_sbatch"] = request
        summary["remove_sbatch"] = [*found.request.removed, *found.request.rivals]
    return summary
