import pytest

from slurm_profile.analysis.findings import findings_of
from slurm_profile.analysis.outliers import cpu_outliers, memory_outliers
from slurm_profile.analysis.request import next_request
from support import GIB, MIB, load, record

KILLED = {"state": "FAILED", "exit_code": 137}


@pytest.mark.parametrize(
    ("job", "ids", "options"),
    [
        ({}, "", "--cpus-per-task=1 --mem=600M --time=00:15:00"),
        ({"cpus": 8}, "idle_cores", "--cpus-per-task=1 --mem=600M"),
        ({"cpus": 2}, "idle_cores", "--cpus-per-task=1"),
        ({"cpus": 8, "busy": 2.9}, "idle_cores", "--cpus-per-task=3"),
        ({"cpus": 8, "busy": 7}, "", "--cpus-per-task=8"),
        ({"cpus": 8, "busy": lambda share: 8 if share < 0.2 else 1}, "", "--cpus-per-task=8"),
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
        ({"mem": 590 * MIB}, "", "--mem=800M"),
        ({"time_limit_s": 86400.0}, "unused_time", "--time=00:15:00"),
        ({"time_limit_s": 2000.0}, "", "--time=00:33:20"),
        ({"state": "OUT_OF_MEMORY", "exit_code": 137, "mem": MIB}, "out_of_memory", "--mem=1200M"),
        ({"mem": 580 * MIB, "state": "CANCELLED", "exit_code": 137}, "", "--mem=800M"),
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
    findings = findings_of(load())
    assert [finding.id for finding in findings] == ids.split()
    assert options in " ".join(next_request(load(), findings))


def test_a_finding_gives_its_evidence_its_stake_and_a_fix_to_paste():
    record(cpus=8, elapsed_s=7800.0, time_limit_s=9000.0, program="python")
    (finding,) = findings_of(load())
    assert finding.message == (
        "7 of your 8 cores sat idle. `python` ran one thread for the whole 2 h 10 min."
    )
    assert finding.fix == (
        "Request `--cpus-per-task=1`: the job takes as long and costs 15.2 fewer core-hours."
    )


def test_a_job_that_fills_whole_nodes_is_not_told_to_take_one_cpu():
    record(cpus=64, busy=64, request={"cpus_per_task": 1})
    assert next_request(load(), findings_of(load())) == ["--mem=600M", "--time=00:15:00"]


def test_the_most_costly_finding_comes_first():
    record("1", cpus=32, mem_limit=4 * GIB, time_limit_s=86400.0)
    record("2", cpus=2, mem_limit=200 * GIB, time_limit_s=86400.0)
    assert [f.id for f in findings_of(load("1"))] == ["idle_cores", "unused_memory", "unused_time"]
    assert [f.id for f in findings_of(load("2"))] == ["unused_memory", "idle_cores", "unused_time"]


def test_memory_is_sized_for_the_fullest_node():
    record(nodes=2, mem_limit=16 * GIB, mem=100 * MIB)
    record(nodes=2, mem_limit=16 * GIB, mem=4 * GIB, node="n2")
    assert findings_of(load())[0].options == {"mem": "5G"}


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
    assert [finding.id for finding in findings_of(load())] == found
