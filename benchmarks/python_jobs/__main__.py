"""Python jobs: how true wall time and memory by line are, what the loader's advice gains, and the
cost beside py-spy, Scalene and memray.

It runs on the test cluster: `make bench-python` starts one, and installs what it needs.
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
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent))

from measure import BIN, MIB, environment, scratch  # noqa: E402

PROGRAMS = HERE / "programs"
ADVICE = HERE.parent / "advice/programs"
PROFJOB = [BIN / "profjob", "-q", "--"]
PYTHON = sys.executable
TWO_NODES = ["srun", "-p", "large", "-N2", "--mem=2G"]
TORCHRUN = [BIN / "torchrun", "--nnodes=2", "--rdzv-backend=c10d", "--local-addr=127.0.0.1"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:29617"]
WORKERS = (0, 1, 2, 4, 8, 12, 16, 24)


def variables(folder):
    own = {"SLURM_CONF": os.environ["SLURM_CONF"], "GLOO_SOCKET_IFNAME": "lo"}
    return environment(folder) | own | {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}


def run(command, folder):
    done = subprocess.run(
        command, cwd=folder, env=variables(folder), capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    return done.stdout


def profiled(command, launcher=()):
    """What a command prints, and profjob's JSON of it."""
    with scratch() as folder:
        printed = run([*launcher, *PROFJOB, *command], folder)
        return printed, json.loads(run([BIN / "profjob", "show", "last", "--json"], folder))


def train(data, workers, steps):
    return [PYTHON, ADVICE / "train.py", "--data", data, f"--workers={workers}", f"--steps={steps}"]


def shares():
    print("\nShare of wall time: profjob, and the program's own timers. Target: within 5 points")
    ranks = [*TORCHRUN, PROGRAMS / "collectives.py"]
    cases = [
        ("PyTorch, slow files, no workers", "data_loader", train("remote", 0, 60), []),
        ("PyTorch, slow files, 2 workers", "data_loader", train("remote", 2, 120), []),
        ("PyTorch, augmenting, no workers", "data_loader", train("augment", 0, 100), []),
        ("PyTorch, augmenting, 1 worker", "data_loader", train("augment", 1, 100), []),
        ("Transformers, no workers", "data_loader", [PYTHON, PROGRAMS / "trainer.py", "0"], []),
        ("Transformers, 1 worker", "data_loader", [PYTHON, PROGRAMS / "trainer.py", "1"], []),
        ("torchrun on 2 nodes, uneven", "other_ranks", [*ranks, "60", "1000"], TWO_NODES),
        (
            "torchrun on 2 nodes, large messages",
            "other_ranks",
            [*ranks, "20", "8000000"],
            TWO_NODES,
        ),
    ]
    for name, kind, command, launcher in cases:
        printed, job = profiled(command, launcher)
        waits_s = [float(text) for text in re.findall(r"waited ([\d.]+) s", printed)]
        own = sum(waits_s) / len(waits_s) / job["elapsed_s"]
        print(f"  {name:<38}{job['wall_shares'][kind]:6.1%}{own:7.1%}", flush=True)


def loop_s(command):
    with scratch() as folder:
        return float(re.search(r"loop took ([\d.]+) s", run(command, folder))[1])


def workers():
    print("\nThe loop's seconds with the advised workers, and with the best. Target: within 20%")
    for data, present, steps in (("remote", 0, 100), ("remote", 2, 240), ("augment", 0, 120)):
        _, job = profiled(train(data, present, steps), ["srun", "-c2", "--mem=2G"])
        (advised,) = [f["needs"]["workers"] for f in job["findings"] if f["needs"]["workers"]]
        counts = sorted({advised, *(count for count in WORKERS if count > present)})
        times_s = {count: loop_s(train(data, count, steps)) for count in counts}
        # The two that are compared run again, and their faster run counts.
        for count in {advised, min(times_s, key=times_s.get)}:
            times_s[count] = min(times_s[count], loop_s(train(data, count, steps)))
        best = min(times_s, key=times_s.get)
        print(
            f"  {data}, from {present}: {advised} workers {times_s[advised]:.1f} s, "
            f"{best} workers {times_s[best]:.1f} s. All: {times_s}",
            flush=True,
        )


def memrays_line(program, folder):
    """The program's own line with most of the memory at memray's peak."""
    from memray import FileReader

    run([PYTHON, "-m", "memray", "run", "--aggregate", "-qo", "out.bin", program], folder)
    lines = Counter()
    for record in FileReader(folder / "out.bin").get_high_watermark_allocation_records():
        own = (line for _, file, line in record.stack_trace() if file == str(program))
        lines[next(own, None)] += record.size
    del lines[None]
    return lines.most_common(1)[0][0]


def memory():
    print("\nThe line with most memory: profjob, and memray. Target: the same in 8 of 10")
    for program in sorted((PROGRAMS / "memory").glob("*.py")):
        lines = profiled([PYTHON, program])[1]["memory_hotspots"]
        with scratch() as folder:
            theirs = memrays_line(program, folder)
        print(
            f"  {program.stem:<18}{lines[0]['line'] if lines else 'none':>5}{theirs:>5}", flush=True
        )


def stacks():
    print("\nSeconds until `profjob stacks` answers, for a job on 2 nodes. Target: 5")
    with scratch() as folder:
        command = [*TWO_NODES, *PROFJOB, *TORCHRUN, PROGRAMS / "collectives.py", "9999", "1"]
        with started(command, folder):
            time.sleep(20)
            job = run(["squeue", "-ho", "%i"], folder).strip()
            for _ in range(3):
                began_s = time.monotonic()
                run([BIN / "profjob", "stacks", job], folder)
                print(f"  {time.monotonic() - began_s:.2f}", flush=True)
            run(["scancel", job], folder)


@contextlib.contextmanager
def started(command, folder):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "process_group": 0}
    with subprocess.Popen(command, cwd=folder, env=variables(folder), **quiet) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            os.killpg(process.pid, signal.SIGTERM)


def is_workload(process, tool):
    return process != tool and any(str(ADVICE) in word for word in process.cmdline())


def own_bytes(tool):
    """The memory of a tool and its helpers, with shared pages split."""
    own = (each for each in [tool, *tool.children()] if not is_workload(each, tool))
    return sum(process.memory_full_info().pss for process in own)


def cpu_times_s(tool):
    """The CPU time of a tool with its helpers, and that of the workload that it runs."""
    own_s = sum(tool.cpu_times()[2:4])
    work_s = 0.0
    for process in [tool, *tool.children(recursive=True)]:
        clock_s = time.clock_gettime((~process.pid << 3) | 2)
        if is_workload(process, tool):
            work_s += clock_s
        else:
            own_s += clock_s
    return own_s, work_s


def cost():
    print("\nOwn CPU time from 60 s to 180 s. Targets: 0.5% of the job's, or of a core if it waits")
    jobs = {
        "PyTorch, training": [*train("ready", 0, 10**5), "--width=1024"],
        "PyTorch, waiting for 4 workers": train("remote", 4, 10**5),
        "asleep": [PYTHON, "-c", "import time; time.sleep(999)", ADVICE],
    }
    with contextlib.ExitStack() as stack:
        tools = {
            name: stack.enter_context(started([*PROFJOB, *command], stack.enter_context(scratch())))
            for name, command in jobs.items()
        }
        time.sleep(60)
        first = {name: cpu_times_s(tool) for name, tool in tools.items()}
        time.sleep(120)
        for name, tool in tools.items():
            own_s, work_s = (b - a for a, b in zip(first[name], cpu_times_s(tool), strict=True))
            print(
                f"  {name:<32}{own_s / 120:.2%} of a core, beside {work_s / 120:.2f} busy cores; "
                f"{first[name][0] / 60:.1%} before; {own_bytes(tool) / MIB:.1f} MiB",
                flush=True,
            )


def peers():
    """Scalene and memray work inside the program, so only a whole run shows their cost.

    Scalene follows only the CPU here. With memory too, it takes over 15 times as long.
    """
    print("\nCPU time of a whole run with its tool, over that of a bare run: the lowest of 2")
    program = [ADVICE / "frames.py", "steady", "200"]
    commands = {
        "bare": [PYTHON, *program],
        "profjob": [*PROFJOB, PYTHON, *program],
        "py-spy": [BIN / "py-spy", "record", "--nonblocking", "-i", "-o", "out", "--", PYTHON],
        "Scalene": [BIN / "scalene", "run", "--cpu-only", program[0], "---", *program[1:]],
        "memray": [PYTHON, "-m", "memray", "run", "--aggregate", "-qo", "out.bin", *program],
    }
    commands["py-spy"] += program
    lowest_s = {}
    for _ in range(2):
        for name, command in commands.items():
            with scratch() as folder:
                before_s = sum(os.times()[2:4])
                subprocess.run(command, cwd=folder, env=variables(folder), capture_output=True)
                used_s = sum(os.times()[2:4]) - before_s
            lowest_s[name] = min(lowest_s.get(name, used_s), used_s)
    for name, used_s in lowest_s.items():
        print(f"  {name:<10}{used_s:6.1f} s{used_s / lowest_s['bare']:6.2f}")


MEASURES = {each.__name__: each for each in (shares, workers, memory, stacks, cost, peers)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("measures", nargs="*", help=f"of {', '.join(MEASURES)} (default: all)")
for chosen in parser.parse_args().measures or MEASURES:
    MEASURES[chosen]()
