import contextlib
import re
import sqlite3

import pytest

from profile_rows import profile_tables
from slurm_profile.analysis.evidence.outliers import cpu_outliers, memory_outliers
from slurm_profile.analysis.findings import IDS
from slurm_profile.model.profile import Hotspot, PythonHotspot
from slurm_profile.model.recording import CoreUse, Phase, ProcessUse
from slurm_profile.settings.thresholds import Thresholds
from support import (
    GIB,
    MIB,
    ROOT,
    gpu_tables,
    judged,
    listed,
    load,
    profjob,
    record,
    requested,
    shown,
)

KILLED = {"state": "FAILED", "exit_code": 137}


@pytest.mark.parametrize(
    ("job", "ids", "options"),
    [
        ({}, "", "--cpus-per-task=1 --mem=600M --time=00:15:00"),
        ({"cpus": 8}, "idle_cores", "--cpus-per-task=1 --mem=600M"),
        ({"cpus": 2}, "idle_cores", "--cpus-per-task=1"),
        ({"cpus": 8, "busy": 2.9}, "idle_cores", "--cpus-per-task=3"),
        ({"cpus": 8, "busy": 7}, "", "--cpus-per-task=8"),
        (
            {"cpus": 8, "busy": lambda share: 8 if share < 0.2 else 1},
            "serial_phase",
            "--cpus-per-task=8",
        ),
        ({"cpus": 8, "tasks": 2, "busy": 2}, "idle_cores", "--cpus-per-task=1"),
        ({"cpus": 8, "tasks": 8}, "idle_cores", "--cpus-per-task=1"),
        ({"cpus": 8, "request": {"tasks": 8, "cpus_per_task": 1}}, "idle_cores", "--ntasks=1"),
        ({"cpus": 2, "machine": {"threads_per_core": "2"}}, "", "--cpus-per-task=2"),
        ({"cpus": 8, "elapsed_s": 2.0, "mem_limit": 64 * GIB}, "", "--mem=64G"),
        ({"cpus": 8, "sruns": 1, "busy": 0, "mem_limit": 64 * GIB}, "", "--cpus-per-task=8"),
        ({"cpus": 8, "mem_limit": 64 * GIB, **KILLED}, "", "--cpus-per-task=8 --mem=64G"),
        ({"mem_limit": 16 * GIB}, "unused_memory", "--mem=700M"),
        ({"mem_limit": 16 * GIB, "mem": 9 * GIB}, "", "--mem=16G"),
        ({"mem_limit": 500 * MIB, "mem": 10 * MIB}, "", "--mem=500M"),
        (
            {"mem_limit": 9 * GIB, "mem": MIB, "cpus": 64, "tasks": 64, "busy": 64},
            "unused_memory",
            "=600M",
        ),
        ({"mem": 590 * MIB}, "near_memory_limit", "--mem=800M"),
        (
            {"cpus": 4, "busy": 0.2, "flow": {"blocked_s": 3, "disk_read_bytes": 1e8}},
            "io_bound",
            "--cpus-per-task=1",
        ),
        ({"mem": 530 * MIB}, "", "--mem=600M"),
        ({"time_limit_s": 86400.0}, "unused_time", "--time=00:15:00"),
        ({"time_limit_s": 2000.0}, "", "--time=00:33:20"),
        ({"state": "OUT_OF_MEMORY", "exit_code": 137, "mem": MIB}, "out_of_memory", "--mem=1200M"),
        (
            {"mem": 580 * MIB, "state": "CANCELLED", "exit_code": 137},
            "near_memory_limit",
            "--mem=800M",
        ),
        ({"mem": 580 * MIB, **KILLED}, "out_of_memory", "--mem=1200M"),
        (
            {"state": "TIMEOUT", "time_limit_s": 600.0, "mem_limit": 9 * GIB},
            "timeout",
            "9G --time=00:20",
        ),
        ({"state": "TIMEOUT", "cpus": 8}, "timeout idle_cores", "--time=00:30:00"),
    ],
)
def test_findings_and_the_next_request(job, ids, options):
    record(**job)
    findings = judged()
    assert [finding.id for finding in findings] == ids.split()
    assert options in " ".join(requested(load()))


def test_a_finding_gives_its_evidence_its_stake_and_a_fix_to_paste():
    record(cpus=8, elapsed_s=7800.0, time_limit_s=9000.0, program="python")
    (finding,) = judged()
    assert finding.message == (
        "7 of your 8 cores sat idle. `python` ran one thread for the whole 2 h 10 min."
    )
    assert finding.fix == (
        "Request `--cpus-per-task=1`: the job takes as long and costs 15.2 fewer core-hours."
    )


def test_a_job_that_fills_whole_nodes_is_not_told_to_take_one_cpu():
    record(cpus=64, busy=64, request={"cpus_per_task": 1})
    assert requested(load()) == ["--mem=600M", "--time=00:15:00"]


def test_the_most_costly_finding_comes_first():
    record("1", cpus=32, mem_limit=4 * GIB, time_limit_s=86400.0)
    record("2", cpus=2, mem_limit=200 * GIB, time_limit_s=86400.0)
    assert [f.id for f in judged("1")] == ["idle_cores", "unused_memory", "unused_time"]
    assert [f.id for f in judged("2")] == ["unused_memory", "idle_cores", "unused_time"]


def test_memory_is_sized_for_the_fullest_node():
    record(nodes=2, mem_limit=16 * GIB, mem=100 * MIB)
    record(nodes=2, mem_limit=16 * GIB, mem=4 * GIB, node="n2")
    assert judged()[0].options == {"mem": "5G"}


def test_outliers_are_named_and_small_differences_are_not():
    for index in range(12):
        busy = 1 if index == 3 else 7.5 + index / 100
        record(nodes=12, cpus=8, node=f"n{index}", busy=busy, mem=GIB + index * MIB)
    assert [outlier.node for outlier in cpu_outliers(load())] == ["n3"]
    assert memory_outliers(load()) == []


@pytest.mark.parametrize(("busy", "found"), [(0, ["idle_nodes"]), (0.9, [])])
def test_a_node_on_which_nothing_ran(busy, found):
    record(nodes=2)
    record(nodes=2, node="n2", busy=busy)
    assert [finding.id for finding in judged()] == found


def ids(job="last"):
    return " ".join(finding.id for finding in judged(job))


def workers(*cpu_s, start_s=0.0):
    return [[ProcessUse(10 + index, 1, "app", start_s * index, s) for index, s in enumerate(cpu_s)]]


def with_gpus(*busy, job=None, tables=(), **use):
    gpus = gpu_tables(busy=busy, card={"power_limit_w": 400.0, "max_sm_clock_hz": 2e9}, **use)
    return {"tables": [*gpus, *tables], "request": {"gpus": len(busy)}} | (job or {})


def hangs_at(share):
    return lambda gone: 1.0 if gone < share else 0.0


SWAPPED = {"swap_bytes": 400 * MIB}
READING = {"read_bytes": 1e8, "disk_read_bytes": 1e8, "read_calls": 100}
CORES = [CoreUse(0, 600.0)]


@pytest.mark.parametrize(
    ("found", "job", "near_miss"),
    [
        (
            "swapping",
            {"totals": SWAPPED, "flow": {"major_faults": 200}, "mem": 590 * MIB, "busy": 0.3},
            {"totals": SWAPPED, "flow": {"major_faults": 1}},
        ),
        (
            "memory_growth",
            {"mem": lambda gone: gone * 590 * MIB},
            {"mem": lambda gone: min(gone, 0.6) * 800 * MIB},
        ),
        ("stalled", {"busy": hangs_at(0.5)}, {"busy": hangs_at(0.8)}),
        ("stalled", {"busy": 0.0}, {"busy": 0.0, "flow": {"read_bytes": 1e5}}),
        ("stalled", with_gpus(0.0, job={"busy": 0.0}), with_gpus(0.9, job={"busy": 0.0})),
        ("oversubscribed", {"flow": {"cpu_wait_s": 3}}, {"flow": {"cpu_wait_s": 0.2}}),
        (
            "contention",
            {"busy": 0.5, "flow": {"cpu_wait_s": 0.5}, "tables": [CORES]},
            {"busy": 0.85, "flow": {"cpu_wait_s": 0.15}, "tables": [CORES]},
        ),
        (
            "imbalance",
            {
                "cpus": 2,
                "tasks": 2,
                "busy": lambda gone: 2 if gone < 0.2 else 1,
                "tables": workers(600.0, 120.0),
            },
            {"cpus": 2, "tasks": 2, "busy": 1.8, "tables": workers(600.0, 480.0)},
        ),
        (
            "io_bound",
            {"busy": 0.2, "flow": READING | {"blocked_s": 0.8}},
            {"busy": 0.8, "flow": READING | {"blocked_s": 0.2}},
        ),
        (
            "io_bound",
            {"busy": 0.2, "flow": {"read_bytes": 1e8, "node_ib_received_bytes": 1e8}},
            {"busy": 0.2, "flow": {"node_io_pressure_s": 0.9, "node_ib_received_bytes": 1e8}},
        ),
        (
            "small_io",
            {"busy": 0.2, "flow": READING | {"blocked_s": 0.8, "read_calls": 1e5}},
            {"flow": {"read_bytes": 1e4, "read_calls": 1000}},
        ),
        ("gpu_unused", with_gpus(0.0), with_gpus(0.9)),
        ("gpu_starved", with_gpus(0.2), with_gpus(0.6)),
        ("gpu_starved", with_gpus(0.2, job={"cpus": 8}), with_gpus(0.2, job={"busy": 0.3})),
        (
            "gpu_starved",
            with_gpus(0.2, job={"busy": 0.2, "flow": READING | {"blocked_s": 0.8}}),
            with_gpus(0.9, job={"busy": 0.2, "flow": READING | {"blocked_s": 0.8}}),
        ),
        (
            "gpu_transfer_bound",
            with_gpus(0.3, pcie_received_bytes=5e12, sm_activity=0.2),
            with_gpus(0.9, pcie_received_bytes=5e12, sm_activity=0.8),
        ),
        (
            "gpu_transfer_bound",
            with_gpus(0.3, tables=[[Phase("copy in", 9, 400.0)]]),
            with_gpus(0.8, tables=[[Phase("copy in", 9, 100.0)]]),
        ),
        (
            "gpu_underfilled",
            with_gpus(0.99, sm_activity=0.1),
            with_gpus(0.99, power_w=77.0, sm_activity=0.6),
        ),
        ("gpu_imbalance", with_gpus(0.95, 0.2), with_gpus(0.95, 0.8)),
        (
            "gpu_throttled",
            with_gpus(0.9, throttled_by_heat=0.6),
            with_gpus(0.9, throttled_by_heat=0.02),
        ),
        (
            "gpu_throttled",
            with_gpus(0.9, throttled_by_power=0.9, sm_clock_hz=1e9),
            with_gpus(0.9, throttled_by_power=0.9, sm_clock_hz=1.8e9),
        ),
        (
            "gpu_contention",
            with_gpus(0.4, utilization=0.99, other_processes=1),
            with_gpus(0.9, utilization=0.92, other_processes=1),
        ),
    ],
)
def test_one_cause_gives_one_finding_and_its_near_miss_none(found, job, near_miss):
    record("1", name="faulty", **job)
    record("2", name="healthy", **near_miss)
    assert (ids("1"), ids("2")) == (found, "")
    (finding,) = judged("1")
    assert finding.core_hours + finding.gpu_hours > 0
    assert re.search(r"(core|GPU)-(hours|minutes)", finding.message + finding.fix)


def test_a_node_with_less_work_than_the_others():
    record(nodes=2, cpus=4, tasks=4, busy=4)
    record(nodes=2, cpus=4, tasks=4, busy=1, node="n2")
    assert ids() == "imbalance"
    assert "one on n2 for 2 min 30 s" in judged()[0].message


@pytest.mark.parametrize(
    ("useful_s", "found"),
    [
        ((120, 120), "communication_bound"),
        ((120, 40), "communication_bound"),  # Even work would save 40 s, and exchanges take 480.
        ((410, 10), "imbalance"),
        ((300, 1), "imbalance"),  # On a busy node, the one that works waits for the other's CPU.
        ((590, 100), "imbalance"),
    ],
)
def test_uneven_ranks_are_named_unless_exchanges_cost_far_more(useful_s, found):
    ranks = [{"program": work_s, "mpi": 600.0 - work_s} for work_s in useful_s]
    record(cpus=2, tasks=2, busy=2, tables=profile_tables(18000, ranks=ranks, python_s=600.0))
    assert ids() == found


@pytest.mark.parametrize(
    ("python_s", "library", "found"),
    [(330, "libm.so.6", "python_bound"), (330, "libopenblas.so", ""), (100, "libm.so.6", "")],
)
def test_a_python_loop_is_named_though_its_powers_run_in_libm(python_s, library, found):
    tables = profile_tables(9000, {"python": python_s, "math": 600 - python_s}, python_s=600.0)
    hotspots = [Hotspot("pow", library, "math", 600 - python_s, None, None)]
    hotspots.append(Hotspot("_PyEval_EvalFrameDefault", "python3.11", "python", python_s / 3))
    in_python = [PythonHotspot("nearest", "near.py", 3, 600.0, 600.0)]
    record(tables=[*tables, hotspots, in_python])
    assert ids() == found


def test_workers_that_follow_one_another_are_no_imbalance():
    record(
        cpus=2,
        busy=2,
        tables=workers(600.0, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0, start_s=50.0),
    )
    assert ids() == ""


def test_growth_says_when_it_meets_the_limit_and_memory_is_not_cut():
    record(mem=lambda gone: gone * GIB, mem_limit=4 * GIB, samples=200)
    (finding,) = judged()
    assert "meets its limit of 4 GiB, 39 min" in finding.message
    assert "--mem=4G" in shown()["suggested_sbatch"]


def record_crowded(until, **job):
    """Four threads get half of their four cores until this share of the time, and then sleep."""

    def half(gone):
        return 2.0 if gone < until else 0.0

    cores = [CoreUse(core, 600.0) for core in range(4)]
    record(cpus=4, busy=half, waiting=half, tables=[cores], **job)


@pytest.mark.parametrize(("until", "lost"), [(1.0, [0.5]), (0.7, [0.35]), (0.3, [])])
def test_others_take_no_time_from_a_job_while_it_sleeps(until, lost):
    record_crowded(until)
    held_hours = 4 * 600 / 3600
    found = [each.core_hours / held_hours for each in judged() if each.id == "contention"]
    assert found == pytest.approx(lost)


@pytest.mark.parametrize("form", ["", "mem-per-cpu=600M"])
def test_more_cpus_are_not_advised_with_the_memory_that_a_job_outgrew(form):
    request = {"form": form, "tasks": 1, "cpus_per_task": 1}
    tables = [[CoreUse(0, 600.0)]]
    record(waiting=lambda gone: 1.0, threads=2, mem=590 * MIB, request=request, tables=tables)
    (finding,) = [each for each in judged() if each.id == "oversubscribed"]
    assert finding.fix.endswith("give each thread a CPU: `--cpus-per-task=2`.")


def test_a_thread_that_often_sleeps_loses_all_of_its_waiting():
    record(busy=lambda gone: 0.1 if gone else 0.7, waiting=lambda gone: 0.3, tables=[CORES])
    (finding,) = judged()
    assert "took 30% of" in finding.message


def test_a_job_that_hung_is_not_told_to_take_a_whole_node():
    record_crowded(0.6, state="TIMEOUT", time_limit_s=600.0)
    assert ids() == "idle_session"


def test_growth_and_a_hang_are_the_evidence_for_the_end_that_they_brought():
    record("1", name="a", mem=lambda gone: gone * 600 * MIB, state="OUT_OF_MEMORY", exit_code=137)
    record("2", name="b", busy=hangs_at(0.2), state="TIMEOUT", time_limit_s=600.0)
    assert (ids("1"), ids("2")) == ("out_of_memory", "idle_session")
    assert "never levelled off" in judged("1")[0].message
    assert "nothing for its last 8 min" in judged("2")[0].message


@pytest.mark.parametrize(
    ("other", "options"),
    [
        ({"mem": 3 * GIB}, "--mem=3900M --time=00:15:00"),
        ({"mem": 15 * GIB}, "--mem=19G --time=00:15:00"),
        ({"mem": MIB, "mem_limit": 2 * GIB, "state": "OUT_OF_MEMORY"}, "--mem=2600M"),
        ({"mem": MIB, "state": "OUT_OF_MEMORY"}, "--mem=20G"),
        ({"elapsed_s": 3000.0}, "--mem=700M --time=01:15:00"),
        ({"elapsed_s": 7200.0, "state": "TIMEOUT", "command": "./app large"}, "--time=03:00:00"),
        # The same command can only have ended sooner by resuming.
        ({"elapsed_s": 7200.0, "state": "TIMEOUT"}, "--mem=16G --time=1-00:00:00"),
        ({"busy": 4}, "--cpus-per-task=4"),
        ({"busy": 4, "command": "./app --threads 4"}, "--cpus-per-task=1"),
        ({"elapsed_s": 3000.0, "partition": "slow"}, "--time=00:15:00"),
        ({"mem": 15 * GIB, "name": "another"}, "--mem=700M"),
    ],
)
def test_the_next_request_is_enough_for_every_run_of_the_workload(other, options):
    roomy = {"cpus": 4, "mem_limit": 16 * GIB, "time_limit_s": 86400.0}
    record("1", **roomy | other)
    record("2", **roomy, start=9000.0)
    assert options in shown("2")["suggested_sbatch"]
    assert listed()[0] == shown("2")


def test_programs_that_only_share_an_interpreter_are_not_one_workload():
    same = {"name": "python3", "program": "python3", "mem_limit": 16 * GIB}
    record("1", command="python3 -c a", mem=15 * GIB, **same)
    record("2", command="python3 -c b", start=900.0, **same)
    assert "--mem=700M" in shown("2")["suggested_sbatch"]


@pytest.mark.parametrize(
    ("earlier_s", "latest", "found"),
    [
        ([400, 410, 390], {}, "regression"),
        ([400, 410, 900, 390], {}, "regression"),
        ([520, 530, 510], {}, ""),
        ([150, 400, 700], {}, ""),
        ([400], {}, ""),
        ([400, 410, 390], {"command": "./app larger"}, ""),
        ([400, 410, 390], {"partition": "slow"}, ""),
        ([400, 410, 390], {"busy": hangs_at(0.6)}, "stalled"),
    ],
)
def test_a_regression_needs_earlier_runs_that_are_alike(earlier_s, latest, found):
    for index, elapsed_s in enumerate(earlier_s, 1):
        record(
            str(index), elapsed_s=float(elapsed_s), start=1000.0 * index, machine={"kernel": "6.1"}
        )
    record("9", start=9000.0, machine={"kernel": "6.8"}, node="n7", **latest)
    assert (ids("9"), ids("1")) == (found, "")
    if found == "regression":
        assert "the Linux kernel went from `6.1` to `6.8`" in judged("9")[0].message
        assert "--exclude=n7" in judged("9")[0].fix


def test_a_site_sets_thresholds_prices_and_a_link(home):
    record(cpus=8, busy=5, mem_limit=64 * GIB, elapsed_s=3600.0, time_limit_s=86400.0)
    assert ids() == "unused_memory idle_cores unused_time"
    with (home / "settings.toml").open("a") as settings:
        settings.write(
            '[findings]\ndocs = "https://hpc.example.org/a?b&c#{id}"\noff = ["unused_time"]\n'
            "[partitions.small]\ncpu_hour = 2\ngb_hour = 0.01\n[thresholds]\n"
        )
    first, second = shown()["findings"]
    assert (first["cost"], first["link"]) == (6, "https://hpc.example.org/a?b&c#idle_cores")
    assert first["message"].endswith("At stake: 6 USD (3 core-hours).")
    assert second["cost"] == pytest.approx(0.635, abs=0.001)
    assert first["link"] in profjob("show", "1").stdout
    assert (
        'href="https://hpc.example.org/a?b&amp;c#idle' in profjob("report", "1", "-o", "-").stdout
    )
    with (home / "settings.toml").open("a") as settings:
        settings.write("idle_cores_share = 0.5\n")
    assert ids() == "unused_memory"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[findings]\ndocs = "javascript:alert(1)"', "must be a web address"),
        ("[thresholds]\nidle_cores_share = 25", "must be a share from 0 to 1"),
    ],
)
def test_a_bad_threshold_or_link_is_named(home, text, words):
    (home / "settings.toml").write_text(text)
    assert words in profjob("list", status=2).stderr


def test_a_misspelt_finding_is_named(home):
    (home / "settings.toml").write_text('[findings]\noff = ["idle_core"]')
    assert "`idle_core`, which no finding is called" in profjob("list").stderr


@pytest.mark.parametrize("value", [0, 1])
def test_no_threshold_can_break_a_check(home, value):
    (home / "settings.toml").write_text(
        "[thresholds]\n" + "".join(f"{name} = {value}\n" for name in Thresholds._fields)
    )
    for index, job in enumerate(
        [{}, {"busy": 0.0}, {"cpus": 2, "busy": 2}, with_gpus(0.0), with_gpus(0.9, 0.9)]
    ):
        record(str(index), start=1000.0 * index, **job)
        assert set(ids(str(index)).split()) <= set(IDS)


def test_every_finding_and_threshold_is_documented():
    manual = (ROOT / "docs/reference/findings.md").read_text()
    assert [name for name in (*IDS, *Thresholds._fields) if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(
    ("first", "second", "found"),
    [
        ((0.0, 60.0, 60.0, "index"), (60.0, 500.0, 500.0, "mem"), ""),
        ((0.0, 50.0, 50.0, None), (50.0, 500.0, 500.0, None), ""),
        ((0.0, 100.0, 600.0, "view"), (0.0, 500.0, 600.0, "sort"), ""),
        ((0.0, 100.0, 100.0, None), (0.0, 600.0, 600.0, None), "imbalance"),
    ],
)
def test_only_processes_that_do_the_same_work_side_by_side_can_be_uneven(first, second, found):
    processes = [ProcessUse(pid, 1, "bwa", *use) for pid, use in enumerate((first, second), 10)]
    record(cpus=2, busy=lambda gone: 2 if gone < 0.2 else 1, tables=[processes])
    assert ("imbalance" in ids()) == bool(found)


def test_a_job_that_only_sleeps_used_none_of_its_cores():
    record(cpus=2, busy=0, elapsed_s=60.0, time_limit_s=90.0)
    (finding,) = judged()
    assert finding.headline == "Both of your cores sat idle."


def test_a_cgroup_that_held_more_than_the_command_forbids_a_cut():
    path = record(mem=MIB, mem_limit=16 * GIB)
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE status SET cgroup_mem_bytes = ?", [GIB])
    job = shown()
    assert (job["findings"], job["mem_peak_may_be_low"]) == ([], True)
    assert "--mem=16G" in job["suggested_sbatch"]
