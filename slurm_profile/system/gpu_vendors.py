"""What each maker of GPUs calls things. Only its driver in `collectors/gpu/` knows more."""

from typing import NamedTuple


class Vendor(NamedTuple):
    """A maker of GPUs: its driver's module, its variables, and the files that show it is here."""

    driver: str
    # Lists the cards that a program may use, by number or by a name with one of these starts.
    visible_variable: str
    name_starts: tuple[str, ...]
    # Slurm sets this for a job that has a part of a card.
    shared_variable: str
    # A daemon that runs other processes' work on a card, as the kernel cuts its name short.
    server_name: str
    device_files: tuple[str, ...]
    library: str


NVIDIA = Vendor(
    driver="slurm_profile.collectors.gpu.nvidia.devices",
    visible_variable="CUDA_VISIBLE_DEVICES",
    name_starts=("GPU-", "MIG-"),
    shared_variable="CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
    server_name="nvidia-cuda-mps",
    device_files=("/dev/nvidiactl", "/dev/dxg"),  # On Linux, and under WSL.
    library="libnvidia-ml.so.1",
)
VENDORS = (NVIDIA,)
VISIBLE_VARIABLES = tuple(vendor.visible_variable for vendor in VENDORS)
SHARED_VARIABLES = ("SLURM_SHARDS_ON_NODE", *(vendor.shared_variable for vendor in VENDORS))
