"""A job's GPUs. Their driver may hang or crash, so it is called only in a helper process."""

import os

from slurm_profile.collectors.base import InHelper, Target
from slurm_profile.model.recording import GPU_PROBLEM
from slurm_profile.slurm import task
from slurm_profile.slurm.gres import read_grant
from slurm_profile.system.gpu_vendors import VENDORS, Vendor


def start(job: Target) -> InHelper | None:
    wanted = any(_may_use(job, vendor) for vendor in VENDORS)
    return InHelper(f"{__name__}.collector:start", GPU_PROBLEM) if wanted else None


def _may_use(job: Target, vendor: Vendor) -> bool:
    """Whether the job was given a GPU of this vendor's, names one, or may find one off Slurm."""
    env = job.environment
    visible = env.get(vendor.visible_variable)
    named = visible is not None and visible.startswith((*vendor.name_starts, *"0123456789"))
    if visible is None and (inner := next(filter(env.__contains__, vendor.inner_variables), None)):
        named = env[inner][:1].isdigit() and any(map(os.path.exists, vendor.device_files))
        visible = env[inner]
    if task.in_allocation(env):
        return (named and bool(job.roots)) or read_grant(env).size > 0
    if visible is not None:
        return named
    folders = filter(None, env.get("LD_LIBRARY_PATH", "").split(":"))
    libraries = (f"{folder}/{vendor.library}" for folder in folders if vendor.library)
    return any(map(os.path.exists, [*vendor.device_files, *libraries]))
