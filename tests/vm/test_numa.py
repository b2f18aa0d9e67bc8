"""A guest with two sockets, each with one CPU and its own memory."""

import pytest

from support import profjob, python, shown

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
