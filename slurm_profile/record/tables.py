"""Tables that the wrapper and the agent fill in the same way."""

from collections.abc import Container
from typing import TYPE_CHECKING

from slurm_profile.model.recording import CoreUse, Gpu, GpuCommand, GpuUse
from slurm_profile.record.timeline import Timeline
from slurm_profile.store.writer import Writer

if TYPE_CHECKING:
    from slurm_profile.record.helper.client import GpuWatch


def core_uses(
    first: dict[int, float], now: dict[int, float], ours: Container[int], timeline: Timeline
) -> list[CoreUse]:
    """How long each of our cores has been busy. That is unknown once others have had them."""
    return [
        CoreUse(core, max(busy_s - first[core], 0.0))
        for core, busy_s in now.items()
        if core in ours and core in first and not timeline.suspended_s
    ]


def write_gpus(writer: Writer, gpus: "GpuWatch") -> None:
    writer.replace(Gpu, gpus.report.gpus)
    writer.replace(GpuUse, gpus.totals())
    writer.replace(GpuCommand, gpus.report.commands)
