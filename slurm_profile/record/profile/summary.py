"""A profile as it is stored: a few rows for the recording, and all of it for its own file."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from slurm_profile.collectors.profile.kinds import TRANSFER
from slurm_profile.collectors.profile.processes import SampledProcesses
from slurm_profile.model.job_profile import FullProfile
from slurm_profile.model.profile import (
    KERNEL,
    KINDS,
    MPI,
    OTHER,
    Hotspot,
    KindUse,
    PythonHotspot,
    Rank,
    Sampling,
)
from slurm_profile.record.profile.tally import Tally

if TYPE_CHECKING:
    from slurm_profile.record.profile.python import PythonSampler

IN_RECORDING, IN_FILE = 24, 1000


def tables(
    sampled: SampledProcesses, tally: Tally, python: "PythonSampler | None"
) -> dict[type[Any], Sequence[Any]]:
    python_s = python.cpu_s if python else 0.0
    if not (tally.user_s or python_s):
        return {}
    # The latest samples may still wait for their names. They are taken to be like the rest.
    scale = sampled.sampled_s / tally.user_s if tally.user_s else 0
    totals = tally.user_s * scale, tally.polled_s * scale, python_s, *tally.polling
    lines = python.stacks.hotspots()[:IN_RECORDING] if python else []
    factor = _python_scale(python)
    return {
        Sampling: [Sampling(sampled.samples, *totals)],
        KindUse: [KindUse(kind, s * scale) for kind, s in tally.total.items() if kind != KERNEL],
        Rank: tally.ranks(),
        Hotspot: _hotspots(sampled, IN_RECORDING),
        PythonHotspot: [
            each._replace(cpu_s=each.cpu_s * factor, inside_s=each.inside_s * factor)
            for each in lines
        ],
    }


def full_profile(
    sampled: SampledProcesses, tally: Tally, python: "PythonSampler | None"
) -> FullProfile:
    factor, stacks = _python_scale(python), python.stacks.times if python else {}
    scaled = {stack: max(time_s * factor, 0.0) for stack, time_s in stacks.items()}
    return FullProfile(_hotspots(sampled, IN_FILE), scaled, tally.spans())


def _python_scale(python: "PythonSampler | None") -> float:
    return python.cpu_s / python.stacks.total_s if python and python.stacks.total_s else 0.0


def _hotspots(sampled: SampledProcesses, most: int) -> list[Hotspot]:
    functions = [
        (each, file) for file in sampled.files.values() for each in file.functions.values()
    ]
    found = []
    for function, file in sorted(functions, key=lambda pair: -pair[0].cpu_s)[:most]:
        if (cpu_s := round(function.cpu_s, 4)) > 0:
            library, name = file.path.rpartition("/")[2], function.name
            kind = MPI if function.kind == TRANSFER else function.kind
            source, line = file.sources.get(name, (None, None))
            scalar, sse = file.narrow.get(name, (0.0, 0.0))
            facts = source, line, int(function.reference), scalar * cpu_s, sse * cpu_s
            found.append(
                Hotspot(name or library, library, kind if kind in KINDS else OTHER, cpu_s, *facts)
            )
    return found
