"""How well does `profjob advise` predict a size that has not been run?

    python benchmarks/scaling.py RUNS.csv [--back N]

RUNS.csv has the columns name, partition, nodes and elapsed_s. The largest node count of each series
is left out, the rest is imported into an empty store, and the command predicts what was left out.
With --back N, the N largest are left out, and the smallest of them is predicted.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile

import numpy as np
from scipy.optimize import nnls


def read_series(path):
    series = {}
    with open(path, newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            times = series.setdefault((row["name"], row["partition"]), {})
            times.setdefault(int(row["nodes"]), []).append(float(row["elapsed_s"]))
    return series


def amdahl(known, nodes):
    """The baseline, fitted for the least relative error."""
    terms = np.array([[1 / time_s, 1 / size / time_s] for size, time_s in known])
    scale = terms.max(axis=0)
    serial_s, parallel_s = nnls(terms / scale, np.ones(len(known)))[0] / scale
    return serial_s + parallel_s / nodes


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file")
    parser.add_argument("--back", type=int, default=1)
    args = parser.parse_args()
    series = {key: times for key, times in read_series(args.file).items() if len(times) > args.back}
    known = {
        key: [(size, time_s) for size in sorted(times)[: -args.back] for time_s in times[size]]
        for key, times in series.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"PROFJOB_HOME": folder, "SLURM_CONF": f"{folder}/none"}

        def profjob(*words):
            command = [sys.executable, "-m", "slurm_profile", *words]
            return subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout

        with open(table := f"{folder}/runs.csv", "w", newline="") as file:
            rows = [(*key, *point) for key, points in known.items() for point in points]
            csv.writer(file).writerows([("name", "partition", "nodes", "elapsed_s"), *rows])
        profjob("import", table, "--decimal=point", "--json")
        errors, baseline, held, widths = [], [], [], []
        for (name, partition), times in series.items():
            nodes = sorted(times)[-args.back]
            where = [f"--nodes={nodes}", f"--partition={partition}"]
            (option,) = json.loads(profjob("advise", name, *where, "--json"))["options"]
            truth_s, (low_s, high_s) = statistics.median(times[nodes]), option["elapsed_range_s"]
            errors.append(option["elapsed_s"] / truth_s - 1)
            baseline.append(amdahl(known[name, partition], nodes) / truth_s - 1)
            held.append(low_s <= truth_s <= high_s)
            widths.append(high_s / low_s)
            outside = "" if held[-1] else "outside the range"
            print(f"{name:<20}{partition:<14}{nodes:>6}{errors[-1]:>+8.1%}  {outside}".rstrip())
    for label, each in (("profjob", errors), ("Amdahl", baseline)):
        sizes = np.abs(each)
        print(f"{label}: median error {np.median(sizes):.1%}, mean {sizes.mean():.1%}")
    print(
        f"The 80% range holds {sum(held)} of {len(held)} ({statistics.fmean(held):.0%}). "
        f"Its ends are {statistics.median(widths):.2f} times apart, as the median."
    )


if __name__ == "__main__":
    main()
