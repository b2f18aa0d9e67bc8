"""Ranks with unequal work, which time their own collectives. Each prints its seconds in them."""

import sys
import time

import torch
import torch.distributed as dist

began = time.monotonic()
dist.init_process_group("gloo")
waited_s = time.monotonic() - began
rank = dist.get_rank()
matrix, gradients = torch.randn(300, 300), torch.randn(int(sys.argv[2]))
for step in range(150):
    for _ in range(int(sys.argv[1]) if rank else 20):
        torch.tanh(matrix @ matrix)
    began = time.monotonic()
    dist.all_reduce(gradients)
    if not step % 10:
        dist.barrier()
    waited_s += time.monotonic() - began
print(f"waited {waited_s:.2f} s")
dist.destroy_process_group()
