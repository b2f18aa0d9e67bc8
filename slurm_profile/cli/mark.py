"""Begin a phase of the job that is being recorded. It lasts until the next mark.

Call it from a script that runs under `profjob --`. Elsewhere it does nothing.
"""

import argparse

from slurm_profile.errors import ProfjobError
from slurm_profile.marks import mark

EXAMPLES = ("profjob mark stage-in", "profjob mark compute")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("phase", metavar="PHASE", help="its name; `compute` is compared apart")


def run(args: argparse.Namespace) -> None:
    if not args.phase.strip():
        raise ProfjobError("a phase needs a name\nFor example: profjob mark compute")
    mark(args.phase)
