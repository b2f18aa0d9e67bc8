"""Real processes that hide, reuse an id, or are too many to read."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from slurm_profile.collectors.processes import tree as process_tree
from slurm_profile.collectors.processes.process import cpu_clock_s
from slurm_profile.collectors.processes.tree import ProcessTree
from support import MIB, PROFJOB, PROGRAMS, python, require, shown, wait_for


def in_own_proc(options, *command):
    """With process ids and a /proc of its own."""
    unshare = ["unshare", "--pid", "--fork", "--mount"]
    allowed = subprocess.run([*unshare, "true"], capture_output=True).returncode == 0
    require(allowed, "no right to make a namespace")
    script = f'mount -t proc -o {options} proc /proc && "$@"; exit'
    return subprocess.run(
        [*unshare, "sh", "-c", script, "sh", *command], capture_output=True, text=True, timeout=60
    )


@pytest.mark.parametrize("level", [1, 2])
def test_under_hidepid_a_job_is_measured_and_what_is_hidden_is_still_counted(level):
    # No capability is left, so a process that is not dumpable is hidden, as another user's is.
    plain = ["setpriv", "--bounding-set=-all", PROFJOB, "-q", "--"]
    options = f"hidepid={level},gid=12345"
    for case in ("forks_that_share_memory", "a_hidden_child"):
        done = in_own_proc(options, *plain, sys.executable, PROGRAMS / "known_use.py", case)
        assert (done.returncode, done.stderr) == (0, "")
        ((key, truth),) = json.loads(done.stdout).items()
        assert shown()[key] == pytest.approx(truth, rel=0.1)


def test_two_processes_with_one_id_both_count():
    case = [sys.executable, PROGRAMS / "known_use.py", "children_with_one_id"]
    # A helper of the profile's could take the id that the case wants again.
    done = in_own_proc("rw", PROFJOB, "-q", "--no-profile", "--interval", "0.25", "--", *case)
    assert (done.returncode, done.stderr) == (0, "")
    truth, job = json.loads(done.stdout), shown()
    assert job["cpu_s"] == pytest.approx(truth["cpu_s"], rel=0.03)
    assert job["mem_peak_bytes"] == pytest.approx(truth["mem_peak_bytes"], rel=0.1)


CROWD = """import os, signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
for index in range(40):
    if not os.fork():
        signal.sigwait([signal.SIGUSR1])
        exec(sys.argv[1])
        os.write(1, b".")
        os.read(0, 1)
        os._exit(0)
os.write(1, b".")
for _ in range(40):
    os.wait()
os.write(1, b".")"""


@contextlib.contextmanager
def crowd_that_has_run(code):
    """Forty processes, which have each run the code since their tree last read them."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*python(CROWD), code], **pipes) as parent:
        parent.stdout.read(1)
        tree = ProcessTree([parent.pid])
        wait_for(lambda: not tree.refresh(thorough=True) and all_asleep(tree.members))
        for pid in tree.members:
            os.kill(pid, signal.SIGUSR1)
        parent.stdout.read(40)
        wait_for(lambda: all_asleep(tree.members))
        yield tree, parent


def all_asleep(pids):
    return all(process_tree.read_stat(pid).state == b"S" for pid in pids)


@pytest.fixture
def no_budget(monkeypatch):
    monkeypatch.setattr(process_tree, "ALLOWANCE_S", 0)


def test_out_of_budget_cpu_time_stays_exact_and_the_busiest_is_read_first(no_budget, monkeypatch):
    monkeypatch.setattr(process_tree, "_NEW_PEAK", 2)
    with crowd_that_has_run("while index == 39 and time.process_time() < 0.2: pass") as found:
        tree, parent = found
        read, used_s = tree.refresh(), sum(map(cpu_clock_s, tree.members))
        assert len(read) == 4
        assert max(member.cpu_s for member in read) > 0.2
        assert sum(tree.counts()[:2]) == pytest.approx(used_s)
        parent.stdin.close()
        parent.stdout.read(1)
        tree.refresh()
    assert sum(tree.handed_to[parent.pid][:2]) == pytest.approx(used_s)
    assert (tree.members, sum(tree.counts())) == ({}, 0)


def test_out_of_budget_a_peak_that_many_processes_make_together_is_still_seen(no_budget):
    with crowd_that_has_run("held = b'x' * (8 << 20)") as (tree, _):
        tree.refresh()
    assert min(member.memory.anon_bytes for member in tree.members.values()) > 8 * MIB


def test_a_child_that_is_reaped_in_mid_reading_counts_once(monkeypatch):
    code = """import os, time
if not os.fork():
    while time.process_time() < 0.3: pass
    os.write(1, b"."); os.read(0, 1); os._exit(0)
os.wait(); os.write(1, b"."); time.sleep(60)"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", '"$@"; true', "sh", *python(code)], **pipes) as shell:
        tree, read_stat = ProcessTree([shell.pid]), process_tree.read_stat
        shell.stdout.read(1)
        wait_for(lambda: not tree.refresh() and len(tree.members) == 2)
        parent, before_s = min(tree.members.values(), key=lambda m: m.cpu_s), sum(tree.counts()[:2])

        def reap_first(*arguments):
            if not shell.stdin.closed:
                shell.stdin.close()
                shell.stdout.read(1)
            return read_stat(*arguments)

        try:
            parent.read_s = 0  # As if it had just run, while its child slept.
            monkeypatch.setattr(process_tree, "read_stat", reap_first)
            tree.refresh()
            assert list(tree.members) == [parent.pid]
            assert sum(tree.counts()[:2]) == pytest.approx(before_s, abs=0.1)
        finally:
            os.kill(parent.pid, signal.SIGKILL)
