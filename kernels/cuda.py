"""Load CuPy, or say which of CuPy, the driver and a card is missing, and how to get it."""

import ctypes
import importlib
import os
from typing import Any, NamedTuple

from slurm_profile.errors import cause
from slurm_profile.slurm import task
from slurm_profile.slurm.gres import read_grant
from slurm_profile.system.gpu_vendors import NVIDIA

# From cuda.h.
_STUB_LIBRARY = 34
_NO_DEVICE = 100
_DRIVER_MISMATCH = 803
_ASK_SLURM = "Under Slurm, ask for one, as with `--gres=gpu:1` and a partition that has GPUs."


class Missing(NamedTuple):
    what: str
    remedy: str


class NoGpu(Exception):
    """No GPU can be used.

    `expected` is true if the machine has a GPU or Slurm granted one, so that this is a fault.
    """

    def __init__(self, missing: list[Missing], expected: bool) -> None:
        super().__init__(", and ".join(each.what for each in missing))
        self.remedies = [each.remedy for each in missing]
        self.expected = expected


def load_cupy(look_further: bool) -> Any:
    """Import CuPy, or raise NoGpu.

    CuPy is slow to load, so without a card it is tried only if `look_further` is true.
    """
    granted = read_grant(os.environ).size > 0
    hardware, cuda_version = _ask_driver()
    if not hardware and task.in_allocation() and not granted:
        # The visible cards belong to other jobs, unless the user has named one.
        unnamed = NVIDIA.visible_variable not in os.environ
        hardware = Missing("this job has no GPU", _ASK_SLURM) if unnamed else None
    missing = [hardware] if hardware else []
    if hardware is None or look_further:
        try:
            cupy = importlib.import_module("cupy")
        except Exception as error:  # noqa: BLE001 - a broken CUDA install raises all kinds
            missing.insert(0, _no_cupy(error, cuda_version))
    if missing:
        raise NoGpu(missing, expected=granted or hardware is None)
    return cupy


def _no_cupy(error: Exception, cuda_version: int | None) -> Missing:
    package = "cupy-cuda13x" if (cuda_version or 0) >= 13000 else "cupy-cuda12x"
    remedy = f"Install CuPy and CUDA's libraries beside profjob: pip install '{package}[ctk]>=14'"
    if cuda_version is None:
        remedy += " (cupy-cuda13x for CUDA 13)"
    if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
        return Missing("CuPy is not installed", remedy)
    reason = " ".join(cause(error).split()).strip("= ")[:300]
    return Missing(f"CuPy does not load ({reason})", remedy)


def _ask_driver() -> tuple[Missing | None, int | None]:
    """Return what the driver lacks, if anything, and the driver's CUDA version."""
    no_driver = Missing(
        "this machine has no NVIDIA driver",
        f"Run it on a machine with a GPU and NVIDIA's driver. {_ASK_SLURM}",
    )
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return no_driver, None
    version = ctypes.c_int()
    count = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    problem = None
    if status == _STUB_LIBRARY:
        problem = no_driver
    elif status == _NO_DEVICE or not (status or count.value):
        problem = Missing(
            "no GPU card is visible", f"{_ASK_SLURM} Else check {NVIDIA.visible_variable}."
        )
    elif status:
        why = (
            "and its library differ in version" if status == _DRIVER_MISMATCH else "does not start"
        )
        remedy = "Show your administrator what `nvidia-smi` prints on this machine."
        problem = Missing(f"NVIDIA's driver {why} (CUDA error {status})", remedy)
    return problem, version.value or None
