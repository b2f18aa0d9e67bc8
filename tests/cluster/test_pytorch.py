"""Real PyTorch under torchrun, on two nodes. `make test-programs` runs it."""

import os
import shutil

import pytest

from support import require, wait_for

pytestmark = [pytest.mark.alone, pytest.mark.long]
TORCHRUN = os.environ.get("PROFJOB_TEST_TORCHRUN") or shutil.which("torchrun")
RANKS = """import sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(512, 10))
def prepare(rounds):
    for _ in range(rounds):
        torch.tanh(torch.ones(300, 300) @ torch.ones(300, 300))
for step in range(100):
    prepare(100 if dist.get_rank() and sys.argv[1] == "straggle" else 5)
    model(torch.randn(32, 512)).sum().backward()
    if sys.argv[1] == "hang" and step == 5 and not dist.get_rank():
        open("hung", "w")
        dist.barrier()
del model
dist.barrier()
"""


def submitted(user, mode):
    require(TORCHRUN, "set PROFJOB_TEST_TORCHRUN to a torchrun that every user can run")
    (user.home / "ranks.py").write_text(RANKS)
    options = "--nnodes=2 --node-rank=$SLURM_NODEID --master-addr=127.0.0.1 --master-port=29619"
    script = f"srun profjob -- bash -c '{TORCHRUN} {options} ranks.py {mode}'"
    return user.submit("-p large -N2", f"export OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo\n{script}")


def test_a_hang_has_each_ranks_call_and_line(user):
    job = submitted(user, "hang")
    wait_for((user.home / "hung").exists, 60)
    said = wait_for(lambda: [f["message"] for f in user.json(f"show {job}")["findings"]], 60, 1)
    text = user.run(f"profjob stacks {job}").stdout
    user.run(f"scancel {job}")
    assert "Rank 0 is in `barrier`, at ranks.py, line 12; rank 1 is in `backward`" in " ".join(said)
    assert "in backward\n    <module> (ranks.py:9)" in text


def test_a_straggler_is_named(user):
    job = submitted(user, "straggle")
    wait_for(lambda: not user.run(f"squeue -hj {job}").stdout, 120, 1)
    said = {f["id"]: f["message"] for f in user.json(f"show {job}")["findings"]}
    assert "Rank 1 held up" in said["imbalance"]
    assert "`prepare`" in said["imbalance"]
