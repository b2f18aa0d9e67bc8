"""A cache without a limit keeps every result."""

import functools

import numpy as np


@functools.cache
def kernel(width):
    return np.random.default_rng(width).random(250_000)


for width in range(300):
    np.sort(np.tile(kernel(width), 4)).sum()
