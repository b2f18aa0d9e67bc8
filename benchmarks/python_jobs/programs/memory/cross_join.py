"""One join, in the middle of a steady loop, makes the peak."""

import numpy as np
import pandas as pd

frame = pd.DataFrame({"key": np.arange(300_000) % 300, "value": np.arange(300_000.0)})
for turn in range(100):
    frame.sort_values("value", ascending=False).groupby("key").value.median()
    if turn == 50:
        pairs = len(frame.head(4000).merge(frame.head(4000), how="cross"))
