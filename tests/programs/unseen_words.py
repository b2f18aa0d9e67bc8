"""Follow a script whose first `head` is seen only as a zombie, and whose second reads argv[1].

Print the bytes that the first is said to have read, and those that belong to no command.
"""

import json
import os
import signal
import subprocess
import sys
import time

from slurm_profile.collectors.processes.process import children_of, read_stat
from slurm_profile.collectors.processes.script import Script
from slurm_profile.collectors.processes.tree import COUNT_FIELDS, ProcessTree

LINES = """head -c 10M "$0" >out & kill -STOP $$; wait
cat >/dev/null; head -c 10M "$0" | sleep 60; :"""
tree = ProcessTree([os.getpid()])
script = Script(lambda clock_s: clock_s, pace_s=1, helpers=[])
shell = subprocess.Popen(["bash", "-c", LINES, sys.argv[1]], stdin=subprocess.PIPE, process_group=0)


def sample_at(name, state):
    while True:
        stats = filter(None, map(read_stat, children_of(shell.pid)))
        if any((stat.name, stat.state) == (name, state) for stat in stats):
            break
        time.sleep(0.005)
    changed = tree.refresh(thorough=True)
    total = dict(zip(COUNT_FIELDS, tree.counts(), strict=True))
    tasks = [member for member in changed if member.pid == shell.pid]
    script.update(time.monotonic(), total, tree.members, changed, tasks)


try:
    sample_at("head", b"Z")
    shell.send_signal(signal.SIGCONT)
    for _ in range(3):
        sample_at("cat", b"S")
    shell.stdin.close()
    sample_at("head", b"S")
finally:
    os.killpg(shell.pid, signal.SIGKILL)
first = min((row for row in script.rows() if row.name == "head"), key=lambda row: row.start_s)
print(json.dumps([first.read_bytes, script.unattributed().read_bytes]))
