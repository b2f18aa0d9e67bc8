"""Set each NumPy kernel's rate beside that of a bare script. Exits 1 if one is over 10% off."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from bare import SIZES

TOLERANCE = 0.10


def one_pair(name, seconds, threads, kernel_first):
    env = os.environ | {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": str(threads)}
    options = f"--device cpu --json --seconds {seconds} --threads {threads} --size {SIZES[name]}"
    commands = {
        "kernel": ["-m", "slurm_profile", "kernel", name, *options.split()],
        "bare": [Path(__file__).with_name("bare.py"), name, str(seconds), str(threads)],
    }
    printed = {
        which: json.loads(subprocess.check_output([sys.executable, *commands[which]], env=env))
        for which in sorted(commands, reverse=kernel_first)
    }
    return printed["kernel"]["rate"], printed["bare"], printed["kernel"]["unit"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SIZES))
    parser.add_argument("--pairs", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    print("| Kernel | Its rate | Bare script | Ratio | Range of ratios |\n|---|---|---|---|---|")
    worst = 0
    for name in args.names:
        # Taking turns to go first, so that a drift in the machine's speed favours neither.
        pairs = [one_pair(name, args.seconds, args.threads, i % 2) for i in range(args.pairs)]
        ours, bare, units = zip(*pairs, strict=True)
        ratios = [a / b for a, b in zip(ours, bare, strict=True)]
        medians = (float(f"{statistics.median(each):.4g}") for each in (ours, bare))
        rates = (f"{median:,.12g} {units[0]}/s" for median in medians)
        ratio, spread = statistics.median(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"| `{name}` | {' | '.join(rates)} | {ratio:.2f} | {spread} |", flush=True)
        worst = max(worst, abs(ratio - 1))
    return worst > TOLERANCE


if __name__ == "__main__":
    sys.exit(main())
