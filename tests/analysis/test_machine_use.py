"""Findings and figures about mounts, placement, counters and carbon, each with a near miss."""

import json
import os
from pathlib import Path

import pytest

from slurm_profile.model.metrics import MOUNT
from slurm_profile.model.recording import FileSystem
from slurm_profile.model.usage import LABELLED
from slurm_profile.slurm.accounting.devices import energy_j
from support import GIB, gpu_tables, judged, profjob, record, shown

WHOLE_NODE = {"cpus": 64, "busy": 64}
NEAR_GPU = {"card": {"socket": 1, "numa_node": 1}}


def on_mount(kind="NFS", **use):
    row = LABELLED[MOUNT.name].row("/data", 600.0, 600.0)._replace(**use)
    return {"tables": [[FileSystem("/data", kind, kind.lower())], [row]]}


def counting(ipc, misses, counted=1.0):
    flow = {"cycles": 3e9, "instructions": 3e9 * ipc, "cache_misses": 3e6 * ipc * misses}
    return {"flow": {name: counted * rate for name, rate in (flow | {"counted_s": 1}).items()}}


STACKED = {"cpus": 2, "totals": {"stacked_threads": 1}, "flow": {"cpu_wait_s": 1}}
NODES_STORM = on_mount(metadata_operations=1e6, metadata_wait_s=200)
FAR = {"totals": {"numa_remote_share": 0.6}}
WAITING = {"blocked_s": 0.9, "read_bytes": 1e8, "disk_read_bytes": 1e8}


@pytest.mark.parametrize(
    ("job", "found", "words"),
    [
        (on_mount(small_files=60_000), "small_files", "100 files a second"),
        (on_mount("GPFS", small_files=60_000), "small_files", "`/data` (GPFS)"),
        (on_mount(small_files=20_000), None, ""),
        (on_mount("local", small_files=1e6), None, ""),
        (on_mount(small_files=1e6, metadata_operations=500), None, ""),
        (NODES_STORM, None, ""),
        (NODES_STORM | {"flow": {"blocked_s": 0.3}}, "small_files", "metadata operations"),
        (NODES_STORM | {"flow": {"blocked_s": 0.3, "disk_read_bytes": 1e7}}, None, ""),
        (
            on_mount("Lustre", metadata_operations=1e6, metadata_wait_s=2000) | WHOLE_NODE,
            "small_files",
            "2 ms each. The job had its nodes to itself",
        ),
        (on_mount(small_files=1e5, metadata_operations=1e6), "small_files", "Other jobs may"),
        (on_mount(home_bytes=50 * GIB), "home_io", "scratch"),
        (on_mount(home_bytes=5 * GIB), None, ""),
        (on_mount("local", home_bytes=50 * GIB), None, ""),
        (on_mount(file_read_bytes=5e10) | {"busy": 0.1, "flow": WAITING}, "io_bound", "`/data`"),
        (STACKED, "stacked_threads", "srun --cpu-bind=cores`"),
        (STACKED | {"totals": {"stacked_threads": 0.1}, "busy": 1.9, "flow": {}}, None, ""),
        (FAR, "remote_memory", "--mem-bind=local"),
        (FAR | counting(0.5, 20), "remote_memory", "It waits for memory"),
        (FAR | counting(2.5, 0.1), None, ""),
        ({"totals": {"numa_remote_share": 0.2}}, None, ""),
        ({"tables": gpu_tables(far_share=1.0, **NEAR_GPU)}, "gpu_far", "--gpu-bind=closest"),
        ({"tables": gpu_tables(far_share=0.5, **NEAR_GPU)}, None, ""),
    ],
)
def test_findings(job, found, words):
    record(**job)
    findings = judged()
    assert [finding.id for finding in findings] == ([found] if found else [])
    assert words in " ".join(f"{each.message} {each.fix}" for each in findings)


def test_a_launcher_beside_the_tasks_does_not_thin_their_figures():
    record(
        step="batch", cpus=2, busy=0, mem=1, totals={"stacked_threads": 0, "numa_remote_share": 0}
    )
    record(**STACKED | {"totals": {"stacked_threads": 1, "numa_remote_share": 0.6}})
    record(step="1", cpus=2, start=600.0, elapsed_s=5.0, totals={"numa_remote_share": 0})
    job = shown()
    assert (job["stacked_threads"], job["numa_remote_share"]) == pytest.approx((1, 0.6), abs=0.01)


@pytest.mark.parametrize(("written_bytes", "shown_as"), [(0, 0), (1e6, None)])
def test_none_seen_on_a_mount_is_0_only_if_the_bytes_are_placed(written_bytes, shown_as):
    record(**on_mount(file_written_bytes=0, small_files=0), flow={"written_bytes": written_bytes})
    (mount,) = shown()["mounts"]
    assert mount["file_written_bytes"] == shown_as


def test_small_files_that_no_look_has_caught_are_unknown():
    record(**on_mount(file_written_bytes=0, small_files=0), flow={"written_bytes": 10_000})
    (mount,) = shown()["mounts"]
    assert (mount["file_written_bytes"], mount["small_files"]) == (None, None)


@pytest.mark.parametrize("joules", [0, 2**32 - 2, 2**64 - 2])
def test_slurms_words_for_no_energy(joules):
    assert energy_j(str(joules), "") is None


@pytest.mark.parametrize(
    ("counts", "figures"),
    [
        ((0.5, 20), (0.5, 20, 3e9, "memory")),
        ((2.5, 0.1), (2.5, 0.1, 3e9, "compute")),
        ((1.2, 3), (1.2, 3, 3e9, None)),
        ((0.5, 20, 0.2), (None,) * 4),
    ],
)
def test_what_the_counters_say(counts, figures):
    record(**counting(*counts))
    keys = ("instructions_per_cycle", "cache_misses_per_1000", "clock_hz", "bound_by")
    assert tuple(map(shown().get, keys)) == pytest.approx(figures)


def set_carbon(text="grams_per_kwh = 300\npue = 1.5"):
    with Path(os.environ["PROFJOB_CONFIG"]).open("a") as file:
        file.write(f"[carbon]\n{text}\n")


@pytest.mark.parametrize(
    ("job", "watts", "parts"),
    [
        ({}, None, None),
        ({"flow": {"node_energy_j": 200, "node_whole_energy_j": 500}}, None, None),
        ({"flow": {"node_energy_j": 200}, **WHOLE_NODE}, 200, "CPUs"),
        ({"flow": {"node_whole_energy_j": 500}, **WHOLE_NODE}, 500, "whole nodes"),
        ({"request": {"energy_j": 400 * 600}, **WHOLE_NODE}, 400, "whole nodes"),
        ({"tables": gpu_tables()}, 300, "GPUs"),
        (
            {"flow": {"node_energy_j": 200}, "tables": gpu_tables(), **WHOLE_NODE},
            500,
            "CPUs and GPUs",
        ),
        (
            {"flow": {"node_energy_j": 200}, "tables": gpu_tables(card={"integrated": 1})}
            | WHOLE_NODE,
            300,
            "CPUs and GPUs",
        ),
    ],
)
def test_carbon_is_of_the_parts_that_were_measured(job, watts, parts):
    record(**job)
    assert shown()["co2_g"] is None
    set_carbon()
    figures = (watts and watts * 600, watts and watts / 6000 * 450, parts)
    assert tuple(map(shown().get, ("energy_j", "co2_g", "energy_of"))) == pytest.approx(figures)


def test_carbon_in_a_comparison_and_the_cluster_report():
    record("1", tables=gpu_tables(), partition="gpu", request={"gpus": 1})
    record("2")
    set_carbon()
    groups = json.loads(profjob("compare", "1", "2", "--json").stdout)["groups"]
    assert {g["co2_g"] and round(g["co2_g"], 1) for g in groups} == {22.5, None}
    assert json.loads(profjob("cluster", "--json").stdout)["co2_g"] == pytest.approx(22.5)
    assert "50% (GPUs). The other 50% were not" in " ".join(profjob("cluster").stdout.split())


@pytest.mark.parametrize("text", ["pue = 0.5", "grams_per_kwh = -1", 'grams_per_kwh = "233 g"'])
def test_a_factor_that_cannot_be_is_refused(text):
    record()
    set_carbon(text)
    assert text.split()[0] in profjob("show", "last", status=2).stderr
