"""Does `sweep --tune` find a real kernel's best setting with a quarter of the grid's trials?

    python benchmarks/tuning.py [--seconds S] [--repeats N] [--seeds N] [--mean]

The whole grid is run first, and a setting's true rate is the median of its repeats. Then each seed
tunes with runs of its own, and its winner is judged by the grid's figure for that setting.

A run's rate is that of its fastest pass, as in STREAM, which a busy host disturbs least.
With --mean it is that of `profjob kernel`, over all passes.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time

from slurm_profile.kernels.base import Problem
from slurm_profile.kernels.device import Cpu
from slurm_profile.kernels.stencil import Stencil

PROFJOB = [sys.executable, "-m", "slurm_profile"]
SPACE = {
    "size": "16,24,32,48,64,96,128,192,256,384,512,768,1024,1536,2048,3072",
    "threads": "1,2",
    "precision": "float64,float32",
}


def print_fastest_pass(seconds, size, threads, precision):
    (stage,) = Stencil(Problem(Cpu(int(threads)), int(size), precision)).stages
    end_s, best_s = time.perf_counter() + float(seconds), math.inf
    while (started_s := time.perf_counter()) < end_s:
        stage.run()
        best_s = min(best_s, time.perf_counter() - started_s)
    print("Fastest:", stage.work / best_s)


def sweep(folder, args, *options):
    kernel = [sys.executable, __file__, "--run", str(args.seconds), *(f"{{{n}}}" for n in SPACE)]
    if args.mean:
        kernel = [*PROFJOB, "kernel", "stencil", "--device=cpu", f"--seconds={args.seconds}"]
        kernel += [f"--{name}={{{name}}}" for name in SPACE]
    options += () if args.mean else ("--rate=Fastest:",)
    axes = [f"--set={name}={values}" for name, values in SPACE.items()]
    command = ["sweep", "--local", "--yes", "--json", "--name=stencil", "-o", os.devnull]
    done = subprocess.run(
        [*PROFJOB, *command, *axes, *options, "--", *kernel],
        env=os.environ | {"PROFJOB_HOME": folder},
        capture_output=True,
        text=True,
    )
    return json.loads(done.stdout) if done.returncode == 0 else sys.exit(done.stderr)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=0.3, help="of each run")
    parser.add_argument("--repeats", type=int, default=5, help="of the grid")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--mean", action="store_true")
    parser.add_argument("--run", nargs=4, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.run:
        print_fastest_pass(*args.run)
        return
    with tempfile.TemporaryDirectory() as folder:
        groups = sweep(folder, args, f"--repeats={args.repeats}")["groups"]
        rates = {group["key"]: group["rate"] for group in groups}
        ranked, trials = sorted(rates, key=lambda key: -rates[key]), len(rates) // 4
        best = rates[ranked[0]]
        near = sum(rate >= 0.95 * best for rate in rates.values())
        print(
            f"{len(rates)} settings of {', '.join(SPACE)}, of which {near} within 5% of the best:"
        )
        for key in ranked[:8]:
            print(f"  {key:<20}{rates[key]:>8.0f} Mcell/s")
        gaps = []
        for seed in range(args.seeds):
            tune = ["--tune=time", f"--trials={trials}", f"--seed={seed}", "--repeats=2"]
            winner = ", ".join(sweep(folder, args, *tune)["tuning"]["winner"].values())
            gaps.append(best / rates[winner] - 1)
            print(f"seed {seed}: {winner:<20}{gaps[-1]:>7.1%} slower than the best", flush=True)
    print(f"With {trials} trials: median {statistics.median(gaps):.1%}, worst {max(gaps):.1%}")


if __name__ == "__main__":
    main()
