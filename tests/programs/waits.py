"""waits.py KIND SECONDS: spend about half of the time computing, and half in one kind of wait.

It prints the share of its time that it waited.
"""

import concurrent.futures
import multiprocessing
import os
import socket
import subprocess
import sys
import threading
import time

TURN_S = 0.05
SERVER = f"""import os, time
while os.read(0, 1):
    time.sleep({TURN_S})
    os.write(0, b'!')"""


def compute():
    until = time.monotonic() + TURN_S
    while time.monotonic() < until:
        sum(range(1000))


def sleep():
    time.sleep(TURN_S)


def subprocess_():
    subprocess.run(["sleep", str(TURN_S)])


def pool():
    workers.apply(time.sleep, [TURN_S])


def network():
    ours.send(b"?")
    ours.recv(1)


def lock():
    threading.Event().wait(TURN_S)


def thread():
    threads.submit(time.sleep, TURN_S).result()


if __name__ == "__main__":
    kind, began = sys.argv[1], time.monotonic()
    if kind == "pool":
        workers = multiprocessing.get_context("fork").Pool(3)
    if kind == "network":
        listener = socket.create_server(("127.0.0.1", 0))
        ours = socket.create_connection(listener.getsockname())
        subprocess.Popen([sys.executable, "-c", SERVER], stdin=listener.accept()[0])
    threads = concurrent.futures.ThreadPoolExecutor(1)
    wait, waited_s = globals().get(f"{kind}_") or globals()[kind], 0
    while time.monotonic() < began + float(sys.argv[2]):
        compute()
        asked = time.monotonic()
        wait()
        waited_s += time.monotonic() - asked
    print(waited_s / (time.monotonic() - began), os.environ.get("RANK", ""), flush=True)
