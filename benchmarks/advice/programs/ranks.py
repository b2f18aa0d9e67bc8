"""ranks.py even|straggle|hang STEPS: rank 1 may have all the work, or rank 0 take another turn."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn

mode, steps = sys.argv[1], int(sys.argv[2])
rank = int(os.environ["SLURM_PROCID"])
meeting = f"file://{os.getcwd()}/meeting.{os.environ['SLURM_JOB_ID']}"
dist.init_process_group("gloo", meeting, rank=rank, world_size=int(os.environ["SLURM_NTASKS"]))
model = nn.parallel.DistributedDataParallel(nn.Linear(512, 10))


def prepare(rounds):
    matrix = torch.randn(300, 300)
    for _ in range(rounds):
        matrix = torch.tanh(matrix @ matrix)


for step in range(steps):
    prepare((5, 95)[rank] if mode == "straggle" else 50)
    model(torch.randn(32, 512)).sum().backward()
    if mode == "hang" and step == 5 and rank == 0:
        dist.barrier()
# gloo aborts now and then if its threads still hold a tensor as Python exits.
del model
dist.barrier()
dist.destroy_process_group()
