"""A large first stage is freed, and a later one makes the peak."""

import numpy as np

raw = np.random.default_rng(1).random(40_000_000)
small = raw[::4].astype("float32")
del raw
grid = np.random.default_rng(2).random((8000, 8000))
spectrum = np.sort(small)
