"""threads.py gil|idle|numpy: eight threads share the GIL, or idle while the main one works."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor


def score(count):
    total = 0
    for i in range(count):
        total += i * i % 7
    return total


def score_with_numpy(count):
    import numpy as np

    return int((np.arange(count) ** 2 % 7).sum())


with ThreadPoolExecutor(8) as pool:
    if sys.argv[1] == "gil":
        list(pool.map(score, [4_000_000] * 56))
    elif sys.argv[1] == "idle":
        list(pool.map(time.sleep, [0.1] * 8))
        score(192_000_000)
    else:
        print(sum(map(score_with_numpy, [1_000_000] * 192)))
