"""Resample a median in joblib's worker processes. Each argument is one task's number of draws."""

import argparse

import numpy as np
from joblib import Parallel, delayed


def resample(draws):
    random = np.random.default_rng(draws)
    values = random.random(200_000)
    return np.std([np.median(random.choice(values, len(values))) for _ in range(draws)])


parser = argparse.ArgumentParser()
parser.add_argument("--jobs", type=int)
parser.add_argument("draws", type=int, nargs="+")
args = parser.parse_args()
print(Parallel(args.jobs)(delayed(resample)(draws) for draws in args.draws))
