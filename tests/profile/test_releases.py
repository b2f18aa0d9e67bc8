"""Each release of Python is read right. `PROFJOB_TEST_PYTHONS` names others than the tests' own."""

import contextlib
import json
import os
import resource
import subprocess
import sys
import time

import pytest

from slurm_profile.analysis.evidence.loading import is_cached
from slurm_profile.collectors.stacks import layouts
from slurm_profile.collectors.stacks.attributes import Attributes
from slurm_profile.collectors.stacks.interpreter import find_interpreter
from slurm_profile.collectors.stacks.line_tables import line_at
from slurm_profile.collectors.stacks.loader_watch import ATTRIBUTES
from support import load, profjob, require, shown, wait_for

PYTHONS = [sys.executable, *os.environ.get("PROFJOB_TEST_PYTHONS", "").split()]
each_python = pytest.mark.parametrize("python", PYTHONS, ids=lambda path: path.split("/")[-3])

WAITING = """import sys, threading, time
class Wärter:
    def __init__(self):
        self.等待()
    def 等待(self):
        numbers = [1,
                   2]
        for _ in numbers:
            print(flush=True) or sys.stdin.readline()
def making():
    yield Wärter()
threading.Thread(target=time.sleep, args=(99,), daemon=True).start()

list(making())
"""
# It prints each instruction's offset and line, for some long and short code.
TABLES = """import argparse, dis, json, sys
module = compile(open(argparse.__file__).read(), "a", "exec")
codes = [module, argparse.ArgumentParser._parse_known_args.__code__, json.dumps.__code__]
print(json.dumps([
    [sys.version_info[1], code.co_firstlineno, [s for s in dis.findlinestarts(code) if s[1]],
     (code.co_linetable if sys.version_info >= (3, 10) else code.co_lnotab).hex()]
    for code in codes
]))
"""
IDLE_THREADS = """import time
from concurrent.futures import ThreadPoolExecutor
def score():
    while time.process_time() < 1.2:
        sum(range(999))
with ThreadPoolExecutor(8) as pool:
    list(pool.map(time.sleep, [0.05] * 8))
    pool.submit(score).result()
"""
# The parts of PyTorch's loader that are read, under their file's name. An instance with many
# attributes, or whose `__dict__` has been asked for, keeps them in another way.
LOADER = """class Iterator:
    def __init__(self, workers, seed, more):
        self._num_workers, self._persistent_workers, self._base_seed = workers, True, seed
        self._num_yielded = 0
        for number in range(more):
            setattr(self, "extra%d" % number, number)
    def __next__(self):
        self._get_data()
        self._num_yielded += 1
    def _get_data(self):
        wait()
"""
LOADING = f"""import time
exec(compile({LOADER!r}, "/site-packages/torch/utils/data/dataloader.py", "exec"))
def wait(): time.sleep(0.08)
for seed in range(3):
    iterator = Iterator(3, 1 << 62 | seed, 0)
    for _ in range(5): next(iterator)
"""
CACHING = f"""import time
exec(compile({LOADER!r}, "/site-packages/torch/utils/data/dataloader.py", "exec"))
def wait(): seed or time.sleep(0.15)
for seed in range(4):
    iterator = Iterator(0, 1 << 62 | seed, 0)
    for _ in range(16):
        next(iterator)
        time.sleep(0.03)
"""


@contextlib.contextmanager
def waiting(python, path, code=WAITING):
    path.write_text(code)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([python, path], **pipes) as process:
        process.stdout.readline()
        with open(f"/proc/{process.pid}/mem", "rb") as memory:
            yield process, memory.fileno()


@each_python
def test_frames_have_their_names_and_lines_and_a_loops_progress_shows(python, home):
    with waiting(python, home / "prögram.py") as (process, memory):
        interpreter = find_interpreter(process.pid, memory)
        main, _ = interpreter.threads()
        frames = interpreter.stack(main, time.monotonic())
        names = [(frame.function.rpartition(".")[2], frame.line) for frame in frames]
        assert names == [("等待", 9), ("__init__", 4), ("making", 11), ("<module>", 14)]
        assert {frame.file for frame in frames} == {str(home / "prögram.py")}
        wait_for(lambda: interpreter.loop_positions(main) == interpreter.loop_positions(main))
        before = interpreter.loop_positions(main)
        assert not interpreter.has_loop_advanced()
        os.write(process.stdin.fileno(), b"\n")
        process.stdout.readline()
        assert interpreter.stack(main, time.monotonic())[1:] == frames[1:]
        assert interpreter.has_loop_advanced()
        assert not interpreter.has_loop_advanced()
        assert interpreter.loop_positions(main) != before


@each_python
@pytest.mark.parametrize(("more", "use"), [(0, ""), (0, "vars(iterator)"), (40, "")])
def test_an_instances_numbers_are_read(python, more, use, home):
    code = f"""import sys
def wait(): print(flush=True) or sys.stdin.readline()
iterator = Iterator(3, 1 << 62 | 7, {more})
{use}
next(iterator)"""
    with waiting(python, home / "loader.py", LOADER + code) as (process, memory):
        interpreter = find_interpreter(process.pid, memory)
        frames = interpreter.stack(interpreter.threads()[0], time.monotonic())
        assert frames[2].function.endswith("__next__")
        found = Attributes(interpreter, memory).numbers(interpreter.variable(2, 0), ATTRIBUTES)
    assert [found[name] for name in ATTRIBUTES] == [0, 3, 1, 7]


@pytest.mark.own_core
def test_a_loaders_workers_batches_and_epochs_are_recorded(home):
    (home / "loading.py").write_text(LOADING)
    profjob("-q", "--", sys.executable, "loading.py")
    loader = load().wall.slowest_loader
    assert (loader.workers, loader.persistent) == (3, 1)
    assert (loader.epochs, loader.epoch_batches, loader.batches) == (3, 5, 15)
    assert loader.file_limit == resource.getrlimit(resource.RLIMIT_NOFILE)[0]


@pytest.mark.own_core
def test_epochs_whose_batches_come_at_once_show_by_their_steps(home):
    (home / "caching.py").write_text(CACHING)
    profjob("-q", "--", sys.executable, "caching.py")
    assert is_cached(load().wall.slowest_loader)


@each_python
def test_every_instruction_has_the_line_that_python_gives_it(python):
    for minor, first, starts, table in json.loads(subprocess.check_output([python, "-c", TABLES])):
        found = [line_at(bytes.fromhex(table), first, offset, minor) for offset, _ in starts]
        assert found == [line for _, line in starts]


@pytest.mark.own_core
@each_python
def test_idle_threads_take_no_cpu_time_even_with_other_process_ids(python, home):
    unshare = ["unshare", "--user", "--map-root-user", "--pid", "--fork"]
    require(subprocess.run([*unshare, "true"]).returncode == 0, "no namespaces of process ids")
    (home / "idle.py").write_text(IDLE_THREADS)
    profjob("-q", "--", *unshare, python, "idle.py")
    hottest = shown()["python_hotspots"][0]
    assert (hottest["function"], hottest["share"] > 0.7) == ("score", True)


def test_an_unknown_release_is_named(home, monkeypatch):
    minor = sys.version_info.minor
    monkeypatch.setattr(layouts, "_NEWEST", minor - 1)
    message = f"profjob reads Python 3.7 to 3.{minor - 1}, and this is Python 3.{minor}"
    with (
        waiting(sys.executable, home / "a.py") as (process, memory),
        pytest.raises(layouts.UnknownRelease, match=message),
    ):
        find_interpreter(process.pid, memory)


def test_another_program_has_no_interpreter():
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process,
        open(f"/proc/{process.pid}/mem", "rb") as memory,
    ):
        assert find_interpreter(process.pid, memory.fileno()) is None
