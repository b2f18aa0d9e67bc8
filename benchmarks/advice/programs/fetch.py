"""fetch.py COUNT: ask a slow service so many questions, with a worker for each CPU."""

import os
import sys
import time
from multiprocessing import Pool


def ask(question):
    time.sleep(0.1)
    return sum(i * question % 7 for i in range(300_000))


with Pool(int(os.environ["SLURM_CPUS_PER_TASK"])) as pool:
    print(sum(pool.map(ask, range(int(sys.argv[1])), chunksize=1)))
