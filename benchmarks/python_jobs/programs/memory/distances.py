"""Broadcasting makes a large array for a moment."""

import numpy as np

points = np.random.default_rng(1).random((5000, 3))
table = np.ones((3000, 3000))
squares = ((points[:, None] - points[None]) ** 2).sum(axis=2)
nearest = np.sort(squares, axis=1)[:, 1]
