"""Put the planner's options into a finding's fix."""

from slurm_profile.analysis.findings.base import REQUEST, Finding
from slurm_profile.analysis.plan import form, own_settings, parts, sizing
from slurm_profile.analysis.plan.needs import MEMORY
from slurm_profile.analysis.plan.planner import Wishes, granted
from slurm_profile.model.job import Job
from slurm_profile.text.units import GIB, parse_slurm_memory
from slurm_profile.text.words import listed, printable

_COMMON_NODE_BYTES = 256 * GIB


def with_request(cause: Finding, job: Job, wishes: Wishes) -> Finding | None:
    """The finding as it is shown. None if it only asked for a cut that the planner refused."""
    if REQUEST not in cause.fix:
        return cause
    if options := granted(job, cause.needs, wishes):
        fix = cause.fix.replace(REQUEST, form.flags_for(job, options, wishes.changes))
        fix += _on_sruns(job, options) + _on_larger_nodes(job, options)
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


def _on_sruns(job: Job, options: dict[str, str]) -> str:
    """A sentence for a script whose sruns would undo the change, or fail by it."""
    changed = {*options, *form.MEMORY} if MEMORY in options else set(options)
    names = [f"`--{name}`" for name in own_settings.srun_options(job) if name in changed]
    return f" Change the {listed(names)} of its `srun` to match." if names else ""


def _on_larger_nodes(job: Job, options: dict[str, str]) -> str:
    """A sentence for more memory than the job's nodes have, or than most nodes have."""
    size_bytes = parse_slurm_memory(options.get(MEMORY, "")) or 0
    node_bytes = job.request.max_node_mem_bytes or sizing.node_fact(job, "mem_bytes")
    if size_bytes <= max(node_bytes or _COMMON_NODE_BYTES, job.node_limit_bytes or 0):
        return ""
    if node_bytes:
        return " That takes a partition with larger nodes."
    return " If no node has that much, the program must hold less at once."
