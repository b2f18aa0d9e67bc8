"""Does `sweep --tune` find a real kernel's best setting with a quarter of the grid's trials?

    python benchmarks/tuning.py [--seconds S] [--repeats N] [--seeds N]

The whole grid is run first, and a setting's true rate is the median of its repeats. Then each seed
tunes with runs of its own, and its winner is judged by the grid's figure for that setting.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile

PROFJOB = [sys.executable, "-m", "slurm_profile"]
SPACE = {
    "size": "16,24,32,48,64,96,128,192,256,384,512,768,1024,1536,2048,3072",
    "threads": "1,2",
    "precision": "float64,float32",
}


def sweep(folder, seconds, *options):
    kernel = ["kernel", "stencil", "--device=cpu", f"--seconds={seconds}"]
    kernel += [f"--{name}={{{name}}}" for name in SPACE]
    axes = [f"--set={name}={values}" for name, values in SPACE.items()]
    command = ["sweep", "--local", "--yes", "--json", "--name=stencil", "-o", os.devnull]
    done = subprocess.run(
        [*PROFJOB, *command, *axes, *options, "--", *PROFJOB, *kernel],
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
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        groups = sweep(folder, args.seconds, f"--repeats={args.repeats}")["groups"]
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
            winner = ", ".join(sweep(folder, args.seconds, *tune)["tuning"]["winner"].values())
            gaps.append(best / rates[winner] - 1)
            print(f"seed {seed}: {winner:<20}{gaps[-1]:>7.1%} slower than the best", flush=True)
    print(f"With {trials} trials: median {statistics.median(gaps):.1%}, worst {max(gaps):.1%}")


if __name__ == "__main__":
    main()
