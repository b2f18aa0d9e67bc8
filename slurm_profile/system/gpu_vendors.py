"""What each maker of GPUs calls things. Only its driver in `collectors/gpu/` knows more."""

from typing import NamedTuple


class Vendor(NamedTuple):
    """A maker of GPUs: its driver's module, its variables, and the files that show it is here."""

    name: str
    driver: str
    # Lists the cards that a program may use, by number or by a name with one of these starts.
    visible_variable: str
    name_starts: tuple[str, ...]
    device_files: tuple[str, ...]
    # The commands that show who uses each card, and why one is slow.
    lists_processes: str
    lists_limits: str
    library: str | None = None
    # Slurm sets this for a job that has a part of a card.
    shared_variable: str | None = None
    # The daemon that runs other processes' work on a card, by the short name that the kernel shows.
    server_name: str | None = None
    # Variables that choose among the cards that `visible_variable` leaves. The first that is set
    # applies.
    inner_variables: tuple[str, ...] = ()


NVIDIA = Vendor(
    name="NVIDIA",
    driver="slurm_profile.collectors.gpu.nvidia.devices",
    visible_variable="CUDA_VISIBLE_DEVICES",
    name_starts=("GPU-", "MIG-"),
    shared_variable="CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
    server_name="nvidia-cuda-mps",
    device_files=("/dev/nvidiactl", "/dev/dxg"),  # On Linux, and under WSL.
    library="libnvidia-ml.so.1",
    lists_processes="nvidia-smi",
    lists_limits="nvidia-smi -q -d PERFORMANCE",
)
AMD = Vendor(
    name="AMD",
    driver="slurm_profile.collectors.gpu.amd.devices",
    visible_variable="ROCR_VISIBLE_DEVICES",
    name_starts=("GPU-",),
    device_files=("/sys/class/kfd/kfd",),
    lists_processes="rocm-smi --showpids",
    lists_limits="amd-smi metric",
    inner_variables=("HIP_VISIBLE_DEVICES", NVIDIA.visible_variable),
)
VENDORS = (NVIDIA, AMD)
VISIBLE_VARIABLES = (NVIDIA.visible_variable, AMD.visible_variable, AMD.inner_variables[0])
SHARED_VARIABLES = ("SLURM_SHARDS_ON_NODE", *filter(None, (v.shared_variable for v in VENDORS)))


def vendor_named(name: str | None) -> Vendor:
    """The vendor of that name. A recording that names none is of NVIDIA's cards."""
    return next((vendor for vendor in VENDORS if vendor.name == name), NVIDIA)
