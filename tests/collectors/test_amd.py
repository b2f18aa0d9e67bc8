import json
import os
import shutil
import subprocess

import pytest
from amd_tree import (
    MI250X,
    MI300A,
    MI300X,
    NODES,
    PROCESSES,
    address,
    uuid,
    write_node,
    write_process,
)

from slurm_profile.collectors.gpu.amd.devices import find_cards
from slurm_profile.collectors.gpu.interface import CardProcess, GpuError, NoDriver
from slurm_profile.slurm.gres import Grant
from support import GIB, MIB, PROFJOB, profjob, require, shown, write_tree

FIRST = f"bus/pci/devices/{address(0xC1)}"


def held(sys, grant=None, **variables):
    names = {f"{name.upper()}_VISIBLE_DEVICES": value for name, value in variables.items()}
    return find_cards(names, grant, str(sys))[0]


@pytest.mark.parametrize(("kind", "linux"), [(MI300X, (6, 5)), (MI300X, (6, 12))])
def test_every_figure_in_its_unit(tmp_path, kind, linux):
    (card,) = held(write_node(tmp_path, kind, linux=linux), rocr="0")
    assert card.read(2, 0) == pytest.approx(
        {"utilization": 0.8, "mem_activity": 0.25, "mem_bytes": 3 * GIB, "temperature_c": 61}
        | {"sm_clock_hz": 1.7e9, "mem_clock_hz": 1.6e9, "power_w": 300, "energy_j": 600}
        | {"throttled_by_power": 0, "throttled_by_heat": 0}
    )
    gpu = card.describe(0)
    assert (gpu.uuid, gpu.model, gpu.minor) == (uuid(0), "AMD Instinct MI300X", 128)
    assert (gpu.mem_bytes, gpu.max_sm_clock_hz, gpu.integrated) == (64 * GIB, 1.7e9, 0)
    assert (gpu.pci_address, gpu.power_limit_w) == ("0000:c1:00.0", pytest.approx(500))


def test_an_old_driver_has_no_unique_id_so_the_address_serves(tmp_path):
    (card,) = held(write_node(tmp_path, linux=(5, 4)), rocr="1")
    assert card.describe(0).uuid == f"PCI-43:00.0@{os.uname().nodename}"


@pytest.mark.parametrize(
    ("variables", "grant", "indexes"),
    [
        ({}, None, []),
        ({"rocr": ""}, None, []),
        ({"rocr": "2,0"}, None, [2, 0]),
        ({"rocr": "1,9,2"}, None, [1]),
        ({"rocr": f"{uuid(3)}, {uuid(1)[:8].upper()}"}, None, [3, 1]),
        ({"rocr": "GPU-ab"}, None, []),
        ({"hip": "3"}, None, [3]),
        ({"cuda": "1"}, None, [1]),
        ({"rocr": "2,3", "hip": "1"}, None, [3]),
        ({"rocr": "2,3", "hip": "2,3"}, None, [2, 3]),
        ({"rocr": "0"}, Grant([0], 1, False), [3]),
        ({"rocr": "1"}, Grant([1], 1, False, [130, 131]), [3]),
        ({"rocr": uuid(2)}, Grant([0], 1, False), [2]),
        ({}, Grant([0, 1, 2, 3], 4, False), [0, 1, 2, 3]),
    ],
)
def test_which_cards_are_the_jobs(tmp_path, variables, grant, indexes):
    cards = held(write_node(tmp_path), grant, **variables)
    assert [card.describe(0).uuid for card in cards] == list(map(uuid, indexes))


def test_cards_that_a_cgroup_forbids_have_no_number(tmp_path):
    write_node(tmp_path)
    for node in (1, 2, 4):
        refuse(tmp_path / NODES / str(node) / "properties")
    (card,) = held(tmp_path, Grant([2], 1, False), rocr="0")
    assert card.describe(0).uuid == uuid(2)


def refuse(path):
    """It is there, and to read it fails, even for root."""
    path.unlink()
    path.mkdir()


@pytest.mark.parametrize("spoil", [refuse, os.unlink, lambda path: path.write_text("")])
def test_a_file_that_cannot_be_read_leaves_only_its_figure_unknown(tmp_path, spoil):
    (card,) = held(write_node(tmp_path), rocr="0")
    whole = card.read(1, 0).keys()
    for name in ("gpu_busy_percent", "hwmon/hwmon7/power1_average"):
        spoil(tmp_path / FIRST / name)
    lost = {"utilization", "power_w", "energy_j", "throttled_by_power"}
    assert whole - card.read(1, 0).keys() == lost
    assert "gpu_busy_percent" in card.problems["use"]


def test_an_mi250s_power_is_halved_or_unknown_and_never_counted_twice(tmp_path):
    write_node(tmp_path, MI250X, buses=(0xC1, 0xC6, 0xC9, 0xCE))
    watts = [card.read(1, 0).get("power_w") for card in held(tmp_path, rocr="0,1,2")]
    assert watts == [pytest.approx(150), pytest.approx(150), None]
    assert "power_w" not in held(tmp_path, rocr="3")[0].read(1, 0)


def test_an_mi300a_has_the_nodes_memory(tmp_path):
    (card,) = held(write_node(tmp_path, MI300A), rocr="0")
    assert (card.describe(0).integrated, card.describe(0).mem_bytes) == (1, 120 * GIB)
    assert card.read(1, 0)["mem_bytes"] == 5 * GIB


def test_a_partition_is_not_given_the_figures_of_the_whole_card(tmp_path):
    first, second = held(write_node(tmp_path, MI300X, buses=[0xC1], partitions=8), rocr="0,5")
    assert first.describe(0).uuid != second.describe(1).uuid
    assert (second.describe(1).pci_address, second.read(1, 0)) == (address(0xC1), {})


def test_a_card_at_its_limits_is_throttled(tmp_path):
    (card,) = held(write_node(tmp_path), rocr="0")
    write_tree(tmp_path / FIRST / "hwmon/hwmon7", {"power1_average": "497000000\n"})
    write_tree(tmp_path / FIRST / "hwmon/hwmon7", {"temp2_input": "100000\n"})
    assert [card.read(1, 0)[f"throttled_by_{cause}"] for cause in ("power", "heat")] == [1, 1]


def test_each_processs_part(tmp_path):
    (card,) = held(write_node(tmp_path), rocr="0")
    write_process(tmp_path, 10, 0, GIB, units=30)
    write_process(tmp_path, 11, 1, GIB, units=99)
    write_tree(tmp_path / PROCESSES, {"11/vram_5000": "4096\n"})
    assert (card.processes(), card.busy_by_process(0)) == ([CardProcess(10, GIB)], [(10, 30)])
    write_process(tmp_path, 12, 0, MIB)
    with pytest.raises(GpuError, match="how busy"):
        card.busy_by_process(0)
    shutil.rmtree(tmp_path / PROCESSES)
    with pytest.raises(GpuError, match="does not list"):
        card.processes()


def test_a_node_without_the_driver(tmp_path):
    with pytest.raises(NoDriver):
        held(tmp_path, rocr="0")


def test_a_job_on_a_hot_card_is_recorded_and_told_of_amds_tools(tmp_path, monkeypatch):
    require(not subprocess.call(["unshare", "-rm", "true"]), "no mount namespace can be made here")
    write_node(tmp_path)
    write_tree(tmp_path / FIRST, {"hwmon/hwmon7/temp2_input": "100000\n"})
    write_tree(tmp_path / FIRST, {"hwmon/hwmon7/freq1_input": "500000000\n"})
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0")
    own = tmp_path / PROCESSES
    job = f"mkdir {own}/$$; echo {GIB} >{own}/$$/vram_5000; sleep 6"
    script = f"mount --bind {tmp_path}/class /sys/class; mount --bind {tmp_path}/bus /sys/bus"
    command = ["unshare", "-rm", "sh", "-ec", f'{script}; exec "$@"', "-", PROFJOB, "--quiet"]
    done = subprocess.run([*command, "--", "sh", "-c", job], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    job = shown()
    (gpu,) = job["gpu_devices"]
    assert (gpu["uuid"], gpu["vendor"], job["gpu_mem_peak_bytes"]) == (uuid(0), "AMD", GIB)
    assert job["gpu_utilization"] == pytest.approx(0.8, abs=0.1)
    assert job["energy_j"] == pytest.approx(300 * job["elapsed_s"], rel=0.1)
    assert "amd-smi" in json.dumps(job["findings"])
    assert "nvidia" not in profjob("show", "last").stdout.lower()
