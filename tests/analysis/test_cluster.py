import contextlib
import json
import random
import time

import pytest

from slurm_profile.model.choice import Choice
from slurm_profile.model.row import JobRow, RowFinding
from slurm_profile.query.tables.database import Tables
from slurm_profile.query.tables.source import Gaps, Known
from slurm_profile.report.cluster_review import review_cluster
from slurm_profile.report.views.cluster.summary import verdict_of
from slurm_profile.settings.loading import Prices, load_settings
from slurm_profile.slurm.config.capacity import Capacity, Node
from slurm_profile.store.archive import History
from slurm_profile.text.dates import parse_month
from support import EPOCH, GIB, gpu_tables, profjob, record

HOUR = 3600.0
ROW = JobRow(
    label="1",
    cluster="test",
    attempt=0,
    user="ada",
    account="chem",
    name="water",
    partition="small",
    state="COMPLETED",
    started=EPOCH,
    elapsed_s=HOUR,
    queue_wait_s=60.0,
    nodes=1,
    node_list="n1",
    cpus=10,
    threads_per_core=1,
    gpus=0,
    mem_bytes=10 * GIB,
    cpu_efficiency=0.5,
    mem_peak_bytes=2 * GIB,
)


@pytest.fixture
def review():
    def make(rows, prices=None, history=None, **choice):
        with contextlib.closing(Tables(prices or {})) as known:
            known.load("given", rows)
            known.set_jobs(["FROM given"])
            return review_cluster(
                Known(known, Gaps(history=history)), Choice(**choice), load_settings()
            )

    return make


def test_waste_is_what_was_held_and_not_used_and_unknown_use_is_not_waste(review):
    rows = [
        ROW,
        ROW._replace(user="bob", cpus=30, cpu_efficiency=0.1, queue_wait_s=180.0),
        ROW._replace(user="cy", cpus=1000, cpu_efficiency=None, mem_peak_bytes=None),
        ROW._replace(partition="gpu", gpus=4, gpu_utilization=0.25, cpu_efficiency=1.02),
    ]
    found = review(rows, {"gpu": Prices(gpu_hour=2)})
    small, gpu = found.totals.partitions
    assert (small.core_hours, small.measured_core_hours, small.wasted_core_hours) == (1040, 40, 32)
    assert (small.cpu_efficiency, small.mem_efficiency) == pytest.approx((0.2, 0.2))
    assert (small.queue_wait_s, small.cost, gpu.cost, gpu.wasted_gpu_hours) == (60, None, 8, 3)
    assert [(use.key, use.wasted_core_hours) for use in found.totals.users] == [
        ("ada", 5),
        ("bob", 27),
        ("cy", None),
    ]
    assert "of the GPU-hours that were measured sat idle" in verdict_of(found, Gaps(), "").headline
    assert found.totals.workloads[0].key == "water (ada)"
    assert sum(point.wasted_core_hours for point in found.totals.trend) == pytest.approx(32)


def test_a_job_counts_for_its_time_within_the_period(review):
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


def test_a_slow_node_is_named_and_noise_is_not(review):
    (found,) = review(runs(1, {7: 1.4})).nodes.slow
    assert (found.node, found.runs, found.workloads) == ("n7", 9, 3)
    assert found.slowdown == pytest.approx(1.4, rel=0.1)
    assert sum(bool(review(runs(seed, {})).nodes.slow) for seed in range(20)) <= 2


def test_a_node_with_longer_work_or_in_a_slower_partition_is_not_slow(review):
    rows = runs(1, {})
    rows += [ROW._replace(name="long", node_list="n3", elapsed_s=9e5)] * 9
    rows += [row._replace(partition="old", node_list="o1", elapsed_s=9e5) for row in rows[:9]]
    assert review(rows).nodes.slow == []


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
    record("1", cpus=6)
    profjob("import", "-", input="JobID|User|AllocCPUS|Elapsed\n1|user|6|10:00\n2|bob|1|1:00:00\n")
    found = json.loads(profjob("cluster", "--json").stdout)
    assert (found["jobs"], found["recorded_jobs"], found["core_hours"]) == (2, 1, 2)


def test_without_jobs_it_says_how_to_get_some_and_a_bad_date_is_refused(home):
    assert "profjob import --help" in profjob("cluster", "-o", "page.html").stdout
    assert "No jobs" in (home / "page.html").read_text()
    assert "needs a date or an age" in profjob("cluster", "--since", "3m", status=2).stderr
    for when in ("7d", "now-2weeks", "2024-03-01", "2024-03-01T08:00"):
        assert json.loads(profjob("cluster", "--since", when, "--json").stdout)["since"] > 0


def test_waste_in_money_is_the_price_of_what_was_idle_or_unused(review):
    rows = [ROW, ROW._replace(partition="whole"), ROW._replace(partition="free", cpus=20)]
    rows += [ROW._replace(partition="gpu", gpus=2, gpu_utilization=0.25, mem_peak_bytes=None)]
    prices = {"small": Prices(cpu_hour=1, gb_hour=0.5), "whole": Prices(node_hour=40)}
    found = review(rows, prices | {"gpu": Prices(gpu_hour=4, gb_hour=1)})
    assert {use.key: (use.cost, use.wasted_cost) for use in found.totals.partitions} == {
        "small": (15, 5 + 4),
        "whole": (40, 20),
        "gpu": (18, 6),
        "free": (None, None),
    }
    assert "40% of the core-hours have no price." in verdict_of(found, Gaps(), "EUR").notes


def test_a_job_that_others_slowed_is_not_blamed(review):
    crowded = RowFinding("contention", "warning", "others took its cores", "", 5.0, 0.0, 0.0)
    found = review([ROW, ROW._replace(user="bob", cpus=90, findings=(crowded,))])
    assert [(u.key, u.wasted_core_hours) for u in found.totals.users] == [("ada", 5), ("bob", None)]
    assert (found.total.core_hours, found.total.slowed_core_hours) == (100, 90)
    assert not any("unknown" in note for note in verdict_of(found, Gaps(), "EUR").notes)


def test_the_trend_has_no_zero_for_an_unknown_and_adds_up(review):
    blind = ROW._replace(gpus=1, cpu_efficiency=None, started=EPOCH + 2 * HOUR, elapsed_s=1234.0)
    trend = review([ROW, blind]).totals.trend
    assert {point.wasted_gpu_hours for point in trend} == {None}
    assert [p.wasted_core_hours for p in (trend[0], trend[7], trend[-1])] == [
        pytest.approx(5 / 6),
        0,
        None,
    ]
    assert sum(point.core_hours for point in trend) == pytest.approx(10 + 12340 / HOUR)


def test_outcomes_programs_and_memory_are_ranked(review):
    rows = [ROW._replace(program="lmp", name=f"run{n}") for n in range(6)]
    rows += [ROW._replace(state=state, program="bwa") for state in ("FAILED", "TIMEOUT", "FAILED")]
    rows += [ROW._replace(user="cy", cpu_efficiency=1.0, mem_bytes=900 * GIB)]
    found = review(rows)
    assert [(u.key, u.core_hours) for u in found.totals.programs[:2]] == [("lmp", 60), ("bwa", 30)]
    assert [(u.key, u.wasted_gb_hours) for u in found.memory_wasters] == [("cy", 898), ("ada", 72)]
    said = "30% of the core-hours went to jobs that failed or timed out."
    assert said in verdict_of(found, Gaps(), "EUR").paragraphs


def test_a_month_is_held_against_the_month_before_and_against_capacity(review, monkeypatch):
    nodes = {"n1": Node(16, 0, {"small", "long"}), "n2": Node(4, 2, {"long"})}
    monkeypatch.setattr(
        "slurm_profile.report.cluster_review.read_capacity", lambda: Capacity("test", nodes)
    )
    (start, since), until = parse_month("2023-01"), parse_month("2023-02")[1]
    rows = [ROW._replace(started=start + 60, elapsed_s=since - start - 60 + 336 * HOUR)]
    found = review(rows, since=since, until=until)
    assert (found.earlier.since, round(found.earlier.total.core_hours)) == (start, 7440)
    assert (found.offered.core_share, found.offered_by_partition["small"].core_share) == (
        0.25,
        0.3125,
    )
    assert "2023-02-01 to 2023-02-28, both included" in verdict_of(found, Gaps(), "").about
    assert "For each day, they held 50% fewer" in verdict_of(found, Gaps(), "").paragraphs[0]
    assert review(rows, since=start, until=since).earlier is None
    assert review([ROW._replace(cluster="other")]).offered is None


def ends(seed, fails):
    """Each user's jobs fail at a rate of their own, and some take two nodes."""
    chance, rows = random.Random(seed), []
    for _ in range(2000):
        user, node, wide = chance.randrange(12), chance.randrange(20), chance.random() < 0.3
        rate = max([0.02 * user, *(fails.get(node + n, 0) for n in range(1 + wide))])
        rows.append(
            ROW._replace(
                user=f"u{user}",
                nodes=1 + wide,
                node_list=f"n[{node}-{node + 1}]" if wide else f"n{node}",
                state="FAILED" if chance.random() < rate else "CANCELLED",
            )
        )
    return rows


def test_a_failing_node_is_named_and_its_neighbours_and_one_users_array_are_not(review):
    array = [ROW._replace(user="u1", node_list="n3", state="FAILED")] * 80
    (found,) = review(ends(1, {7: 0.7}) + array).nodes.failing
    assert (found.name, found.users) == ("n7", 12)
    assert found.expected / found.jobs == pytest.approx(0.11, abs=0.04)
    assert not any(review(ends(seed, {})).nodes.failing for seed in range(4))


def test_a_node_whose_latest_jobs_went_unrecorded_has_a_stopped_agent(review):
    def jobs(node, recorded):
        return [
            ROW._replace(node_list=node, started=EPOCH + at * HOUR, recorded=mark == "+")
            for at, mark in enumerate(recorded)
        ]

    rows = jobs("n1", "++---") + jobs("n2", "+--++") + jobs("n3", "----") + jobs("n4", "+---")
    rows += [ROW._replace(node_list="n[4-5]", nodes=2, started=EPOCH + 9 * HOUR, recorded=True)]
    assert review(rows, history=History()).nodes.stopped == [("n1", EPOCH + 2 * HOUR, 3)]
