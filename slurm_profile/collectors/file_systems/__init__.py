"""The mounts that a job uses. All of it comes from /proc and /sys, so no mount can hang it."""

from slurm_profile.collectors.base import Collector, Target
from slurm_profile.collectors.file_systems.collector import FileSystems


def start(job: Target) -> Collector:
    assert job.descriptors and job.client_files, "only a helper process lacks them"
    return FileSystems(job.processes, job.descriptors, job.client_files)
