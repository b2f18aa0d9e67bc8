"""A tenth of its time goes to a loop in Python, and the rest to compiled code."""

import numpy as np


def label(values):
    count = 0
    for value in values:
        if value * value > 0.25:
            count += 1
    return count


random = np.random.default_rng(1)
for _ in range(60):
    label(random.random(400_000).tolist())
    np.linalg.svd(random.random((750, 750)))
