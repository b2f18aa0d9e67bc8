"""A loop keeps a copy of every table, and spends its time on another line."""

import numpy as np
import pandas as pd

random, kept = np.random.default_rng(1), []
for _ in range(150):
    frame = pd.DataFrame({"key": random.integers(0, 300, 300_000), "value": random.random(300_000)})
    frame.sort_values("value").groupby("key").value.median()
    kept.append(frame.copy())
