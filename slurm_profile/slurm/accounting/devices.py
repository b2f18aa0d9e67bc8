"""What Slurm's accounting says of a job's GPUs and of its energy."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from slurm_profile.slurm.fields import parse_amount, parse_bytes, parse_tres
from slurm_profile.text.units import parse_plain_number

# Slurm can't read the use of a MIG slice, and a shard's is its neighbours' too.
_PARTS = re.compile(r"gres/(shard|mps)|gres/gpu:.*\dg\.\d+gb")
# More is Slurm's mark for no value, or a meter that has wrapped.
_MAX_J = 1e16
_PREFIXES = {"K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
# Slurm's NO_VAL and INFINITE, from releases that counted in 32 bits.
_NO_VALUES = (2**32 - 2, 2**32 - 1)


class GpuFigures(NamedTuple):
    """What one step used of its GPUs. `busy_gpus` is a sum over its cards."""

    busy_gpus: float
    mem_bytes: int
    elapsed_s: float | None


def gpu_figures(used: Mapping[str, str], elapsed_s: float | None) -> GpuFigures | None:
    percent = parse_amount(used.get("gres/gpuutil"))
    mem_bytes = parse_bytes(used.get("gres/gpumem")) or 0
    return None if percent is None else GpuFigures(percent / 100, mem_bytes, elapsed_s)


def gpu_use(
    steps: list[GpuFigures], tres: Mapping[str, str], gpus: int | None, elapsed_s: float | None
) -> tuple[float | None, int | None]:
    """The job's utilization and peak memory. For a card it can't read, Slurm writes 0 twice."""
    mem_bytes = max((step.mem_bytes for step in steps), default=0) or None
    if not (gpus and elapsed_s) or any(map(_PARTS.match, tres)):
        return None, mem_bytes
    busy_s = sum(
        s.busy_gpus * min(elapsed_s if s.elapsed_s is None else s.elapsed_s, elapsed_s)
        for s in steps
    )
    if not (busy_s or mem_bytes):
        return None, None
    return min(busy_s / (gpus * elapsed_s), 1.0), mem_bytes


def gpu_model(tres: Mapping[str, str]) -> str | None:
    """The site's names for the kinds of GPU in a list of resources, such as `a100`."""
    models = [name.removeprefix("gres/gpu:") for name in tres if name.startswith("gres/gpu:")]
    return ", ".join(models) or None


def energy_j(consumed: str, alloctres: str) -> float | None:
    """The energy in `ConsumedEnergy`, or else in `AllocTRES`. Without a meter, Slurm writes 0."""
    text = consumed or parse_tres(alloctres).get("energy")
    if not text or text == "0":
        return None
    joules = parse_plain_number(text.rstrip("KMGT")) or parse_amount(text) or 0
    joules *= _PREFIXES.get(text[-1], 1)
    return float(joules) if 0 < joules < _MAX_J and joules not in _NO_VALUES else None
