"""`make test-gpu`: the CuPy kernels, and our counters against nvidia-smi, on a real, idle card."""

import contextlib
import json
import statistics
import subprocess

import pytest
from real_gpu.nvidia_smi import smi

import slurm_profile
from support import MIB, PROFJOB, profjob, shown

# The factor that takes each of nvidia-smi's fields to our column, and how far apart they may lie.
COUNTERS = {
    "utilization.gpu": ("utilization", 0.01, {"abs": 0.1}),
    "utilization.memory": ("mem_activity", 0.01, {"abs": 0.1}),
    "memory.used": ("mem_bytes", MIB, {"rel": 0.05}),
    "power.draw": ("power_w", 1, {"rel": 0.15}),
    "temperature.gpu": ("temperature_c", 1, {"abs": 5}),
    "clocks.sm": ("sm_clock_hz", 1e6, {"rel": 0.1}),
    "clocks.mem": ("mem_clock_hz", 1e6, {"rel": 0.1}),
}


def recorded_kernel(*words):
    command = [PROFJOB, "kernel", *words, "--device", "gpu", "--json"]
    return json.loads(profjob("--", *command, timeout=300).stdout), shown()


@contextlib.contextmanager
def watched_by_nvidia_smi():
    rows = []
    command = smi(",".join(COUNTERS), "--loop-ms=250")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield rows
        finally:
            process.terminate()
        lines = [line.strip().split(", ") for line in process.stdout]
    rows += [dict(zip(COUNTERS, v, strict=True)) for v in lines if len(v) == len(COUNTERS)]


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("name", ["matmul", "triad", "stencil", "fft", "small"])
def test_a_kernel_is_right_and_times_its_copies_apart(card, name, precision):
    result, job = recorded_kernel(name, "--seconds", "1", "--precision", precision)
    phases = [phase["name"] for phase in result["phases"]]
    assert phases == ["set-up", "copy in", "compute", "copy out", "check"]
    assert result["gpu_model"] == card["name"]
    assert job["rate"] == result["rate"] > job["end_to_end_rate"] > 0


def test_the_clock_waits_for_the_card():
    """Unsynchronised, one pass would time only its launch, and seem far faster than many."""
    many, _ = recorded_kernel("triad", "--seconds", "2")
    single, _ = recorded_kernel("triad", "--seconds", "2", "--passes", "1")
    assert single["rate"] < 1.2 * many["rate"] < 20_000


def test_transfers_cover_pinned_memory_and_show_as_pcie_traffic():
    result, job = recorded_kernel("transfer", "--seconds", "20")
    rates = {phase["name"]: phase["rate"] for phase in result["phases"]}
    assert rates["copy in, pinned"] > 0.9 * rates["copy in, pageable"] > 0
    (gpu,) = job["gpu_devices"]
    moved_gb = (gpu["pcie_sent_bytes"] + gpu["pcie_received_bytes"]) / 1e9
    assert 0.5 < moved_gb / result["work"] < 2


def test_the_counters_agree_with_nvidia_smi(card):
    with watched_by_nvidia_smi() as rows:
        _, job = recorded_kernel("matmul", "--seconds", "20", "--precision", "float32")
    (gpu,) = job["gpu_devices"]
    assert (gpu["uuid"], gpu["model"]) == (card["uuid"], card["name"])
    assert (gpu["driver"], gpu["sharing"]) == (card["driver_version"], "exclusive")
    assert gpu["mem_total_bytes"] / MIB == pytest.approx(float(card["memory.total"]), rel=0.01)
    assert gpu["power_limit_w"] == pytest.approx(float(card["enforced.power.limit"]))
    frame = slurm_profile.gpu_samples()
    ours, theirs = (
        frame[frame.utilization > 0.5],
        [r for r in rows if int(r["utilization.gpu"]) > 50],
    )
    for field, (column, factor, tolerance) in COUNTERS.items():
        expected = factor * statistics.median(float(row[field]) for row in theirs)
        assert ours[column].median() == pytest.approx(expected, **tolerance), field
    mean_w = statistics.fmean(float(row["power.draw"]) for row in rows)
    assert job["gpu_energy_j"] == pytest.approx(mean_w * job["elapsed_s"], rel=0.15)
    mean_busy = statistics.fmean(int(row["utilization.gpu"]) for row in rows) / 100
    assert job["gpu_utilization"] == pytest.approx(mean_busy, abs=0.1)
    assert 3 * 4 * 1024**2 < job["gpu_mem_peak_bytes"] <= gpu["mem_bytes"]


def gpm_activity(*words):
    """The medians of a kernel's busy samples, and its job. Skips on a card before Hopper."""
    capability = float(subprocess.check_output(smi("compute_cap"), text=True))
    _, job = recorded_kernel(*words, "--seconds", "15")
    if capability < 9 and job["gpu_tensor_activity"] is None:
        pytest.skip("this card has no GPM")
    frame = slurm_profile.gpu_samples()
    return frame[frame.utilization > 0.5].median(numeric_only=True), job


@pytest.mark.parametrize(
    ("precision", "used", "unused"), [("float64", "fp64", "fp16"), ("float32", "fp32", "fp64")]
)
def test_gpm_shows_the_precision_of_plain_arithmetic(precision, used, unused):
    busy, job = gpm_activity("fft", "--precision", precision)
    assert busy[f"{used}_activity"] > 0.01 > busy[f"{unused}_activity"]
    assert job["gpu_tensor_activity"] < 0.01


def test_gpm_shows_tensor_cores_at_work_and_no_nvlink_traffic_on_one_card():
    """From the A100 on, cuBLAS multiplies float64 matrices on tensor cores."""
    busy, job = gpm_activity("matmul", "--precision", "float64")
    assert 0.1 < busy.tensor_activity <= busy.sm_activity + 0.05
    assert 0.05 < job["gpu_tensor_activity"] <= job["gpu_utilization"]
    (gpu,) = job["gpu_devices"]
    assert (gpu["nvlink_sent_bytes"] or 0) + (gpu["nvlink_received_bytes"] or 0) < 100 * MIB


def test_an_idle_card_shows_as_idle():
    profjob("--", "sleep", "5")
    assert shown()["gpu_utilization"] < 0.02


def test_a_neighbour_is_split_off():
    neighbour = [PROFJOB, "kernel", "matmul", "--device", "gpu", "--seconds", "120"]
    with subprocess.Popen(neighbour, stdout=subprocess.DEVNULL) as process:
        try:
            _, job = recorded_kernel("matmul", "--seconds", "20")
        finally:
            process.terminate()
    (gpu,) = job["gpu_devices"]
    assert (gpu["sharing"], gpu["other_processes"], job["energy_j"]) == ("time_sliced", 1, None)
    assert 0.2 < job["gpu_utilization"] < 0.7 < gpu["utilization"]
