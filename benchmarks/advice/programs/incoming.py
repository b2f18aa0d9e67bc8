"""incoming.py STEPS: process each frame of an instrument that sends ten a second."""

import sys
import time

import numpy as np


def next_frame():
    time.sleep(0.1)
    return np.random.default_rng().random((64, 64))


for step in range(int(sys.argv[1])):
    print(step, np.abs(np.fft.fft2(next_frame())).max(), flush=True)
