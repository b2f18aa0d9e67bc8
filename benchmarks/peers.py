"""What recording costs, beside psrecord, con-duct, gpu-tracker and GNU time.

The tools take turns within each round, so that a drift in the machine's speed favours none.
A figure is the median over the rounds, with the lowest and the highest in brackets.
"""

import argparse
import contextlib
import json
import os
import shlex
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import profilers
from measure import BIN, MIB, cpu_percent, environment, scratch, spread
from profilers import ALL, PROFJOB, SAMPLERS

from slurm_profile.collectors.processes.process import cpu_clock_s, read_memory, read_stat

HERE = Path(__file__).resolve().parent
NEVER_S = 86400
TRUTH = (
    HERE.parent / "tests/programs/known_use.py",
    "one_busy_process",
    "many_short_children",
    "an_orphan",
    "forks_that_share_memory",
    "a_spike_between_samples",
    "workers_with_their_own_memory",
    "a_short_writer_and_reader",
)
TOLERANCE = {"cpu_s": 0.03, "mem_peak_bytes": 0.10, "written_bytes": 0.05}
# Processes, gigabytes that they share, and the seconds for which each sleeps.
CROWDS = {
    "1 process": (1, 0, NEVER_S),
    "1,000 idle processes": (1000, 0, NEVER_S),
    "1,000 processes that wake every second": (1000, 0, 1),
    "10 GB, shared by 8 processes that wake every second": (8, 10, 1),
}


def run(words, folder):
    """Returns its output."""
    env = environment(folder)
    return subprocess.run(words, cwd=folder, env=env, capture_output=True, check=True).stdout


class Watcher:
    """A tool that watches a crowd. Its use is that of all its processes but the workload's."""

    def __init__(self, stack, tool, crowd, interval_s):
        folder = stack.enter_context(scratch())
        words = profilers.around(tool, [sys.executable, HERE / "crowd.py", *crowd], interval_s)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        env, self.began_s = environment(folder), time.monotonic()
        self._tool = stack.enter_context(subprocess.Popen(words, cwd=folder, env=env, **quiet))
        while not os.path.islink(folder / "ready"):
            if self._tool.poll() is not None:
                sys.exit(f"{tool} failed around {crowd}")
            time.sleep(0.05)
        self._workload = int(os.readlink(folder / "ready"))
        stack.callback(os.kill, self._workload, signal.SIGUSR1)

    def use(self):
        """The time, the CPU time so far, and the memory now."""
        stats = {int(n): s for n in os.listdir("/proc") if n.isdigit() and (s := read_stat(int(n)))}
        own = [self._tool.pid]
        for pid in own:
            own += [p for p, stat in stats.items() if stat.parent == pid and p != self._workload]
        ended_s = sum(stats[pid].children_user_s + stats[pid].children_system_s for pid in own)
        live_s = sum(cpu_clock_s(pid) or 0 for pid in own)
        return time.monotonic(), ended_s + live_s, sum(sum(read_memory(pid)[:3]) for pid in own)


def in_turns(names, rounds, measure):
    found = {name: [] for name in names}
    for turn in range(rounds):
        for name in [*names[turn % len(names) :], *names[: turn % len(names)]]:
            found[name].append(measure(name))
    return found


def show(title, found, form, target):
    """With profjob's ratio, round by round, to the sampler that did best over all."""
    print(f"\n{title}")
    for tool, values in found.items():
        print(f"  {tool:<14}{spread(values, form)}")
    best = min(SAMPLERS, key=lambda tool: statistics.median(found[tool]))
    ratios = [ours / theirs for ours, theirs in zip(found[PROFJOB], found[best], strict=True)]
    print(f"  ratio to {best}: {spread(ratios, '.2f')}. Target: {target}", flush=True)


def watching(args):
    def one(tool):
        with contextlib.ExitStack() as stack:
            watcher = Watcher(stack, tool, (64, 0, NEVER_S), 1)
            time.sleep(2)
            before = watcher.use()
            time.sleep(15)
            after = watcher.use()
        return cpu_percent(before, after), after[2] / MIB

    found = in_turns((PROFJOB, *SAMPLERS), args.rounds or 3, one)
    cpu, memory = ({tool: [v[i] for v in values] for tool, values in found.items()} for i in (0, 1))
    show("CPU while watching 64 idle processes every second, % of a core", cpu, ".3f", "0.25")
    show("Its resident memory, MiB", memory, ".1f", "under 20 MiB")


def young(args):
    """At its default pace, profjob samples and publishes a young job most often."""

    def one(tool):
        with contextlib.ExitStack() as stack:
            watcher = Watcher(stack, tool, (64, 0, NEVER_S), None if tool == PROFJOB else 1)
            uses = []
            for age_s in (2, 20):
                time.sleep(max(watcher.began_s + age_s - time.monotonic(), 0))
                uses.append(watcher.use())
        return cpu_percent(*uses)

    found = in_turns((PROFJOB, *SAMPLERS), args.rounds or 4, one)
    show(
        "CPU from the 2nd to the 20th second of 64 idle processes, % of a core", found, ".3f", "0.2"
    )


def settled(args):
    """All at once, since they mostly sleep. The fast one takes two days' worth of samples."""
    with contextlib.ExitStack() as stack:
        watchers = {name: Watcher(stack, PROFJOB, crowd, None) for name, crowd in CROWDS.items()}
        fast = Watcher(stack, PROFJOB, (1, 0, 0.01), 0.01)
        time.sleep(10)
        sizes = [fast.use()[2]]
        time.sleep(170)
        uses = {name: [watcher.use()] for name, watcher in watchers.items()}
        for _ in range(args.rounds or 3):
            sizes.append(fast.use()[2])
            time.sleep(48)
            for name, watcher in watchers.items():
                uses[name].append(watcher.use())
        sizes.append(fast.use()[2])
    print("\nAt the default interval, after 3 minutes: % of a core. Target: under 0.1")
    for name, found in uses.items():
        shares = list(map(cpu_percent, found, found[1:]))
        print(f"  {name:<54}{spread(shares, '.3f')}, in {found[-1][2] / MIB:.1f} MiB")
    shown = ", ".join(f"{size / MIB:.1f}" for size in sizes)
    print(f"Memory at 100 samples a second, after 10 s and from 3 minutes on: {shown} MiB")


def start_up(args):
    with scratch() as folder:

        def one(tool):
            began = time.perf_counter()
            run(profilers.around(tool, ["true"], None if tool == PROFJOB else 1), folder)
            return 1000 * (time.perf_counter() - began)

        in_turns(ALL, 1, one)
        show("Wall time around `true`, ms", in_turns(ALL, args.rounds or 20, one), ".0f", "1.5")


def slowdown(args):
    """Two bare runs in each round show the noise. The recorder's own CPU time is less noisy."""
    print("\nTime of a kernel on every core, against a bare run of the same round. Target: 1.005")
    for kernel in ("matmul", "triad"):
        words = [BIN / "profjob", "kernel", kernel, "--device", "cpu", "--json"]
        words += ["--threads", str(len(os.sched_getaffinity(0))), "--seconds"]

        def one(how, words=words):
            with scratch() as folder:
                bare = [*words, "3"]
                wrapped = profilers.around(PROFJOB, bare, None) if how == PROFJOB else bare
                return json.loads(run(wrapped, folder))["rate"]

        rates = in_turns(("bare", PROFJOB, "bare again"), args.rounds or 30, one)
        for how in (PROFJOB, "bare again"):
            ratios = [bare / rate for bare, rate in zip(rates["bare"], rates[how], strict=True)]
            print(f"  {kernel + ', ' + how:<20}{spread(ratios, '.3f')}", flush=True)
        for seconds in (3, 120):
            with scratch() as folder:
                run(profilers.around(PROFJOB, [*words, seconds], None), folder)
                job = profilers.figures(PROFJOB, folder)
            share = job["recorder_cpu_s"] / (job["elapsed_s"] * job["cpus"])
            print(
                f"    in {seconds} s, the recorder used {job['recorder_cpu_s']:.2f} s: {share:.2%}"
            )


def truth(args):
    program, *cases = args.truth
    print("\nError against known use. Right is within 3% of CPU time, 10% of memory, 5% of writes")
    print(f"  {'':<32}{''.join(f'{tool:>13}' for tool in ALL)}")
    right = dict.fromkeys(ALL, 0)
    for case in cases:
        cells = []
        for tool in ALL:
            with scratch() as folder:
                # gpu-tracker splits its command at every space, so this goes in a file.
                words = shlex.join([sys.executable, os.path.abspath(program), case])
                (folder / "case").write_text(f"exec {words} >truth.json")
                command = ["sh", "case"]
                run(profilers.around(tool, command, None if tool == PROFJOB else 1), folder)
                known = json.loads((folder / "truth.json").read_text())
                key = next(key for key in TOLERANCE if key in known)
                told = profilers.figures(tool, folder).get(key)
            error = None if told is None else told / known[key] - 1
            right[tool] += error is not None and abs(error) <= TOLERANCE[key]
            cells.append("none" if error is None else f"{error:+.1%}")
        print(f"  {case:<32}{''.join(f'{cell:>13}' for cell in cells)}", flush=True)
    print(f"  {f'right, of {len(cases)}':<32}{''.join(f'{n:>13}' for n in right.values())}")


MEASURES = {each.__name__: each for each in (watching, young, settled, start_up, slowdown, truth)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"of {', '.join(MEASURES)} (default: all)")
    parser.add_argument("--rounds", type=int)
    parser.add_argument(
        "--truth", nargs="+", default=TRUTH, help="a program that prints its own use, and its cases"
    )
    args = parser.parse_args()
    if unknown := set(args.measures) - MEASURES.keys():
        parser.error(f"no measure is called {min(unknown)}")
    if not os.path.exists("/usr/bin/time"):
        sys.exit("GNU time is missing: install the package `time`")
    for name in args.measures or MEASURES:
        MEASURES[name](args)


if __name__ == "__main__":
    main()
