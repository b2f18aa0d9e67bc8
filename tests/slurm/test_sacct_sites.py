"""Accounting data as large sites have it: hardware threads, GPUs, energy and billing."""

import json

import pytest

from importing import read_sacct
from support import GIB, profjob, shown

COMMON = {"State": "COMPLETED", "Elapsed": "02:00:00", "Start": "2026-03-02T09:00:00"}
COLUMNS = (
    "JobID",
    "Partition",
    *COMMON,
    "NNodes",
    "ReqCPUS",
    "AllocCPUS",
    "NTasks",
    "TotalCPU",
    "AllocTRES",
    "TRESUsageInTot",
    "ConsumedEnergyRaw",
)


def text_of(job, step, name="0", delimiter="|"):
    rows = [job | {"JobID": "7", "Partition": "main"}, job | step | {"JobID": f"7.{name}"}]
    lines = [COLUMNS, *([str((COMMON | row).get(c, "")) for c in COLUMNS] for row in rows)]
    return "".join(delimiter.join(line) + "\n" for line in lines)


def imported(job, step, name="0"):
    profjob("import", "-", input=text_of(job, step, name))
    return shown("7")


def ids(job):
    return [finding["id"] for finding in job["findings"]]


GPU_JOB = {"NNodes": 1, "AllocCPUS": 6, "TotalCPU": "11:40:00", "ConsumedEnergyRaw": 9400000}
GPU_JOB["AllocTRES"] = "billing=64,cpu=6,gres/gpu=4,node=1"
THREADED = {"NNodes": 1, "ReqCPUS": 128, "AllocCPUS": 256, "TotalCPU": "10-15:00:00"}


@pytest.mark.parametrize(
    ("usage", "share", "size", "found"),
    [
        ("gres/gpumem=38G,gres/gpuutil=396", 0.99, 38 * GIB, []),
        ("gres/gpumem=1G,gres/gpuutil=0", 0, GIB, ["gpu_unused"]),
        ("gres/gpumem=1G,gres/gpuutil=90", 0.225, GIB, []),
        ("gres/gpumem=0,gres/gpuutil=0", None, None, []),
        ("cpu=11:40:00", None, None, []),
    ],
)
def test_gpu_use_is_a_sum_over_cards_and_two_zeros_are_unknown(usage, share, size, found):
    job = imported(GPU_JOB, {"TRESUsageInTot": usage})
    assert (job["gpu_peak_utilization"], job["gpu_mem_peak_bytes"], ids(job)) == (
        share,
        size,
        found,
    )
    # The busiest sample tells the mean only if it is 0.
    mean, wasted = (0, job["gpu_hours"]) if share == 0 else (None, None)
    assert (job["gpu_utilization"], job["wasted_gpu_hours"]) == (mean, wasted)
    assert (job["energy_j"], job["billing_hours"]) == (9.4e6, 128)


def test_a_site_without_a_meter_has_no_energy():
    assert imported(GPU_JOB | {"ConsumedEnergyRaw": 0}, {})["energy_j"] is None


def test_twice_the_cpus_that_were_asked_for_are_not_called_idle(home):
    job = imported(THREADED, {"NTasks": 128})
    assert (job["cores"], job["core_efficiency"], ids(job)) == (None, None, [])
    assert "threads_per_core" in " ".join(job["notes"])
    assert not json.loads(profjob("cluster", "--json").stdout)["wasted_core_hours"]
    (home / "settings.toml").write_text("[partitions.main]\nthreads_per_core = 2\ncpu_hour = 0.5")
    job = shown("7")
    assert (job["cores"], job["core_hours"], job["cost"], ids(job)) == (128, 256, 128, [])
    assert job["core_efficiency"] == pytest.approx(0.996, abs=0.001)
    totals = json.loads(profjob("cluster", "--json").stdout)
    assert (totals["core_hours"], totals["wasted_core_hours"]) == (256, pytest.approx(1))


def test_a_job_that_idles_either_way_is_told_so():
    assert ids(imported(THREADED | {"TotalCPU": "02:00:00"}, {"NTasks": 1})) == ["idle_cores"]


def test_a_script_that_ran_on_one_of_four_nodes_needs_srun_or_one_node():
    four = {"NNodes": 4, "ReqCPUS": 256, "AllocCPUS": 256, "TotalCPU": "5-08:00:00"}
    job = imported(four, {"NNodes": 1, "AllocCPUS": 64, "NTasks": 1}, "batch")
    (finding,) = job["findings"]
    assert finding["id"] == "idle_nodes"
    assert all(words in finding["fix"] for words in ("`srun`", "--nodes=1"))
    assert "--cpus-per-task" not in job["suggested_sbatch"]


@pytest.mark.parametrize("delimiter", ["\t", ";", ",", "@", "::", "^|^", " | ", "#~#", "\x1f"])
def test_any_delimiter_gives_the_same_job(delimiter):
    step = {"NTasks": 128}
    found = read_sacct(text_of(THREADED, step, delimiter=delimiter).encode(), "file")
    assert (found.jobs, found.skipped) == (
        read_sacct(text_of(THREADED, step).encode(), "").jobs,
        [],
    )


def test_commas_in_a_list_of_resources_survive_a_comma_as_the_delimiter():
    step = {"TRESUsageInTot": "cpu=11:40:00,gres/gpumem=38G,gres/gpuutil=396"}
    plain, commas = (text_of(GPU_JOB, step, delimiter=mark).encode() for mark in "|,")
    assert read_sacct(commas, "file").jobs == read_sacct(plain, "file").jobs
