"""Tables that the wrapper and the agent fill in the same way."""

from collections.abc import Container
from typing import TYPE_CHECKING

from slurm_profile.counters.node import read_cores
from slurm_profile.store.format import CoreUse, Gpu, GpuCommand, GpuUse
from slurm_profile.store.writer import Writer

if TYPE_CHECKING:
    from slurm_profile.record.gpu.watch import GpuWatch


def core_uses(first: dict[int, float], ours: Container[int]) -> list[CoreUse]:
    """How long each of our cores has been busy since `first` was read."""
    return [
        CoreUse(core, max(busy_s - first[core], 0.0))
        for core, busy_s in read_cores().items()
        if core in ours and core in first
    ]


def write_gpus(writer: Writer, gpus: "GpuWatch") -> None:
    writer.replace(Gpu, gpus.report.gpus)
    writer.replace(GpuUse, gpus.totals())
    writer.replace(GpuCommand, gpus.report.commands)
