"""`make test-gpu`: PyTorch on a real, idle card, against the programs' own timers.

The programs are sized for an H100 with 80 GB.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import PROFJOB, shown

PROGRAM = Path(__file__).with_name("train_on_gpu.py")
TORCHRUN = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"


def trained(*words, launcher="", limit_s=120):
    """The timers of each rank, and the job."""
    command = ["timeout", str(limit_s), sys.executable, *launcher.split(), PROGRAM, *words]
    done = subprocess.run([PROFJOB, "--", *command], capture_output=True, text=True)
    assert "profjob: warning" not in done.stderr
    print(done.stdout)
    timers = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    return sorted(timers, key=lambda each: each["rank"]), shown()


def about(seconds, job):
    return pytest.approx(seconds / job["elapsed_s"], abs=0.05)


def causes(job):
    """Its findings, without that of the start-up, which is much of so short a job."""
    found = (each for each in job["findings"] if each["severity"] != "info")
    return {each["id"]: each for each in found if each["id"] != "slow_start"}


def test_healthy_training_waits_for_its_gpu_where_it_reads_the_loss():
    (timers,), job = trained("healthy")
    wait = job["python_waits"][0]
    assert (wait["kind"], wait["call"], wait["function"]) == ("gpu", "item", "log_loss")
    assert wait["share"] == about(timers["item"], job)
    assert job["gpu_tensor_activity"] > 0.05
    assert causes(job) == {}


def test_a_loop_that_runs_ahead_waits_for_as_long_as_its_gpu_works():
    _, job = trained("unlogged")
    assert job["wall_shares"]["gpu"] == pytest.approx(job["gpu_utilization"], abs=0.05)
    assert causes(job) == {}


def test_a_tiny_model_keeps_its_gpu_waiting_and_does_not_wait_for_it():
    (timers,), job = trained("tiny")
    assert job["wall_shares"]["gpu"] == about(timers["item"], job)
    assert list(causes(job)) == ["gpu_starved"]


def test_training_on_the_cpu_does_not_wait_for_a_gpu():
    _, job = trained("on_cpu")
    assert job["wall_shares"]["gpu"] == 0


def test_the_advised_workers_speed_up_a_loader():
    (before,), job = trained("loader", "0")
    assert job["wall_shares"]["data_loader"] == about(before["data"], job)
    workers = causes(job)["data_loader_bound"]["needs"]["workers"]
    (after,), _ = trained("loader", str(workers))
    assert after["loop"] < before["loop"] / 2


def test_checkpoints_are_not_taken_for_slow_input():
    (timers,), job = trained("checkpoints")
    assert job["wall_shares"]["files"] == about(timers["save"], job)
    assert list(causes(job)) == ["slow_checkpoints"]


def test_one_long_kernel_is_no_hang():
    _, job = trained("long_kernel", limit_s=18)
    assert job["python_waits"][0]["kind"] == "gpu"
    assert "stalled" not in causes(job)


def test_under_nccl_the_late_rank_is_named():
    timers, job = trained("straggle", launcher=TORCHRUN)
    waited_s = (timers[0]["item"] - timers[1]["item"]) / 2
    assert job["wall_shares"]["other_ranks"] == about(waited_s, job)
    (found,) = causes(job).values()
    assert found["message"].startswith("Rank 1 held up")
    assert "prepare" in found["fix"]


def test_under_nccl_a_hang_has_its_lines_although_cpu_and_gpu_look_busy():
    _, job = trained("stuck", launcher=TORCHRUN, limit_s=55)
    assert job["gpu_utilization"] > 0.5
    (found,) = causes(job).values()
    assert found["id"] == "stalled"
    assert "`after_step`" in found["message"]
