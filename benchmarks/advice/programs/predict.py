"""predict.py [BATCHES]: classify a few batches. Nearly all of its time goes to imports."""

import sys

import pandas as pd
import sklearn.metrics
import torch
import torch._dynamo

model = torch.nn.Linear(512, 10)
for _ in range(int(sys.argv[1]) if sys.argv[1:] else 1):
    guesses = model(torch.randn(64, 512)).argmax(1)
    print(pd.DataFrame(sklearn.metrics.confusion_matrix(guesses, guesses)))
