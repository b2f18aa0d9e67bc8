"""Record a job's GPUs. The driver is called only in a helper process, which may hang or crash."""

import os

from slurm_profile.slurm import task
from slurm_profile.slurm.gres import read_grant

# The driver's control device, on Linux and under WSL.
_DEVICES = ("/dev/nvidiactl", "/dev/dxg")
_LIBRARY = "libnvidia-ml.so.1"


def may_use_gpus() -> bool:
    """Whether to start the helper. A job that was given no GPU and names none has none."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    named = visible is not None and visible.startswith(("GPU-", "MIG-", *"0123456789"))
    if task.in_allocation():
        return named or read_grant(os.environ).size > 0
    if visible is not None:
        return named
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    return any(map(os.path.exists, [*_DEVICES, *(f"{folder}/{_LIBRARY}" for folder in folders)]))
