"""Run a workload with known work, and print its rate.

Under `profjob --` it reports its work, its unit and its phases by itself.
"""

import argparse
import importlib
import json

from slurm_profile.cli.support import arguments
from slurm_profile.errors import ProfjobError

EXAMPLES = (
    "profjob kernel --list",
    "profjob kernel triad --seconds 3",
    "srun --gres=gpu:1 profjob -- profjob kernel matmul --device gpu",
)

# The kernels lie at the top of the repository, where type checkers can't follow an import.
_PACKAGE = "slurm_profile.kernels"
KERNELS: dict[str, str] = importlib.import_module(_PACKAGE).KERNELS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    whole = arguments.count
    add("name", nargs="?", choices=KERNELS, metavar="NAME", help=", ".join(KERNELS))
    add("--list", action="store_true", help="name the kernels")
    add("--device", choices=("cpu", "gpu", "auto"), default="auto", help="default: auto")
    add(
        "--seconds",
        type=arguments.above_zero(),
        default=5.0,
        metavar="S",
        help="the most time to measure for, after set-up (default: 5)",
    )
    add("--size", type=whole, metavar="N", help="default: what fills the device and fits")
    add("--passes", type=whole, metavar="N", help="copy in and out every N passes (default: once)")
    add("--precision", choices=("float64", "float32"), help="default: float64")
    add("--threads", type=whole, metavar="N", help="default: the CPUs that it was given")
    add("--folder", default=".", help="where `io` writes (default: here)")
    add("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    if args.list and args.json:
        print(
            json.dumps([{"name": n, "description": text} for n, text in KERNELS.items()], indent=2)
        )
    elif args.list:
        print("\n".join(f"{name:<10}{text}" for name, text in KERNELS.items()))
    elif args.name is None:
        raise ProfjobError(f"no kernel was named\nChoose one of: {', '.join(KERNELS)}.")
    else:
        command = importlib.import_module(f"{_PACKAGE}.command")
        result = command.measure(args)
        print(json.dumps(result, indent=2) if args.json else command.in_words(result))
