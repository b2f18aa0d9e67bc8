"""train_on_gpu.py MODE [WORKERS]: PyTorch on a real card. It prints its own timers as JSON."""

import collections
import contextlib
import json
import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset

BATCH = 64
timers = collections.Counter()


@contextlib.contextmanager
def timed(name):
    began = time.monotonic()
    yield
    timers[name] += time.monotonic() - began


class Images(Dataset):
    def __init__(self, batches, slow_disk):
        self.batches = batches
        self.slow_disk = slow_disk

    def __len__(self):
        return self.batches * BATCH

    def __getitem__(self, index):
        if self.slow_disk:
            time.sleep(0.002)
        else:
            sum(k * index % 7 for k in range(40_000))
        return torch.full((16, 1024), index % 7.0)


def layers(width=1024, depth=8):
    layer = nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
    return nn.TransformerEncoder(layer, depth, enable_nested_tensor=False).cuda()


def step(model, optimizer, batch):
    optimizer.zero_grad()
    with torch.autocast("cuda", torch.bfloat16):
        loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    return loss


def train(model, batch, steps, after_step):
    optimizer = torch.optim.AdamW(model.parameters())
    with timed("loop"):
        for number in range(steps):
            after_step(number, step(model, optimizer, batch))
        torch.cuda.synchronize()


def log_loss(number, loss):
    with timed("item"):
        loss.item()


def healthy():
    train(layers(), torch.randn(BATCH, 1024, 1024, device="cuda"), 100, log_loss)


def unlogged():
    """Nothing waits for the card, so the loop runs ahead until the driver's queue is full."""
    train(layers(), torch.randn(BATCH, 1024, 1024, device="cuda"), 100, lambda *_: None)


def tiny():
    train(layers(64, 2), torch.randn(8, 16, 64, device="cuda"), 1500, log_loss)


def checkpoints():
    model = layers()

    def save(number, loss):
        loss.item()
        with timed("save"):
            torch.save(model.state_dict(), "checkpoint.pt")

    train(model, torch.randn(BATCH, 512, 1024, device="cuda"), 15, save)
    os.remove("checkpoint.pt")


def loader(slow_disk=False):
    model = layers()
    optimizer = torch.optim.AdamW(model.parameters())
    batches = DataLoader(Images(120, slow_disk), BATCH, num_workers=int(sys.argv[2]))
    with timed("loop"):
        asked = time.monotonic()
        for batch in batches:
            timers["data"] += time.monotonic() - asked
            log_loss(0, step(model, optimizer, batch.cuda()))
            asked = time.monotonic()


def slow_disk():
    loader(slow_disk=True)


def on_cpu():
    """PyTorch's first backward pass opens the card, although nothing runs on it."""
    model = nn.Sequential(nn.Linear(2048, 2048), nn.ReLU(), nn.Linear(2048, 2048))
    until = time.monotonic() + 3
    while time.monotonic() < until:
        model(torch.randn(256, 2048)).sum().backward()
        torch.randn(1024, 1024).to(torch.float64).tolist()


def long_kernel():
    matrix = torch.randn(73_728, 73_728, device="cuda")
    product = matrix @ matrix
    with timed("item"):
        product[0, 0].item()


def too_large():
    torch.empty(1 << 40, device="cuda")


def join_ranks():
    """NCCL refuses two ranks on one card, unless it takes them for two hosts."""
    os.environ |= {"NCCL_HOSTID": os.environ["RANK"], "NCCL_SOCKET_IFNAME": "lo"}
    torch.cuda.set_device(0)
    dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
    return nn.parallel.DistributedDataParallel(layers(256, 2))


def prepare():
    return sum(k % 7 for k in range(3_000_000))


def straggle():
    def after_step(number, loss):
        log_loss(number, loss)
        if dist.get_rank() == 1:
            with timed("prepare"):
                prepare()

    train(join_ranks(), torch.randn(BATCH, 64, 256, device="cuda"), 110, after_step)
    dist.destroy_process_group()


def stuck():
    """Rank 1 never comes to the next step. Rank 0's NCCL kernel spins, and its queue fills up."""

    def after_step(number, loss):
        if number == 20 and dist.get_rank() == 1:
            time.sleep(3600)

    train(join_ranks(), torch.randn(BATCH, 64, 256, device="cuda"), 9999, after_step)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    # In one piece, so that the ranks' lines do not mix.
    sys.stdout.write(json.dumps({"rank": int(os.environ.get("RANK", 0)), **timers}) + "\n")
