"""NVIDIA's cards for data centres, from their data sheets, and the names that sites give them."""

import re
from typing import NamedTuple


class GpuModel(NamedTuple):
    """A card. Its speeds are those of its fastest make, and its memory that of its smallest.

    Arithmetic is in TFLOP/s, and that of tensor cores is dense FP16. The slowest make takes up to
    `spread` times as long. MIG divides its memory into so many `parts`, or it has no MIG.
    """

    name: str
    mem_gb: int
    sms: int
    fp32: float
    fp64: float
    tensor: float
    mem_gb_per_s: float
    spread: float = 1
    parts: int | None = None


MODELS = {
    model.name: model
    for model in (
        GpuModel("t4", 16, 40, 8.1, 0.25, 65, 320),
        GpuModel("v100", 16, 80, 16.4, 8.2, 130, 1134, spread=1.3),
        GpuModel("a10", 24, 72, 31.2, 0.49, 125, 600),
        GpuModel("a30", 24, 56, 10.3, 5.2, 165, 933, parts=4),
        GpuModel("a40", 48, 84, 37.4, 0.58, 150, 696),
        GpuModel("a100", 40, 108, 19.5, 9.7, 312, 2039, spread=1.3, parts=8),
        GpuModel("l4", 24, 58, 30.3, 0.47, 121, 300),
        GpuModel("l40", 48, 142, 90.5, 1.4, 181, 864),
        GpuModel("l40s", 48, 142, 91.6, 1.4, 362, 864),
        GpuModel("h100", 80, 132, 67, 34, 989, 3900, spread=2, parts=8),
        GpuModel("h200", 141, 132, 67, 34, 989, 4800, spread=1.2, parts=8),
    )
}


class Slice(NamedTuple):
    """A MIG profile, such as `3g.20gb`: how many of its card's parts compute, and its memory."""

    parts: int
    mem_gb: int


def model_in(text: str) -> GpuModel | None:
    """The one model that a text names, as `NVIDIA A100-SXM4-40GB` and `tesla_t4` do."""
    words = re.split(r"[^a-z0-9]+", text.lower())
    found = [model for name, model in MODELS.items() if name in words]
    return found[0] if len(found) == 1 else None


def slice_in(text: str) -> Slice | None:
    found = re.search(r"(?<![a-z0-9])([1-7])g[._-](\d{1,3})gb", text.lower())
    return Slice(int(found[1]), int(found[2])) if found else None


def mem_gb_in(text: str) -> int | None:
    """The memory that a name such as `v100_32gb` gives."""
    found = re.search(r"(?<![a-z0-9])(\d{1,3})gb?(?![a-z0-9])", text.lower())
    return int(found[1]) if found else None
