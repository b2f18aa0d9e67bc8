"""How much memory the programs that help with a profile may take without endangering the job."""

import math

from slurm_profile.record.profile.source import ProfiledJob
from slurm_profile.text.units import MIB

# What the recorder itself takes of the job's memory.
_OWN_BYTES = 16 * MIB


def spare_bytes(job: ProfiledJob, has_ended: bool = False) -> float:
    """The job's limit on this node, less what it holds. Infinite if it has no limit."""
    request = job.request()
    share_bytes = (request.mem_bytes or 0) / (request.nodes or 1)
    limit_bytes = request.node_mem_bytes or share_bytes or math.inf
    if has_ended:
        return limit_bytes - _OWN_BYTES
    # Forked processes share pages, so their sum can be far above the job's peak.
    held_bytes = sum(member.memory.held_bytes for member in job.members.values())
    return limit_bytes - _OWN_BYTES - min(job.used().mem_bytes or 0, held_bytes)
