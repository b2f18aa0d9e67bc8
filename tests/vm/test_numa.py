"""A guest with two sockets, each with one CPU and its own memory."""

import pytest

from slurm_profile.report.views.job.placement import placement_view
from support import load, profjob, python, shown

# Linux puts a page on the socket that first writes to it.
WORKLOAD = """
import os, time
os.sched_setaffinity(0, [1])
far = b"x" * ({far} << 20)
os.sched_setaffinity(0, [0])
near = b"x" * ({near} << 20)
time.sleep(30)
"""


@pytest.mark.parametrize(("far", "near"), [(0, 200), (50, 150), (150, 50)])
def test_the_share_on_the_other_socket(installed, far, near):
    workload = python(WORKLOAD.format(far=far, near=near))
    profjob("--", "taskset", "-c", "0", *workload, timeout=300)
    print(far, near, share := shown()["numa_remote_share"])
    assert share == pytest.approx(far / (far + near), abs=0.06)


BUSY = """
import ctypes, os, time
os.sched_setaffinity(0, [0])
set_mempolicy, bind = 238, 2
ctypes.CDLL(None).syscall(set_mempolicy, bind, ctypes.byref(ctypes.c_long(1 << {first})), 64)
data = b"x" * (200 << 20)
until = time.time() + 30
while time.time() < until:
    data.count(b"y")
"""


@pytest.mark.parametrize(("first", "is_far"), [(1, True), (0, False)])
def test_a_busy_job_is_told_of_far_memory_and_drawn_on_its_socket(installed, first, is_far):
    profjob("--", *python(BUSY.format(first=first)), timeout=300)
    assert ("remote_memory" in [finding["id"] for finding in shown()["findings"]]) == is_far
    sockets = placement_view(load()).sockets
    busy = {socket: [bool(c.threads) for c in nodes[0].cores] for socket, nodes in sockets.items()}
    assert busy == {0: [True], 1: [False]}
