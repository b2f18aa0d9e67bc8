"""Follow a script whose first command writes only after its last sample, and print its row.

Run it as root in a PID namespace, where nothing else takes process ids.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from slurm_profile.collectors.processes.process import children_of, read_stat
from slurm_profile.collectors.processes.script import Script
from slurm_profile.collectors.processes.tree import COUNT_FIELDS, ProcessTree
from slurm_profile.record.children import Children

NOBODY = 65534
case, size_bytes = sys.argv[1], int(sys.argv[2])
between = "cp out copy;" if case == "short_command" else ""
children = Children()
tree = ProcessTree([os.getpid()])
script = Script(lambda clock_s: clock_s, pace_s=1, helpers=children.recent_helpers)
script.has_uncounted_files = True  # The folder may be in memory.
shell = subprocess.Popen(["bash", "-c", f"cat >out; {between} sleep 60; :"], stdin=subprocess.PIPE)


def sample():
    changed = tree.refresh(thorough=True)
    total = dict(zip(COUNT_FIELDS, tree.counts(), strict=True))
    tasks = [member for member in changed if member.pid == shell.pid]
    script.update(time.monotonic(), total, tree.members, changed, tasks)


def wait_for(name, state):
    while True:
        stats = filter(None, map(read_stat, [shell.pid, *children_of(shell.pid)]))
        if any((stat.name, stat.state) == (name, state) for stat in stats):
            return
        time.sleep(0.005)


@contextlib.contextmanager
def io_hidden():
    """Most kernels show a zombie's I/O only to root. All hide it from another user."""
    os.seteuid(NOBODY)
    yield
    os.seteuid(0)


wait_for("cat", b"S")
wait_for("bash", b"S")
time.sleep(0.2)
sample()
shell.send_signal(signal.SIGSTOP)  # It then runs more often than its commands explain.
wait_for("bash", b"T")
threading.Thread(target=threading.Event().wait, daemon=True).start()  # It takes an id.
if case == "helper":
    os.waitpid(children.spawn_helper(["true"], {}), 0)
shell.stdin.write(b"x" * size_bytes)
shell.stdin.close()
wait_for("cat", b"Z")
if "zombie" in case:
    with io_hidden():
        sample()
if case != "lasting_zombie":
    shell.send_signal(signal.SIGCONT)
    wait_for("sleep", b"S")
sample()
assert Path("out").stat().st_size == size_bytes
(row,) = [row for row in script.rows() if row.command == "cat"]
print(json.dumps(row._asdict()))
