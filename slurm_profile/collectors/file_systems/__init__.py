"""The mounts that a job uses. All of it comes from /proc and /sys, so no mount can hang it."""

from slurm_profile.collectors.base import Collector, Target
from slurm_profile.collectors.client_files import read_client_files
from slurm_profile.collectors.file_systems.collector import FileSystems
from slurm_profile.collectors.processes.descriptors import DescriptorWatch


def start(job: Target) -> Collector:
    at_start = job.client_files or read_client_files()
    return FileSystems(job.processes, job.descriptors or DescriptorWatch(), at_start)
