"""Four workers hold 100 MiB each for a moment: `pool.py small|huge SECONDS-AFTER`."""

import mmap
import multiprocessing
import sys
import time


def work(barrier):
    memory = mmap.mmap(-1, 100 << 20, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE if sys.argv[1] == "huge" else mmap.MADV_NOHUGEPAGE)
    for at in range(0, len(memory), mmap.PAGESIZE):
        memory[at] = 1
    barrier.wait()


time.sleep(0.5)
context = multiprocessing.get_context("fork")
barrier = context.Barrier(4)
workers = [context.Process(target=work, args=[barrier]) for _ in range(4)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
time.sleep(float(sys.argv[2]))
