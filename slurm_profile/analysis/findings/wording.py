"""Put the planner's options into a finding's fix."""

from slurm_profile.analysis.findings.base import REQUEST, Finding
from slurm_profile.analysis.plan import parts, sizing
from slurm_profile.analysis.plan.form import flags_for
from slurm_profile.analysis.plan.needs import MEMORY
from slurm_profile.analysis.plan.planner import Wishes, granted
from slurm_profile.model.job import Job
from slurm_profile.text.units import parse_slurm_memory
from slurm_profile.text.words import printable


def with_request(cause: Finding, job: Job, wishes: Wishes) -> Finding | None:
    """The finding as it is shown. None if it only asked for a cut that the planner refused."""
    if REQUEST not in cause.fix:
        return cause
    if options := granted(job, cause.needs, wishes):
        fix = cause.fix.replace(REQUEST, flags_for(job, options, wishes.changes))
        if _needs_larger_nodes(job, options):
            fix += " That takes a partition with larger nodes."
        return cause._replace(fix=fix, options=options)
    is_cut = cause.needs.lowered and cause.otherwise is None
    if is_cut and parts.why_only_a_part(job) == parts.PEERS_UNKNOWN:
        return cause._replace(fix=where_to_find_request(job))
    return None if cause.otherwise is None else cause._replace(fix=cause.otherwise)


def where_to_find_request(job: Job) -> str:
    """A sentence for a job that was judged without the others that share its request."""
    if job.stage:
        return f"`profjob workflow {printable(job.label)}` has the request that fits its stage."
    array = printable(job.label.partition("_")[0])
    return f"`profjob show {array}` has the request that fits all of its tasks."


def _needs_larger_nodes(job: Job, options: dict[str, str]) -> bool:
    size_bytes = parse_slurm_memory(options.get(MEMORY, "")) or 0
    return size_bytes > (sizing.node_fact(job, "mem_bytes") or size_bytes)
