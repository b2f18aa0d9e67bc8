"""Python's functions, against the program's own timers."""

import contextlib
import json
import signal
import subprocess
import sys
import time

import pytest

from slurm_profile.collectors.processes.process import cpu_clock_s
from slurm_profile.collectors.stacks.interpreter import find_interpreter
from slurm_profile.collectors.stacks.python_process import PythonProcess
from slurm_profile.collectors.stacks.short_slice import can_have_short_slice
from slurm_profile.collectors.stacks.source_text import SourceText
from slurm_profile.collectors.stacks.waits import read_letter
from slurm_profile.collectors.stacks.watched import Watched
from slurm_profile.model.job_profile import Frame
from slurm_profile.record.profile.stacks import RARE, Stacks
from support import PROGRAMS, profjob, shown, wait_for

SCRIPT = PROGRAMS / "timed.py"


@pytest.mark.alone
@pytest.mark.parametrize("way", ["alone", "workers"])
def test_functions_get_the_share_that_the_program_measures(way):
    truth = json.loads(profjob("-q", "--", sys.executable, SCRIPT, "7", way).stdout)
    job = shown()
    found = {each["function"]: each for each in job["python_hotspots"]}
    assert {name: found[name]["share"] for name in truth} == pytest.approx(truth, abs=0.08)
    assert found["squares"]["file"] == str(SCRIPT)
    assert "n * n % 7" in SCRIPT.read_text().splitlines()[found["squares"]["line"] - 1]
    assert job["time_shares"]["python"] > 0.85
    assert 'class="flames"' in profjob("report", "last", "-o", "-").stdout
    assert f";squares ({SCRIPT}:" in profjob("export", "last", "--format=folded").stdout


def summed(*stacks):
    """Each stack is its CPU time, and then its frames from the outermost on."""
    tally = Stacks()
    for cpu_s, *frames in stacks:
        tally.add([Frame(*frame) for frame in frames], cpu_s)
    return tally, {each.function: each[1:] for each in tally.hotspots()}


@pytest.mark.parametrize(
    "inner", ["<listcomp>", "f.<locals>.<listcomp>", "f.<locals>.<listcomp>.<genexpr>"]
)
def test_a_comprehension_is_its_functions(inner):
    caller = ("f", "a.py", 2)
    _, found = summed((7, ("<module>", "a.py", 9), caller, (inner, "a.py", 3)), (1, caller))
    assert found == {"f": ("a.py", 3, 8, 8)}


def test_a_packages_time_also_counts_for_the_line_that_called_it():
    package = "/env/lib/python3.12/site-packages/pandas/frame.py"
    _, found = summed((4, ("load", "/a (b); c/x.py", 5), ("iterrows", package, 70)))
    assert found == {"iterrows": (package, 70, 4, 0), "load": ("/a (b); c/x.py", 5, 0, 4)}


def test_stacks_stay_few_and_short_and_lose_no_time():
    many = [(1, (f"f{n}", "a.py", n)) for n in range(9000)]
    stacks, _ = summed(*many, (50, *[("deep", "a.py", 1)] * 900))
    assert len(stacks.times) < 2500
    assert max(map(len, stacks.times)) == 48
    assert (sum(stacks.times.values()), stacks.times[RARE] > 0) == (9050, True)


def let_run(process):
    began_s = cpu_clock_s(process.pid)
    wait_for(lambda: cpu_clock_s(process.pid) > began_s + 0.05)


@contextlib.contextmanager
def watching(code):
    with subprocess.Popen([sys.executable, "-S", "-c", code], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            let_run(process)
            with open(f"/proc/{process.pid}/mem", "rb") as file:
                memory = file.fileno()
                interpreter = find_interpreter(process.pid, memory)
                python = PythonProcess(process.pid, memory, interpreter, SourceText())
                watched = Watched(python, time.monotonic(), None)
                watched.sample(time.monotonic(), may_hang=False)
                yield process, watched
        finally:
            process.kill()


# Each signal moves it on to its next function.
TURNS = """import signal
def spin():
    try:
        print(flush=True)
        while True: pass
    except KeyboardInterrupt: pass
def first(): spin()
def second(): spin()
def asleep():
    try: print(flush=True) or signal.pause()
    except KeyboardInterrupt: pass
def third(): spin()
signal.signal(signal.SIGINT, signal.default_int_handler)
first(), second(), asleep(), third()
"""


def test_glances_share_in_a_samples_cpu_time_unless_the_thread_slept():
    with watching(TURNS) as (process, watched):
        for letter in "RSR":
            watched.glance(time.monotonic())
            process.send_signal(signal.SIGINT)
            process.stdout.readline()
            wait_for(lambda wanted=letter: read_letter(process.pid, process.pid) == wanted)
        let_run(process)
        watched.sample(time.monotonic(), may_hang=False)
    found = {frames[-2].function: cpu_s for frames, cpu_s in watched.cpu.take(True).items()}
    assert found == dict.fromkeys(["first", "second", "third"], found["third"])


def test_a_stack_that_stays_the_same_is_worth_no_glance():
    with watching(TURNS) as (process, watched):
        now_s = time.monotonic()
        for _ in range(20):
            now_s += 1
            watched.sample(now_s, may_hang=False)
        assert not watched.is_worth_a_glance
        process.send_signal(signal.SIGINT)
        process.stdout.readline()
        let_run(process)
        watched.sample(now_s + 1, may_hang=False)
        assert watched.is_worth_a_glance


def test_the_sampler_gets_a_short_slice_and_keeps_its_niceness():
    code = """import os
from slurm_profile.collectors.stacks.short_slice import ask_for_short_slice
before, path = os.nice(1), "/proc/self/sched"
ask_for_short_slice()
print(os.nice(0) - before, os.path.exists(path) and open(path).read())"""
    words = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert words[0] == "0"
    if "se.slice" in words and can_have_short_slice():
        assert words[words.index("se.slice") + 2] == "100000"
