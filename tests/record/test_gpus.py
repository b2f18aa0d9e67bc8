"""The real pynvml, against the stand-in driver."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import slurm_profile
from slurm_profile.collectors.kernel_files import read_text
from slurm_profile.model.pace import gpu_interval_s
from stand_in import MODEL, slice_uuid, uuid
from support import GIB, MIB, profjob, python, shown, wait_for

IN_SLURM = {"SLURM_JOB_ID": "7", "SLURM_CPUS_ON_NODE": "1"}


def run(script="sleep 0.5", warning=None):
    done = profjob("--quiet", "--", "sh", "-c", f"{script}; echo ran; exit 3", status=3)
    assert done.stdout == "ran\n"
    if warning:
        (line,) = done.stderr.splitlines()
        assert line.startswith("profjob: warning: could not read the GPUs: ")
        assert warning in line
    else:
        assert done.stderr == ""
    return shown()


def uuids(job):
    return [gpu["uuid"] for gpu in job["gpu_devices"]]


def near(value):
    return pytest.approx(value, rel=0.02)


@pytest.fixture
def neighbour():
    started = []

    def start(program="sleep"):
        started.append(subprocess.Popen([program, "60"], env={}))
        return started[-1].pid

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_a_gpu_is_read_often_at_first_and_every_8_s_after_the_first_minute():
    assert [gpu_interval_s(age_s) for age_s in (0, 20, 60, 3600)] == [0.1, 1, 8, 8]


def test_one_gpu_of_four_with_every_counter_in_its_unit(gpu_node):
    node = gpu_node(CUDA_VISIBLE_DEVICES="2")
    node.set(2, reasons=0x4 | 0x1)
    job = run(node.program(2, mib=500, readings=8))
    (gpu,), elapsed_s = job["gpu_devices"], job["elapsed_s"]
    exact = {"uuid": uuid(2), "model": MODEL, "minor": 1, "driver": "550.54.15", "cuda": "12.4"}
    exact |= {"power_limit_w": 400, "mem_total_bytes": 40 * GIB, "mem_bytes": 3 * GIB}
    exact |= {"sharing": "exclusive", "mig_profile": None, "temperature_c": 52, "sm_activity": None}
    exact |= {"own_processes": 1, "other_processes": 0, "energy_source": "counter"}
    assert {key: gpu[key] for key in exact} == exact
    means = {"utilization": 0.3, "mem_activity": 0.07, "power_w": 102, "sm_clock_hz": 1.2e9}
    means |= {"mem_clock_hz": 1.215e9, "throttled_by_power": 1, "throttled_by_heat": 0}
    assert {key: gpu[key] for key in means} == pytest.approx(means)
    assert gpu["pcie_sent_bytes"] / elapsed_s == near(MIB)
    assert gpu["pcie_received_bytes"] == near(4 * gpu["pcie_sent_bytes"])
    assert gpu["commands"] == [{"name": "sh", "processes": 1, "mem_bytes": 500 * MIB}]
    assert (job["gpus"], job["gpu_mem_peak_bytes"]) == (1, 500 * MIB)
    assert job["gpu_utilization"] == near(0.3)
    frame = slurm_profile.gpu_samples()
    assert job["energy_j"] == near(frame.energy_j.sum() / frame.dt_s.sum() * elapsed_s)
    assert (frame.energy_j / frame.dt_s)[1:].median() == pytest.approx(202, rel=0.1)


@pytest.mark.parametrize(
    ("cards", "variables", "expected"),
    [
        ((0, 1, 2, 3), {"CUDA_VISIBLE_DEVICES": "3,1"}, [3, 1]),
        ((0, 1, 2, 3), {"CUDA_VISIBLE_DEVICES": "0,2,-1,1"}, [0, 2]),
        ((0, 1, 2, 3), {"CUDA_VISIBLE_DEVICES": f"{uuid(1)},GPU-333"}, [1, 3]),
        ((0, 1, 2, 3), {**IN_SLURM, "SLURM_JOB_GPUS": "1,2"}, [2, 1]),
        ((0, 1, 2, 3), {**IN_SLURM, "SLURM_JOB_GPUS": "2", "CUDA_VISIBLE_DEVICES": "0"}, [2]),
        ((0, 1, 2, 3), {**IN_SLURM, "SLURM_STEP_GPUS": "0", "CUDA_VISIBLE_DEVICES": uuid(3)}, [3]),
        # A cgroup hides the others, so the job's cards are numbered from 0.
        ((2,), {**IN_SLURM, "SLURM_STEP_GPUS": "2", "CUDA_VISIBLE_DEVICES": "0"}, [2]),
        ((1, 3), {**IN_SLURM, "SLURM_JOB_GPUS": "1,3", "CUDA_VISIBLE_DEVICES": "0"}, [1, 3]),
    ],
)
def test_the_jobs_cards_are_found_under_every_numbering(gpu_node, cards, variables, expected):
    gpu_node(cards, **variables)
    job = run()
    assert (uuids(job), job["gpus"]) == ([uuid(card) for card in expected], len(expected))
    assert job["gpu_utilization"] == near(sum(expected) / len(expected) / 10 + 0.1)


def test_a_card_that_the_driver_counts_but_forbids_has_no_number(gpu_node):
    node = gpu_node(**IN_SLURM, SLURM_JOB_GPUS="0", CUDA_VISIBLE_DEVICES="0")
    for card in (0, 1, 2):
        node.fault(card, "all", 4)
    assert uuids(run()) == [uuid(3)]


def test_where_cuda_counts_otherwise_the_card_that_ran_the_job_is_charged(gpu_node):
    node = gpu_node(CUDA_VISIBLE_DEVICES="0")
    job = run(f"{node.readings(0, 2)}; {node.program(3)}")
    assert (uuids(job), job["gpus"]) == ([uuid(3)], 1)
    assert set(slurm_profile.gpu_samples().gpu) == {uuid(3)}


def test_off_a_cluster_only_the_cards_that_it_uses_are_the_jobs(gpu_node):
    node = gpu_node()
    assert uuids(run(node.program(1))) == [uuid(1)]


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"CUDA_VISIBLE_DEVICES": "-1"},
        IN_SLURM,
        {**IN_SLURM, "CUDA_VISIBLE_DEVICES": "NoDevFiles"},
        {**IN_SLURM, "CUDA_VISIBLE_DEVICES": "0"},
    ],
)
def test_a_job_without_a_gpu_on_a_gpu_node_is_charged_none(gpu_node, neighbour, variables):
    gpu_node(**variables).add_process(0, neighbour())
    job = run()
    assert (job["gpus"], job["gpu_devices"], job["gpu_hours"]) == (0, [], 0)
    assert job["gpu_utilization"] is job["gpu_mem_peak_bytes"] is job["energy_j"] is None


@pytest.mark.own_core  # GPM's figures are unknown if its first sample is over a second late.
def test_the_drivers_own_samples_outrank_its_latest_one_and_gpm_adds_sm_activity(gpu_node):
    node = gpu_node(CUDA_VISIBLE_DEVICES="0")
    node.set(0, sampled_busy=95, gpm=1, gpm1=90, gpm2=12, gpm3=4, gpm20=100, gpm21=0)
    (gpu,) = run(node.readings(0, 8))["gpu_devices"]
    found = [gpu[key] for key in ("utilization", "sm_activity", "sm_occupancy")]
    assert found == pytest.approx([0.95, 0.12, 0.04])
    frame = slurm_profile.gpu_samples()
    assert (frame.pcie_sent_bytes / frame.dt_s)[1] == near(100 * MIB)


@pytest.mark.own_core  # GPM's figures are unknown if its first sample is over a second late.
def test_gpm_gives_the_activity_of_each_kind_of_core_and_nvlinks_traffic(gpu_node):
    node = gpu_node(CUDA_VISIBLE_DEVICES="0,1")
    node.set(0, gpm=1, gpm1=90, gpm5=40, gpm11=1, gpm12=20, gpm13=3, gpm60=700, gpm61=300)
    node.set(1, gpm=1, gpm1=90, gpm5=20)
    job = run(node.readings(0, 8))
    linked, unlinked = job["gpu_devices"]
    found = [linked[f"{kind}_activity"] for kind in ("tensor", "fp64", "fp32", "fp16")]
    assert found == pytest.approx([0.4, 0.01, 0.2, 0.03])
    assert job["gpu_tensor_activity"] == near(0.3)
    assert unlinked["nvlink_sent_bytes"] is unlinked["fp64_activity"] is None
    frame = slurm_profile.gpu_samples().dropna(subset="nvlink_sent_bytes")
    assert (frame.nvlink_received_bytes / frame.dt_s).median() == near(700 * MIB)
    assert (frame.nvlink_sent_bytes / frame.dt_s).median() == near(300 * MIB)


def test_gpms_zeros_between_two_renewals_are_unknown_and_no_fault(gpu_node):
    """A fully busy H100 answered so, for two samples that lay 80 ms apart."""
    node = gpu_node(CUDA_VISIBLE_DEVICES="0")
    node.set(0, gpm=1, gpm1=0, gpm2=0, gpm3=0, gpm5=0, gpm10="nan", gpm20=0, gpm21=0)
    assert profjob("-q", "--", "sleep", "1").stderr == ""
    job = shown()
    (gpu,) = job["gpu_devices"]
    assert gpu["sm_activity"] is job["gpu_tensor_activity"] is None
    assert (gpu["utilization"], job["notes"]) == (near(0.1), [])


@pytest.mark.parametrize("has_gpm", [False, True])
def test_tensor_activity_is_unknown_without_gpm_or_beside_another_job(gpu_node, neighbour, has_gpm):
    node = gpu_node(CUDA_VISIBLE_DEVICES="0")
    if has_gpm:
        node.set(0, gpm=1, gpm1=90, gpm5=40)
        node.add_process(0, neighbour())
    assert run(node.program(0))["gpu_tensor_activity"] is None


READ_TWICE = """import json, os, sys, time
from slurm_profile.collectors.gpu.nvidia.devices import find_cards
(card,) = find_cards(os.environ, None).held
card.describe(0)
first = card.read(1.0, int(time.time() * 1e6) - 1_000_000)
with open(sys.argv[1], "a") as buffer:
    buffer.write(sys.argv[2])
time.sleep(0.11)
second = card.read(1.0, int(time.time() * 1e6) - 1_000_000)
print(json.dumps([first["utilization"], second["utilization"]]))"""


def read_twice(node, new_samples):
    command = [*python(READ_TWICE), node.folder / "0/samples", new_samples]
    return json.loads(subprocess.check_output(command))


def test_each_of_the_drivers_samples_counts_once_and_none_from_before_the_job(gpu_node):
    node = gpu_node(CUDA_VISIBLE_DEVICES="0")
    node.set(0, samples="1000000 100\n8500000 20\n9000000 40\n")
    assert read_twice(node, "9500000 60\n10000000 80\n") == pytest.approx([0.3, 0.7])


@pytest.mark.parametrize(("has_gpm", "expected"), [(1, 0.9), (0, 0.1)])
def test_without_a_new_sample_gpms_mean_outranks_the_latest_value(gpu_node, has_gpm, expected):
    node = gpu_node(CUDA_VISIBLE_DEVICES="0")
    node.set(0, samples="9000000 40\n", gpm=has_gpm, gpm1=90)
    assert read_twice(node, "")[1] == pytest.approx(expected)


def test_a_card_that_is_slow_to_wake_is_followed(gpu_node):
    node = gpu_node(**IN_SLURM, SLURM_JOB_GPUS="0", CUDA_VISIBLE_DEVICES="0")
    node.fault(0, "DeviceGetHandleByIndex_v2", "slow")
    assert uuids(run(f"timeout 8 sh -c {shlex.quote(node.readings(0))}")) == [uuid(0)]


def test_without_an_energy_counter_power_is_integrated(gpu_node):
    node = gpu_node(CUDA_VISIBLE_DEVICES="1")
    node.set(1, counter_w=None)
    job = run(node.readings(1))
    assert job["gpu_devices"][0]["energy_source"] == "power"
    assert job["energy_j"] == near(101 * job["elapsed_s"])


@pytest.mark.own_core  # GPM's figures are unknown if its first sample is over a second late.
@pytest.mark.parametrize("name", [slice_uuid(1, 2), f"MIG-{uuid(1)}/9/0"])
def test_a_mig_slice_has_its_own_memory_and_gpm_but_no_energy(gpu_node, name):
    node = gpu_node(**IN_SLURM, SLURM_STEP_GPUS="2", CUDA_VISIBLE_DEVICES=name)
    node.slice(1, 0, 2)
    node.set(1, gpm=1)
    node.set("1/mig2", gpm1=80, gpm2=60, gpm3=20)
    job = run(node.program("1/mig2", mib=250, readings=10))
    (gpu,) = job["gpu_devices"]
    assert (gpu["uuid"], gpu["mig_profile"], gpu["sharing"]) == (slice_uuid(1, 2), "3g.15gb", "mig")
    assert (gpu["mem_total_bytes"], job["gpu_mem_peak_bytes"]) == (15 * GIB, 250 * MIB)
    assert (job["gpu_utilization"], gpu["sm_activity"]) == pytest.approx((0.8, 0.6))
    assert job["energy_j"] is None


def test_a_node_may_mix_slices_and_whole_cards_and_a_slice_without_gpm_is_unknown(gpu_node):
    visible = f"{slice_uuid(0, 1)},2"
    node = gpu_node(**IN_SLURM, SLURM_STEP_GPUS="1,3", CUDA_VISIBLE_DEVICES=visible)
    node.slice(0, 0, 1)
    job = run(warning="MIG slice")
    assert uuids(job) == [slice_uuid(0, 1), uuid(2)]
    assert [gpu["utilization"] for gpu in job["gpu_devices"]] == [None, near(0.3)]
    assert job["gpu_utilization"] is None


def test_a_neighbours_use_is_split_off_and_the_energy_is_not_claimed(gpu_node, neighbour):
    node = gpu_node(CUDA_VISIBLE_DEVICES="0")
    node.set(0, busy=90)
    node.add_process(0, neighbour(), mib=9000, percent=60)
    job = run(node.program(0, mib=500, percent=30))
    (gpu,) = job["gpu_devices"]
    assert (gpu["sharing"], gpu["other_processes"]) == ("time_sliced", 1)
    assert (gpu["utilization"], job["gpu_mem_peak_bytes"]) == (near(0.9), 500 * MIB)
    assert slurm_profile.gpu_samples().own_utilization.median() == near(0.3)
    assert 0 < job["gpu_utilization"] < 0.31
    assert job["energy_j"] is None
    assert "another job" in job["notes"][0]


def test_a_job_that_leaves_its_card_to_a_neighbour_used_none_of_it(gpu_node, neighbour):
    gpu_node(CUDA_VISIBLE_DEVICES="0").add_process(0, neighbour())
    job = run()
    assert (job["gpu_utilization"], job["gpu_mem_peak_bytes"]) == (0, 0)


@pytest.mark.parametrize("with_neighbour", [False, True])
def test_under_mps_the_server_is_no_neighbour_and_a_neighbour_cannot_be_split_off(
    gpu_node, neighbour, home, with_neighbour
):
    node = gpu_node(CUDA_VISIBLE_DEVICES="1")
    node.add_process(1, neighbour(shutil.copy("/bin/sleep", home / "nvidia-cuda-mps-server")), 30)
    if with_neighbour:
        node.add_process(1, neighbour(), kind="mps")
    client = shlex.quote(node.program(1, mib=262, kind="mps"))
    job = run(f"sh -c {client} & sh -c {client}; wait")
    assert (job["gpu_sharing"], job["gpu_mem_peak_bytes"]) == ("mps", 524 * MIB)
    assert job["gpu_utilization"] == (None if with_neighbour else near(0.2))
    assert (job["energy_j"] is None) == with_neighbour


def test_processes_with_the_hosts_ids_inside_a_container_are_not_called_neighbours(gpu_node):
    gpu_node(CUDA_VISIBLE_DEVICES="1").add_process(1, 4_999_999)
    job = run()
    assert (job["gpu_utilization"], job["gpu_sharing"]) == (near(0.2), None)
    assert "did not say whose" in job["notes"][0]


@pytest.mark.parametrize(
    ("what", "cause"), [(3, "not supported"), (999, "NVML error 999"), ("hang", "does not answer")]
)
def test_a_call_that_goes_wrong_costs_its_own_value_and_one_warning(gpu_node, what, cause):
    node = gpu_node(CUDA_VISIBLE_DEVICES="0")
    node.fault(0, "DeviceGetTemperature", what)
    job = run(node.readings(0), warning=cause)
    (gpu,) = job["gpu_devices"]
    assert (gpu["temperature_c"], gpu["sm_clock_hz"]) == (None, near(1.2e9))
    assert job["gpu_utilization"] == near(0.1)


@pytest.mark.parametrize(
    ("device", "function", "what", "cause"),
    [
        ("", "InitWithFlags", 18, "differ in version"),
        ("", "InitWithFlags", 9, "not loaded"),
        ("", "InitWithFlags", "hang", "does not answer"),
        (0, "DeviceGetPowerUsage", "crash", "crashed"),
        (0, "all", 15, "was lost"),
    ],
)
def test_a_broken_driver_costs_unknown_values_and_one_warning(
    gpu_node, home, device, function, what, cause
):
    gpu_node(**IN_SLURM, SLURM_JOB_GPUS="0", CUDA_VISIBLE_DEVICES="0").fault(device, function, what)
    job = run(warning=cause)
    assert (job["gpus"], job["exit_code"], uuids(job)) == (1, 3, [])
    assert job["gpu_utilization"] is job["gpu_mem_peak_bytes"] is job["energy_j"] is None
    assert job["cpu_s"] is not None
    assert not list(home.glob("core*"))


def test_an_impossible_value_is_unknown_and_spoils_nothing_else(gpu_node):
    gpu_node(CUDA_VISIBLE_DEVICES="0").set(0, busy=2**32 - 1, used_bytes=2**64 - 1)
    job = run(warning="impossible value")
    assert job["gpu_utilization"] is job["gpu_mem_peak_bytes"] is None
    header, first, *_ = profjob("export", "last", "--gpus").stdout.splitlines()
    row = dict(zip(header.split(","), first.split(","), strict=True))
    assert (row["gpu"], row["utilization"], row["power_w"]) == (uuid(0), "", "100.0")


def test_a_gpu_that_is_lost_in_mid_run_has_unknown_totals_and_keeps_its_samples(gpu_node):
    node = gpu_node(CUDA_VISIBLE_DEVICES="0")
    lose = f"printf 15 > {node.folder}/0/fault.all"
    job = run(f"{node.readings(0)}; {lose}; sleep 2", warning="was lost")
    assert job["gpu_utilization"] is job["energy_j"] is None
    assert slurm_profile.gpu_samples().utilization[0] == near(0.1)


def test_a_neighbours_lost_card_costs_the_job_nothing(gpu_node):
    gpu_node(CUDA_VISIBLE_DEVICES="1").fault(0, "all", 15)
    assert uuids(run()) == [uuid(1)]


def test_the_helper_is_not_counted_as_the_job_and_ends_with_it(gpu_node):
    node = gpu_node(CUDA_VISIBLE_DEVICES="0")
    node.fault("", "InitWithFlags", "hang")
    find = "until pgrep -P $PPID -f 'helper[.]program' > helper; do sleep 0.1; done; sleep 0.5"
    job = run(find, warning="does not answer")
    assert "python" not in " ".join(use.name for use in slurm_profile.load_job().commands)
    assert job["mem_peak_bytes"] < 10 * MIB
    status = Path(f"/proc/{int(Path('helper').read_text())}/status")
    wait_for(lambda: "zombie" in read_text(str(status)) or not status.exists())


def test_on_a_shared_card_an_empty_list_of_processes_proves_nothing(gpu_node):
    gpu_node(**IN_SLURM, SLURM_STEP_GPUS="1", SLURM_SHARDS_ON_NODE="1", CUDA_VISIBLE_DEVICES="1")
    job = run()
    assert job["gpu_utilization"] is job["gpu_mem_peak_bytes"] is job["energy_j"] is None
