"""How true a profile is and what it costs, beside `perf record`.

It needs Debian's lammps, gromacs, hpcc, openmpi-bin, linux-perf, gcc and make.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter

import profilers
from measure import BIN, MIB, environment, scratch, spread
from peers import HERE, in_turns, run
from profilers import PROFJOB

from slurm_profile.collectors.kernel_files import read_pairs
from slurm_profile.collectors.processes.process import cpu_clock_s, read_command, read_stat

PROGRAMS = HERE.parent / "tests/programs"
MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "-np", "2"]
# `healthy.sh` makes their input.
REAL = {
    "lammps": [*MPIRUN, "lmp", "-in", "melt.in"],
    "gromacs": ["gmx", "mdrun", "-ntmpi", "1", "-ntomp", "2", "-maxh", "0.004"],
    "hpcc": [*MPIRUN, "hpcc"],
}
AROUND = {
    "bare": [],
    PROFJOB: [BIN / "profjob", "-q", "--"],
    "--no-profile": [BIN / "profjob", "-q", "--no-profile", "--"],
    "perf record": ["perf", "record", "-q", "-e", "cpu-clock:u", "-o", "perf.data", "--"],
}
PYTHON = [sys.executable, PROGRAMS / "timed.py"]


def mpi(args):
    print("\nShare of MPI, against LAMMPS' own Comm. Target: within 3 points")
    for case in ("melt.in", PROGRAMS / "uneven.lmp"):
        for _ in range(args.rounds or 3):
            with scratch() as folder:
                run([PROGRAMS / "healthy.sh", "lammps", "input"], folder)
                log = run([*AROUND[PROFJOB], *MPIRUN, "lmp", "-in", case], folder).decode()
                job = profilers.figures(PROFJOB, folder)
            own = re.search(r"(?m)^Comm .*\| +(\S+)$", log)[1]
            ids = [finding["id"] for finding in job["findings"]]
            print(f"  {os.path.basename(case):<12}{job['time_shares']['mpi']:.1%}, {own}%, {ids}")


def functions(args):
    """perf watches the very same run. It sees no kernel time, so its shares leave that out."""
    print("\nThe five hottest functions, against perf record. Target: within 3 points")
    for name, command in REAL.items():
        with scratch() as folder:
            run([PROGRAMS / "healthy.sh", name, "input"], folder)
            run([*AROUND["perf record"], *AROUND[PROFJOB], *command], folder)
            job, theirs = profilers.figures(PROFJOB, folder), Counter()
            report = run(
                ["perf", "report", "-qi", "perf.data", "-n", "-t", "|", "--sort=comm,dso,sym"],
                folder,
            )
        for _, count, program, library, symbol in (
            [cell.strip() for cell in line.split("|", 4)]
            for line in report.decode().splitlines()
            if line
        ):
            if not program.startswith(("profjob", "python", "_profjob")):
                theirs[library if symbol[4:6] == "0x" else symbol[4:].split(".")[0]] += int(count)
        ours = {each["function"]: each["share"] for each in job["hotspots"]}
        for function, count in theirs.most_common(5):
            share, found = count / theirs.total(), ours.get(function, 0)
            print(
                f"  {name:<9}{found:6.1%}{share:7.1%}{100 * (found - share):+6.1f}  {function[:60]}"
            )
    print("Python functions, against the program's own timers. Target: within 5 points")
    for way in ("alone", "workers"):
        errors = []
        for _ in range(args.rounds or 3):
            with scratch() as folder:
                truth = json.loads(run([*AROUND[PROFJOB], *PYTHON, "12", way], folder))
                ours = {
                    h["function"]: h["share"]
                    for h in profilers.figures(PROFJOB, folder)["python_hotspots"]
                }
            errors.append(100 * max(abs(ours[name] - share) for name, share in truth.items()))
        print(f"  {way:<9}the larger error is {spread(errors, '.1f')} points")


class Watched:
    """A tool around one busy process."""

    def __init__(self, stack, tool, command):
        folder, self._command = stack.enter_context(scratch()), [str(word) for word in command]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "process_group": 0}
        words = [*AROUND[tool], *command]
        self._tool = subprocess.Popen(words, cwd=folder, env=environment(folder), **quiet)
        stack.enter_context(self._tool)
        stack.callback(os.killpg, self._tool.pid, signal.SIGTERM)

    def use(self):
        """The CPU time of the tool and of the workload, and the tool's resident and own memory."""
        tasks = f"/proc/{self._tool.pid}/task"
        children = []
        for thread in os.listdir(tasks):
            with open(f"{tasks}/{thread}/children") as file:
                children += map(int, file.read().split())
        work = [pid for pid in children if read_command(pid) == self._command]
        own, stat = [self._tool.pid, *set(children) - set(work)], read_stat(self._tool.pid)
        own_s = stat.children_user_s + stat.children_system_s
        own_s += sum(cpu_clock_s(pid) or 0 for pid in own)
        sizes = [read_pairs(f"/proc/{pid}/smaps_rollup") for pid in own]
        memory = (1024 * sum(size.get(key, 0) for size in sizes) / MIB for key in ("Rss", "Pss"))
        return own_s, sum(map(cpu_clock_s, work)), *memory


def cost(args):
    """perf costs the same at any age."""
    print("\nOwn CPU time, % of the job's. Target after a minute: 0.1, in 30 MiB")
    commands = {
        "native": ["awk", "BEGIN { while (1) s += 1 / ++n }"],
    }
    for tools, ages_s in (((PROFJOB,), (60, 180)), (("perf record",), (3, 20))):
        with contextlib.ExitStack() as stack:
            watched = [Watched(stack, *each) for each in zip(tools, commands.values(), strict=True)]
            began_s, uses = time.monotonic(), []
            while (age_s := time.monotonic() - began_s) < ages_s[1]:
                time.sleep(0.02 if age_s < 3 else 0.5)
                uses.append((age_s, [each.use() for each in watched]))
        for index, (tool, kind) in enumerate(zip(tools, commands, strict=True)):
            later = [use[index] for age_s, use in uses if age_s >= ages_s[0]]
            first, last = later[0], later[-1]
            share = 100 * (last[0] - first[0]) / (last[1] - first[1])
            print(
                f"  {tool:<14}{kind:<7}{share:.3f}, and "
                f"{100 * first[0] / first[1]:.2f} before. {max(u[2] for u in later):.1f} MiB "
                f"resident; at its peak {max(use[index][2] for _, use in uses):.1f}, or "
                f"{max(use[index][3] for _, use in uses):.1f} with shared pages split",
                flush=True,
            )


def slowdown(args):
    print("\nTime against a bare run of the same round. Target for make: 1.02")
    with scratch() as folder:
        for number in range(1000):
            (folder / f"part{number}.c").write_text(
                f"int f{number}(int n) {{ return n * {number}; }}"
            )
        make = ["make", "-sB", f"-j{len(os.sched_getaffinity(0))}"]
        make += [f"part{number}.o" for number in range(1000)]
        commands = {
            "make": {
                t: [*AROUND[t], *make] for t in ("bare", PROFJOB, "--no-profile", "perf record")
            },
        }
        for name, tools in commands.items():
            tools["bare again"] = tools["bare"]

            def one(tool, tools=tools):
                began_s = time.perf_counter()
                subprocess.run(
                    tools[tool], cwd=folder, env=environment(folder), capture_output=True
                )
                return time.perf_counter() - began_s

            times = in_turns(list(tools), args.rounds or 5, one)
            print(f"  {name}, bare: {spread(times['bare'], '.1f')} s")
            for tool in list(tools)[1:]:
                ratios = [a / b for a, b in zip(times[tool], times["bare"], strict=True)]
                print(f"    {tool:<14}{spread(ratios, '.3f')}", flush=True)


MEASURES = {each.__name__: each for each in (mpi, functions, cost, slowdown)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"of {', '.join(MEASURES)} (default: all)")
    parser.add_argument("--rounds", type=int)
    args = parser.parse_args()
    for name in args.measures or MEASURES:
        MEASURES[name](args)


if __name__ == "__main__":
    main()
