"""Each kernel's operation as one would write it by hand, with nothing of profjob's.

python bare.py NAME SECONDS THREADS    prints the rate, in the kernel's unit
"""

import math
import mmap
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

SIZES = {
    "matmul": 1536,
    "triad": 1 << 24,
    "stencil": 4096,
    "fft": 2048,
    "transfer": 1 << 24,
    "small": 1024,
    "io": 128,
}
random = np.random.default_rng(0).random


def rate(work, seconds, *operations):
    for operation in operations:
        operation()
    count, start = 0, time.perf_counter()
    while time.perf_counter() < start + seconds:
        for operation in operations:
            operation()
            count += 1
    return work * count / (time.perf_counter() - start)


def split(operation, rows, threads):
    if threads == 1:
        return lambda: operation(0, rows)
    pool, edges = ThreadPoolExecutor(threads), [rows * i // threads for i in range(threads + 1)]
    return lambda: list(pool.map(operation, edges, edges[1:]))


def matmul(n, seconds, threads):
    a, b, c = random((n, n)), random((n, n)), np.empty((n, n))
    return rate(2 * n**3 / 1e9, seconds, lambda: np.matmul(a, b, out=c))


def triad(n, seconds, threads):
    a, b, c = np.empty(n), random(n), random(n)

    def operation(i, j):
        np.multiply(c[i:j], 3.0, out=a[i:j])
        np.add(a[i:j], b[i:j], out=a[i:j])

    return rate(5 * 8 * n / 1e9, seconds, split(operation, n, threads))


def stencil(n, seconds, threads):
    u, v = random((n, n)), np.empty((n - 2, n - 2))

    def operation(i, j):
        out = np.add(u[i:j, 1:-1], u[i + 2 : j + 2, 1:-1], out=v[i:j])
        out += u[i + 1 : j + 1, :-2]
        out += u[i + 1 : j + 1, 2:]
        out *= 0.25

    return rate((n - 2) ** 2 / 1e6, seconds, split(operation, n - 2, threads))


def fft(n, seconds, threads):
    x = random((n, n)) + 1j * random((n, n))
    operation = split(lambda i, j: np.fft.fft(x[i:j]), n, threads)
    return rate(5 * n * n * math.log2(n) / 1e9, seconds, operation)


def transfer(n, seconds, threads):
    a, b, c = random(n), np.empty(n), np.empty(n)
    return rate(8 * n / 1e9, seconds, lambda: np.copyto(b, a), lambda: np.copyto(c, b))


def small(n, seconds, threads):
    a, b, c = random(n), random(n), np.empty(n)

    def operation(add=np.add):
        for _ in range(1000):
            add(a, b, out=c)

    return rate(1000, seconds, operation)


def io(n, seconds, threads):
    block, buffer = mmap.mmap(-1, 1 << 20), mmap.mmap(-1, 1 << 20)  # Aligned to pages.
    block[:] = os.urandom(1 << 20)
    with tempfile.TemporaryFile(dir=".", buffering=0) as file:

        def write():
            file.seek(0)
            for _ in range(n):
                file.write(block)
            os.fsync(file.fileno())

        def read():
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            file.seek(0)
            while file.readinto(buffer):
                pass

        return rate(n * len(block) / 1e9, seconds, write, read)


if __name__ == "__main__":
    name = sys.argv[1]
    print(globals()[name](SIZES[name], float(sys.argv[2]), int(sys.argv[3])))
