import json
import os
import random
import time

import pytest

from slurm_profile.analysis.cluster import review_cluster
from slurm_profile.model.row import JobRow
from slurm_profile.query import job_rows
from slurm_profile.query.cache import no_progress
from slurm_profile.settings.loading import Prices, load_settings
from support import EPOCH, GIB, gpu_tables, profjob, record

HOUR = 3600.0
ROW = JobRow(
    *("1", "test", 0, "ada", "chem", "water", "small", "COMPLETED", EPOCH, HOUR, 60.0),
    *(1, "n1", 10, 0, 10 * GIB, 0.5, 2 * GIB),
)


def review(rows, prices=None, **period):
    return review_cluster(rows, load_settings()._replace(prices=prices or {}), **period)


def test_waste_is_what_was_held_and_not_used_and_unknown_use_is_not_waste():
    rows = [
        ROW,
        ROW._replace(user="bob", cpus=30, cpu_efficiency=0.1, queue_wait_s=180.0),
        ROW._replace(user="cy", cpus=1000, cpu_efficiency=None, mem_peak_bytes=None),
        ROW._replace(partition="gpu", gpus=4, gpu_utilization=0.25, cpu_efficiency=1.02),
    ]
    found = review(rows, {"gpu": Prices(gpu_hour=2)})
    small, gpu = found.partitions
    assert (small.core_hours, small.measured_core_hours, small.wasted_core_hours) == (1040, 40, 32)
    assert (small.cpu_efficiency, small.mem_efficiency) == pytest.approx((0.2, 0.2))
    assert (small.queue_wait_s, small.cost, gpu.cost, gpu.wasted_gpu_hours) == (60, None, 8, 3)
    assert [(use.key, use.wasted_core_hours) for use in found.users] == [
        ("ada", 5),
        ("bob", 27),
        ("cy", None),
    ]
    assert found.workloads[0].key == "water (ada)"
    assert sum(point.wasted_core_hours for point in found.trend) == pytest.approx(32)


def test_a_job_counts_for_its_time_within_the_period():
    rows = [ROW._replace(elapsed_s=4 * HOUR), ROW._replace(started=None)]
    assert review(rows).total.core_hours == 50
    assert review(rows, since=EPOCH + 3 * HOUR).total.core_hours == 10
    assert review(rows, since=EPOCH + HOUR, until=EPOCH + 3 * HOUR).total.wasted_core_hours == 10
    assert review(rows, since=EPOCH + 5 * HOUR).total.jobs == 0


def runs(seed, slow):
    chance = random.Random(seed)
    return [
        ROW._replace(
            name=f"work{work}",
            node_list=f"n{node}",
            elapsed_s=600 * work * chance.lognormvariate(0, 0.1) * slow.get(node, 1),
        )
        for work in (1, 5, 20)
        for node in range(20)
        for _ in range(3)
    ]


def test_a_slow_node_is_named_and_noise_is_not():
    (found,) = review(runs(1, {7: 1.4})).slow_nodes
    assert (found.node, found.runs, found.workloads) == ("n7", 9, 3)
    assert found.slowdown == pytest.approx(1.4, rel=0.1)
    assert sum(bool(review(runs(seed, {})).slow_nodes) for seed in range(20)) <= 2


def test_a_node_with_longer_work_or_in_a_slower_partition_is_not_slow():
    rows = runs(1, {})
    rows += [ROW._replace(name="long", node_list="n3", elapsed_s=9e5)] * 9
    rows += [row._replace(partition="old", node_list="o1", elapsed_s=9e5) for row in rows[:9]]
    assert review(rows).slow_nodes == []


def test_right_now_means_the_last_minutes():
    running = {"state": "RUNNING", "exit_code": None, "cpus": 8, "elapsed_s": 6000.0}
    running["start"] = time.time() - EPOCH - 6000
    record("1", busy=lambda share: 8 if share < 0.8 else 1, **running)
    record("2", busy=lambda share: 1 if share < 0.8 else 8, **running)
    record("3", busy=8, tables=gpu_tables(6000.0, (0.1,)), request={"gpus": 1}, **running)
    record("4", cpus=64)
    found = json.loads(profjob("cluster", "--json").stdout)["wasting_now"]
    assert [job["job"] for job in found] == ["3", "1"]
    assert (found[0]["idle_gpus"], found[1]["idle_cores"]) == pytest.approx((0.9, 7))


def test_a_job_counts_once_and_a_finished_one_is_read_once(monkeypatch, home):
    path = record("1", cpus=6)
    profjob("import", "-", input="JobID|User|AllocCPUS|Elapsed\n1|user|6|10:00\n2|bob|1|1:00:00\n")
    found = json.loads(profjob("cluster", "--json").stdout)
    assert (found["jobs"], found["recorded_jobs"], found["core_hours"]) == (2, 1, 2)
    monkeypatch.setattr(time, "time_ns", lambda: path.stat().st_mtime_ns + 10**10)
    first = job_rows.read_cluster_jobs(load_settings(), pytest.fail, no_progress)
    monkeypatch.setattr(job_rows, "read_folders", lambda *_: pytest.fail("read again"))
    assert job_rows.read_cluster_jobs(load_settings(), pytest.fail, no_progress) == first


def test_a_job_from_before_the_period_is_not_read():
    record("1")
    (old := record("2")).write_text("damaged")
    os.utime(old.parent, (EPOCH, EPOCH))
    found = job_rows.read_cluster_jobs(load_settings(), pytest.fail, no_progress, EPOCH + 48 * HOUR)
    assert [row.label for row in found.rows] == ["1"]


def test_without_jobs_it_says_how_to_get_some_and_a_bad_date_is_refused(home):
    assert "profjob import --help" in profjob("cluster", "-o", "page.html").stdout
    assert "No jobs" in (home / "page.html").read_text()
    assert "needs a date or an age" in profjob("cluster", "--since", "3m", status=2).stderr
    for when in ("7d", "now-2weeks", "2024-03-01", "2024-03-01T08:00"):
        assert json.loads(profjob("cluster", "--since", when, "--json").stdout)["since"] > 0
