"""anneal.py SECONDS [MIB]: work for that long in all, and go on from a checkpoint if there is one.

A fresh start first builds a table of MIB, which a resumed run does not need.
"""

import sys
import time
from pathlib import Path

import numpy as np

checkpoint = Path("checkpoint")
done_s = int(checkpoint.read_text()) if checkpoint.exists() else 0
if sys.argv[2:] and not done_s:
    table = np.ones(int(sys.argv[2]) << 17)
state = np.random.default_rng(1).random((400, 400))
for second in range(done_s, int(sys.argv[1])):
    end = time.monotonic() + 1
    while time.monotonic() < end:
        state = np.tanh(state @ state.T / 100)
    Path("checkpoint.new").write_text(str(second + 1))
    Path("checkpoint.new").replace(checkpoint)
checkpoint.unlink()
