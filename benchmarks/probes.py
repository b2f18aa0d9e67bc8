"""How well probes of a tenth of a run predict the whole. It needs Debian's lammps and gromacs."""

import argparse
import json
import statistics

from measure import BIN, scratch, spread
from peers import HERE, run

# The change that gives the input a length and a step counter, and the command.
PROGRAMS = {
    "lammps": (
        "sed -i 's/^timer.*/thermo 20/; s/^run.*/run {steps}/' melt.in",
        6000,
        ["mpirun.openmpi", "--allow-run-as-root", "-np", "2", "lmp", "-in", "melt.in"],
    ),
    "gromacs": (
        "sed -i 's/^nsteps.*/nsteps = {steps}/' grompp.mdp; gmx -quiet grompp -maxwarn 2",
        5000,
        ["gmx", "mdrun", "-ntmpi", "1", "-ntomp", "2"],
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print("Whole runs and probes take turns. Target: the medians within 10%")
    for name, (change, steps, command) in PROGRAMS.items():
        with scratch() as folder:
            run([HERE.parent / "tests/programs/healthy.sh", name, "input"], folder)
            run(["sh", "-c", change.format(steps=steps)], folder)
            whole_s, probes = [], []
            for _ in range(rounds):
                run([BIN / "profjob", "--", *command], folder)
                job = json.loads(run([BIN / "profjob", "show", "last", "--json"], folder))
                whole_s.append(job["elapsed_s"])
                words = ["sweep", "--json", "-o/dev/null", f"--probe={whole_s[0] / 10:.1f}s", "--"]
                probes += json.loads(run([BIN / "profjob", *words, *command], folder))["probes"]
        predicted_s = [probe["predicted_s"] for probe in probes]
        error = statistics.median(predicted_s) / statistics.median(whole_s) - 1
        ranges = [probe["predicted_range_s"] for probe in probes]
        held = sum(low <= each <= high for low, high in ranges for each in whole_s)
        print(
            f"  {name:<8} whole {spread(whole_s, '.1f')} s, predicted {spread(predicted_s, '.1f')} "
            f"s: {error:+.1%}. A range held a whole run {held} of {rounds**2} times",
            flush=True,
        )


if __name__ == "__main__":
    main()
