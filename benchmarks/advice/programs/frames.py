"""frames.py steady|leak|spike|held_spike TURNS [MIB]: summarise tables beside MIB of other data."""

import sys

import numpy as np
import pandas as pd


def summarise(frame):
    return frame.sort_values("value").groupby("key").value.median()


mode, turns = sys.argv[1], int(sys.argv[2])
held = np.ones(int(sys.argv[3]) << 17) if sys.argv[3:] else None
random, kept = np.random.default_rng(1), []
for turn in range(turns):
    frame = pd.DataFrame({"key": random.integers(0, 300, 300_000), "value": random.random(300_000)})
    summary = summarise(frame)
    if mode == "leak":
        kept.append(frame.copy())
    if mode == "spike" and turn == turns // 2:
        pairs = len(frame.head(4500).merge(frame.head(4500), how="cross"))
    if mode == "held_spike" and turn == turns // 2:
        pairs = frame.head(4500).merge(frame.head(4500), how="cross")
summary.to_csv("summary.csv")
