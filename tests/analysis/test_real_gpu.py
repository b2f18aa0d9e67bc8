"""Findings and figures from recordings of an NVIDIA H100, with driver 580 and PyTorch 2.11.

The programs are the kernels, and those of `tests/real_gpu/train_on_gpu.py`. The times
that they are held against are what the programs' own timers printed.
"""

import contextlib
import sqlite3

import pytest

from slurm_profile.store import layout
from slurm_profile.store.reader import read_recording
from support import ROOT, shown


@pytest.fixture
def recorded(home, store):
    def show(name, has_nccl=False):
        copy = home / "copy.sqlite"
        copy.write_bytes((ROOT / f"tests/fixtures/h100/{name}.sqlite").read_bytes())
        if has_nccl:  # One recording lacks the column that says so.
            with contextlib.closing(sqlite3.connect(copy)) as database:
                database.execute("ALTER TABLE wall_sampling ADD uses_collectives DEFAULT 1")
        header = read_recording(str(copy)).header
        layout.put(str(store), layout.recording_path(str(store), header), copy.read_bytes())
        return shown(header.job)

    return show


def causes(job):
    """Its findings, without those that only come of a short run with a generous request."""
    found = (each for each in job["findings"] if each["severity"] != "info")
    return {each["id"]: each for each in found if each["id"] not in ("slow_start", "unused_memory")}


def about(seconds, job):
    return pytest.approx(seconds / job["elapsed_s"], abs=0.05)


@pytest.mark.parametrize(("name", "waited_s"), [("healthy", 13.42), ("long_kernel", 15.67)])
def test_a_busy_card_is_waited_for_in_item_and_gets_no_finding(recorded, name, waited_s):
    job = recorded(name)
    wait = job["python_waits"][0]
    assert (wait["kind"], wait["call"], wait["share"]) == ("gpu", "item", about(waited_s, job))
    assert causes(job) == {}


def test_a_loader_that_computes_gets_workers_with_cores(recorded):
    job = recorded("loader")
    assert job["wall_shares"]["data_loader"] == about(20.34, job)
    assert list(causes(job)) == ["data_loader_bound"]
    assert "--cpus-per-task=6" in job["suggested_sbatch"]


def test_a_loop_that_runs_ahead_waits_for_as_long_as_its_card_works(recorded):
    job = recorded("unlogged")
    assert job["wall_shares"]["gpu"] == pytest.approx(job["gpu_utilization"], abs=0.05)
    assert causes(job) == {}


def test_a_tiny_model_starves_its_card_and_training_on_the_cpu_waits_for_none(recorded):
    job = recorded("tiny")
    assert (job["wall_shares"]["gpu"], list(causes(job))) == (about(0.09, job), ["gpu_starved"])
    assert recorded("on_cpu")["wall_shares"]["gpu"] == 0


@pytest.mark.parametrize(("name", "saving_s"), [("checkpoints", 16.96), ("few_checkpoints", 8.7)])
def test_checkpoints_are_not_taken_for_slow_input_or_a_slow_cpu(recorded, name, saving_s):
    job = recorded(name)
    assert job["wall_shares"]["files"] == about(saving_s, job)
    assert list(causes(job)) == ["slow_checkpoints"]


def test_under_nccl_the_late_rank_is_named(recorded):
    job = recorded("straggle")
    assert job["wall_shares"]["other_ranks"] == about((19.19 - 0.31) / 2, job)
    (found,) = causes(job).values()
    assert found["message"].startswith("Rank 1 held up")
    assert "`prepare`" in found["fix"]


def test_a_card_that_spins_in_a_collective_is_a_hang_and_not_underfilled(recorded):
    found = causes(recorded("stuck", has_nccl=True))
    assert list(found) == ["stalled"]
    assert "Rank 0 was in `item`" in found["stalled"]["message"]
    assert "rank 1 was in `sleep`" in found["stalled"]["message"]


def test_tensor_cores_work_for_a_product_of_matrices_and_not_for_a_transform(recorded):
    matmul, fft = recorded("matmul"), recorded("fft")
    assert 0.8 < matmul["gpu_tensor_activity"] <= matmul["gpu_utilization"]
    (gpu,) = fft["gpu_devices"]
    assert gpu["fp64_activity"] > 0.01 > max(gpu["fp16_activity"], gpu["tensor_activity"])


def test_copies_show_as_pcie_traffic_and_hold_the_job_back(recorded):
    job = recorded("transfer")
    (gpu,) = job["gpu_devices"]
    moved_gb = (gpu["pcie_sent_bytes"] + gpu["pcie_received_bytes"]) / 1e9
    assert 1 < moved_gb / job["work"] < 1.2
    assert list(causes(job)) == ["gpu_transfer_bound"]


def test_a_neighbour_that_does_the_same_has_half_of_the_card(recorded):
    job = recorded("neighbour")
    (gpu,) = job["gpu_devices"]
    assert job["gpu_utilization"] == pytest.approx(gpu["utilization"] / 2, abs=0.05)
    assert (list(causes(job)), job["energy_j"]) == (["gpu_contention"], None)
