"""A workload to be watched: `crowd.py PROCESSES GIGABYTES PAUSE_S`.

The processes share the memory, and each wakes after every pause. When all have started it writes
its id to the file `ready`, and on SIGUSR1 all end.
"""

import mmap
import os
import signal
import sys

count, gigabytes, pause_s = int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3])
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
held, children = b"\1" * int(gigabytes * 1e9), []
while len(children) < count - 1 and (pid := os.fork()):
    children.append(pid)
is_first = len(children) == count - 1
if is_first:
    os.symlink(str(os.getpid()), "ready")
while not signal.sigtimedwait([signal.SIGUSR1], pause_s):
    mmap.mmap(-1, mmap.PAGESIZE).write(b"\1")  # A fault, so its memory may have changed.
for pid in children if is_first else ():
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
