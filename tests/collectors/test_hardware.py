"""Few test machines have counters, so the kernel's clock of CPU time takes their place."""

import os
import subprocess

import pytest

from slurm_profile.collectors import perf_events
from slurm_profile.collectors.hardware import Hardware, why_no_counters
from slurm_profile.collectors.processes.tree import ProcessTree
from support import profjob, python, require, shown

BURN = "import time\nwhile time.process_time() < 0.3: sum(range(9999))"


def test_what_a_process_starts_is_counted_once_and_an_event_that_is_lacking_is_unknown():
    require(not (why := perf_events.why_forbidden()), why)
    tree = ProcessTree([os.getpid()])
    script = 'read line; "$@"; "$@" & echo; wait'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    shell = subprocess.Popen(["sh", "-c", script, "-", *python(BURN)], **pipes)
    events = {"cycles": (perf_events.SOFTWARE, perf_events.TASK_CLOCK)}
    tree.refresh()
    counters = Hardware(tree.members, events | {"cache_misses": (perf_events.SOFTWARE, 999)})
    counters.read()
    shell.stdin.close()
    shell.stdout.readline()
    tree.refresh()
    counters.read()
    use = os.wait4(shell.pid, 0)[2]
    shell.returncode = 0
    shell.stdout.close()
    reading = counters.read()
    counters.close()
    cpu_s = use.ru_utime + use.ru_stime
    assert reading == pytest.approx({"cycles": cpu_s * 1e9, "counted_s": cpu_s}, rel=0.3)


def test_counters_are_measured_or_unknown_and_only_if_asked_for():
    workload = python(BURN.replace("0.3", "1"))
    assert profjob("--quiet", "--", *workload).stderr == ""
    assert shown()["instructions_per_cycle"] is None
    warnings = profjob("--quiet", "--counters", "--", *workload).stderr.splitlines()
    if why := why_no_counters():
        assert (len(warnings), why in warnings[0], shown()["clock_hz"]) == (1, True, None)
    else:
        assert 0.1 < shown()["instructions_per_cycle"] < 10
