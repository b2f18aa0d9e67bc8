"""Workloads with one fault each, and healthy ones that come near to a fault.

behave.py NAME SECONDS
"""

import hashlib
import os
import subprocess
import sys
import tempfile
import threading
import time
import zlib

MIB = 1 << 20


def spin(seconds, clock=time.monotonic):
    end = clock() + seconds
    while clock() < end:
        sum(range(2000))


def fork(*lengths_s, clock=time.monotonic):
    for seconds in lengths_s:
        if os.fork() == 0:
            spin(seconds, clock)
            os._exit(0)
    for _ in lengths_s:
        os.wait()


def repeat(seconds, step):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        step()


def grow(seconds, mib):
    held, began = [], time.monotonic()
    while (share := (time.monotonic() - began) / seconds) < 1:
        held += [b"x" * MIB for _ in range(int(share * mib) - len(held))]
    return held


def scratch(buffering=0):
    return tempfile.TemporaryFile(dir=".", buffering=buffering)


def four_workers(seconds):
    fork(*[seconds] * 4)


def long_serial_start(seconds):
    spin(0.6 * seconds)
    fork(0.4 * seconds, 0.4 * seconds)


def uneven_workers(seconds):
    fork(seconds, seconds / 5, clock=time.process_time)


def hang(seconds):
    spin(0.25 * seconds)
    time.sleep(0.75 * seconds)


def leak(seconds):
    grow(seconds, 200)


def synced_writes(seconds):
    with scratch() as file:
        block = os.urandom(4 * MIB)
        repeat(seconds, lambda: (os.pwrite(file.fileno(), block, 0), os.fsync(file.fileno())))


def tiny_writes(seconds):
    with scratch() as file:
        repeat(seconds, lambda: [file.write(b"0123456789") for _ in range(100)] and file.seek(0))


def serial(seconds):
    spin(seconds)


def even_workers(seconds):
    fork(seconds, 0.9 * seconds)


def short_serial_start(seconds):
    spin(0.1 * seconds)
    fork(0.9 * seconds, 0.9 * seconds)


def threads_and_idle_helpers(seconds):
    block, done = os.urandom(4 * MIB), threading.Event()
    for _ in range(8):
        threading.Thread(target=done.wait).start()
    work = seconds, lambda: hashlib.sha256(block)
    (other := threading.Thread(target=repeat, args=work)).start()
    repeat(*work)
    other.join()
    done.set()


def short_pause(seconds):
    spin(0.4 * seconds)
    time.sleep(0.2 * seconds)
    spin(0.4 * seconds)


def loads_then_computes(seconds):
    held = grow(0.5 * seconds, 200)
    spin(0.5 * seconds)
    del held


def checkpoints(seconds):
    with scratch() as file:
        repeat(seconds, lambda: (spin(1), file.write(bytes(2 * MIB)), os.fsync(file.fileno())))


def buffered_log(seconds):
    with scratch(MIB) as file:
        repeat(seconds, lambda: file.write(b"%d\n" % sum(range(300))))


def many_short_programs(seconds):
    repeat(seconds, lambda: subprocess.run(["awk", "BEGIN { for (; i < 1e5; i++); }"]))


def compresses_in_bursts(seconds):
    repeat(seconds, lambda: zlib.compress(os.urandom(MIB) * 16 + bytes(80 * MIB), 1))


if __name__ == "__main__":
    globals()[sys.argv[1]](float(sys.argv[2]))
