"""Fit a random forest, on threads that joblib manages."""

import argparse

from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

parser = argparse.ArgumentParser()
parser.add_argument("--jobs", type=int, default=1)
parser.add_argument("--trees", type=int)
args = parser.parse_args()
samples, labels = make_classification(20_000, 40, random_state=1)
RandomForestClassifier(args.trees, n_jobs=args.jobs, random_state=1).fit(samples, labels)
