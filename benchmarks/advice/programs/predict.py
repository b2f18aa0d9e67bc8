"""Classify one batch. Nearly all of its time goes to loading libraries."""

import pandas as pd
import sklearn.metrics
import torch
import torch._dynamo

model = torch.nn.Linear(512, 10)
guesses = model(torch.randn(64, 512)).argmax(1)
print(pd.DataFrame(sklearn.metrics.confusion_matrix(guesses, guesses)))
