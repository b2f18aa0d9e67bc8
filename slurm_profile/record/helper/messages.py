"""What the recorder and its GPU helper say to each other."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from slurm_profile.model.recording import Gpu, GpuCommand, GpuUse

NEXT, LAST = b".", b"!"


class Report(NamedTuple):
    """`uses` are new. The rest replaces what earlier reports said."""

    gpus: Sequence[Gpu] = ()
    uses: Sequence[GpuUse] = ()
    commands: Sequence[GpuCommand] = ()
    problem: str | None = None
    last: bool = False


def parse_report(line: bytes) -> Report:
    gpus, uses, commands, problem, last = json.loads(line)
    return Report(
        [Gpu(*row) for row in gpus],
        [GpuUse(*row) for row in uses],
        [GpuCommand(*row) for row in commands],
        problem,
        last,
    )
