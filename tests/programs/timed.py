"""Python that times its own functions: timed.py SECONDS alone|workers|numpy"""

import json
import multiprocessing
import sys
import time


def squares(count):
    return [n * n % 7 for n in range(count)]


def total(count):
    found = 0
    for n in range(count):
        found += n % 3
    return found


def with_numpy(count):
    import numpy

    return numpy.arange(count) ** 2 % 7


def timed(functions, seconds):
    spent = dict.fromkeys(functions, 0.0)
    while sum(spent.values()) < seconds:
        for function, count in functions.items():
            began = time.process_time()
            function(count)
            spent[function] += time.process_time() - began
    return {function.__name__: each for function, each in spent.items()}


if __name__ == "__main__":
    seconds, way = float(sys.argv[1]), sys.argv[2]
    if way == "workers":
        with multiprocessing.Pool(2) as pool:
            # Where CPUs are short, reading the clock gives up the CPU. So it is read rarely.
            tasks = [({squares: 1_000_000}, seconds * 0.6), ({total: 1_000_000}, seconds * 0.4)]
            first, second = pool.starmap(timed, tasks, 1)
        spent = first | second
    elif way == "numpy":
        spent = timed({with_numpy: 50_000}, seconds)
    else:
        spent = timed({squares: 100_000, total: 50_000}, seconds)
    print(json.dumps({name: each / sum(spent.values()) for name, each in spent.items()}))
