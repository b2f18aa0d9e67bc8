"""Workloads that know their own true use, and print it under the keys of `show --json`."""

import ctypes
import json
import mmap
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time

MIB = 1 << 20
_PR_SET_DUMPABLE = 4


def spin(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        sum(range(2000))


def fork(work):
    if (pid := os.fork()) == 0:
        work()
        os._exit(0)
    return pid


def together(count, work):
    for pid in [fork(work) for _ in range(count)]:
        os.waitpid(pid, 0)


def cpu_s():
    both = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in both)


def one_busy_process():
    spin(1.5)
    return {"cpu_s": cpu_s()}


def many_short_children():
    for _ in range(150):
        together(1, lambda: spin(0.01))
    return {"cpu_s": cpu_s()}


def an_orphan():
    receive, send = os.pipe()

    def orphan():
        os.setsid()
        spin(1.5)
        os.write(send, str(cpu_s()).encode())

    together(1, lambda: fork(orphan))
    hidden_s = float(os.read(receive, 64))
    time.sleep(0.2)
    return {"cpu_s": cpu_s() + hidden_s}


def a_child_nobody_waits_for():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    fork(lambda: (spin(1), time.sleep(0.6), os.kill(os.getppid(), signal.SIGUSR1)))
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    signal.sigwait([signal.SIGUSR1])
    time.sleep(0.4)
    return {"cpu_s": cpu_s() + 1}


def short_children_nobody_waits_for():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    receive, send = os.pipe()
    hidden_s = 0.0
    for _ in range(100):
        fork(lambda: (spin(0.02), os.write(send, b"%f" % time.process_time())))
        hidden_s += float(os.read(receive, 64))
    return {"cpu_s": cpu_s() + hidden_s}


def a_hidden_child():
    together(1, lambda: (ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0), spin(0.7)))
    return {"cpu_s": cpu_s()}


def children_with_one_id():
    """It sets the next id, so it needs a namespace of its own. Only samples see the two's sum."""
    held, first = b"\1" * (100 * MIB), fork(lambda: spin(0.6))
    os.waitpid(first, 0)
    with open("/proc/sys/kernel/ns_last_pid", "w") as last:
        last.write(str(first - 1))
    if (second := os.fork()) == 0:
        del held
        held = b"\1" * (100 * MIB)
        spin(1)
        os._exit(0)
    assert os.waitpid(second, 0)[0] == first
    return {"cpu_s": cpu_s(), "mem_peak_bytes": 2 * len(held) + 8 * MIB}


def forks_that_share_memory():
    data = b"\1" * (300 * MIB)
    together(8, lambda: time.sleep(1.5))
    return {"mem_peak_bytes": len(data) + 6 * MIB}


def workers_on_shared_memory():
    data = mmap.mmap(-1, 300 * MIB)
    for _ in range(300):
        data.write(b"\1" * MIB)
    together(4, lambda: (data[:: mmap.PAGESIZE], time.sleep(1.5)))
    return {"mem_peak_bytes": len(data) + 8 * MIB}


def a_large_process_that_runs_commands():
    data = b"\1" * (300 * MIB)
    for _ in range(600):
        subprocess.run(["true"], check=True)
    return {"mem_peak_bytes": len(data) + 6 * MIB}


def a_spike_between_samples():
    together(1, lambda: b"\1" * (400 * MIB))
    return {"mem_peak_bytes": 406 * MIB}


def workers_with_their_own_memory():
    together(3, lambda: (b"\1" * (150 * MIB), time.sleep(2)))
    return {"mem_peak_bytes": 456 * MIB}


def a_mapped_file():
    data = b"\1" * (200 * MIB)
    with tempfile.TemporaryFile(dir=".") as file:
        file.truncate(400 * MIB)
        pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        pages[:: mmap.PAGESIZE]
        time.sleep(1)
    return {"mem_peak_bytes": len(data) + 6 * MIB}


def workers_that_copy_what_they_share():
    """As Python's do when they count references. No process's size changes."""
    data = bytearray(b"\1") * (200 * MIB)

    def work():
        time.sleep(2)
        data[:: mmap.PAGESIZE] = bytes(len(data) // mmap.PAGESIZE)
        time.sleep(2)

    together(3, work)
    return {"mem_peak_bytes": 4 * len(data) + 8 * MIB}


def a_spike_beside_a_mapped_file():
    with tempfile.TemporaryFile(dir=".") as file:
        file.truncate(300 * MIB)
        pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        pages[:: mmap.PAGESIZE]
        time.sleep(1.3)
        size = len(b"\1" * (500 * MIB))
    return {"mem_peak_bytes": size + 6 * MIB}


def a_file_in_memory(make=lambda: tempfile.NamedTemporaryFile(dir="/dev/shm")):  # noqa: SIM115
    with make() as file:
        for _ in range(400):
            file.write(b"\1" * MIB)
        time.sleep(1.5)
    return {"mem_peak_bytes": 408 * MIB, "written_bytes": 400 * MIB}


def a_file_in_memory_without_a_name():
    return a_file_in_memory(lambda: open(ctypes.CDLL(None).memfd_create(b"data", 0), "wb"))


def a_pipeline():
    with open("input", "wb") as file:
        file.write(os.urandom(30 * MIB))
    line = "base64 input | tr a-z A-Z | gzip -1 | cat >output; base64 input >/dev/null"
    subprocess.run(line, shell=True, check=True)
    return {"written_bytes": 30 * MIB + os.path.getsize("output")}


def a_short_writer_and_reader():
    def copy():
        with tempfile.TemporaryFile(dir=".", buffering=0) as file:
            for _ in range(200):
                file.write(b"\1" * MIB)
            file.seek(100 * MIB)
            while file.read(MIB):
                pass

    together(1, copy)
    return {"written_bytes": 200 * MIB, "read_bytes": 100 * MIB}


print(json.dumps(globals()[sys.argv[1]]()), flush=True)
os._exit(0)  # Python's clearing up would take time that the figures lack.
