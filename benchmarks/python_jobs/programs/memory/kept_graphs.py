"""An evaluation keeps each output, and with it the graph of its gradients."""

import torch
from torch import nn

model = nn.Sequential(nn.Linear(512, 2048), nn.ReLU(), nn.Linear(2048, 10))
outputs = []
for _ in range(400):
    batch = torch.randn(256, 512)
    output = model(batch)
    outputs.append(output)
