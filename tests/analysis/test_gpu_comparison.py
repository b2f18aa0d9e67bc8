import itertools
import time

import pytest

from slurm_profile.analysis.compare.comparison import compare
from slurm_profile.analysis.findings import findings_of
from slurm_profile.model.recording import Detail, Phase, Work
from slurm_profile.query.jobs.activity import read_activity
from slurm_profile.query.jobs.merge.job import runs_of
from slurm_profile.report.render.json.comparison import comparison_summary
from slurm_profile.report.views.comparison import summary as comparison_view
from slurm_profile.settings.loading import Prices, load_settings
from support import GIB, gpu_tables, load, record

_ids = itertools.count(1)
ON_GPU = {"partition": "gpu", "request": {"gpus": 1, "node_gpus": 1}}


def run(*tables, **job):
    number = next(_ids)
    record(str(number), tables=tables, **{"start": 1000.0 * number} | job)
    return load(str(number))


def kernel(rate, transfer_s=0.0, amount=1000.0, unit="GFLOP"):
    return [Work("kernel", 0, unit, amount, rate, transfer_s, 0.0, 600.0)]


def printed(rate):
    return [Work("output", 0, "steps", rate=rate)]


def words(comparison):
    return " ".join([comparison_view.headline(comparison), *comparison_view.evidence(comparison)])


def test_rate_cost_energy_and_model_per_unit_with_both_speed_ups():
    prices = {"small": Prices(cpu_hour=0.036), "gpu": Prices(gpu_hour=3.6)}
    runs = [run(kernel(10.0)), run(kernel(100.0, 10.0), *gpu_tables(), **ON_GPU)]
    comparison = compare(runs, load_settings()._replace(prices=prices))
    cpu, gpu = comparison_summary(comparison)["groups"]
    expected = {"rate": 100, "time_per_unit_s": 0.01, "cost_per_unit": 2e-5}
    expected |= {"energy_per_unit_j": 180, "compute_speedup": 10, "end_to_end_speedup": 5}
    assert {key: gpu[key] for key in expected} == pytest.approx(expected)
    assert (gpu["gpu_model"], cpu["gpu_model"], cpu["energy_per_unit_j"]) == (
        "NVIDIA H100",
        None,
        None,
    )
    assert words(comparison).startswith("gpu is the fastest, and small is the cheapest.")
    assert "10.0× in compute alone, and 5.00× end to end" in words(comparison)
    assert comparison.warnings == []


def test_transfers_can_cost_the_gpu_its_lead_and_without_prices_none_is_cheapest():
    runs = [run(kernel(10.0)), run(kernel(100.0, 500.0), *gpu_tables(), **ON_GPU)]
    comparison = compare(runs, load_settings())
    assert words(comparison).startswith("gpu computes fastest, but small wins end to end.")
    assert comparison.cheapest is None
    assert "can't be set against GPU-hours" in comparison.warnings[0]


def test_any_program_that_marks_compute_gets_both_speed_ups():
    cpu = run([Phase("compute", 1, 500.0)])
    gpu = run([Phase("Compute", 1, 50.0)], elapsed_s=200.0, **ON_GPU)
    assert "10.0× in compute alone, and 3.00× end to end" in words(
        compare([cpu, gpu], load_settings())
    )


@pytest.mark.parametrize(
    ("gpu_rates", "headline"),
    [
        ((1, 8, 50, 90), "The GPU starts to win between size 256 and 1,024."),
        ((20, 5, 50, 90), "The GPU starts to win between size 256 and 1,024."),
        ((20, 30, 50, 90), "The GPU wins from size 64, the smallest tried."),
        ((1, 2, 50, 9), "The GPU is no faster than the CPU at size 4,096, the largest tried."),
    ],
)
def test_the_size_at_which_the_gpu_starts_to_win(gpu_rates, headline):
    runs = []
    for size, rate in zip((64, 256, 1024, 4096), gpu_rates, strict=True):
        sized = {"parameters": {"size": str(size)}, "command": f"./app {size}"}
        runs += [
            run(kernel(1000.0, 1000 / rate - 1), **ON_GPU, **sized),
            run(kernel(10.0), **sized),
        ]
    comparison = compare(runs, load_settings())
    assert words(comparison).startswith(headline)
    assert "In compute alone, it wins from size 64" in words(comparison)
    on_gpu = [g for g in comparison.groups if g.on_gpu]
    speedups = [comparison.speedup(group, "end_to_end_pace_s") for group in on_gpu]
    assert speedups == pytest.approx([rate / 10 for rate in gpu_rates])
    assert not any("same workload" in warning for warning in comparison.warnings)


def test_separate_jobs_side_by_side_on_one_card_have_their_rates_summed():
    def job(rate, start, sharing, uuid="GPU-a"):
        tables = printed(rate), *gpu_tables(uuid=uuid)
        return run(*tables, start=start, parameters={"sharing": sharing}, **ON_GPU)

    runs = [job(1971.78, 0.0, "alone"), job(1971.78, 0.0, "alone", uuid="GPU-b")]
    runs += [job(2020.0, 1000.0, "mps"), job(2019.7, 1001.0, "mps")]
    comparison = compare(runs, load_settings())
    alone, shared = comparison.groups
    assert (len(alone.runs), len(shared.runs), round(comparison.speedup(shared), 2)) == (2, 1, 2.05)
    assert "2 processes did 2,020 and 2,020: 4,040 steps/s together" in words(comparison)
    assert comparison.cost_unit == "GPU-hours"
    assert shared.cost_per_unit == pytest.approx(1 / 3600 / 4039.7)


@pytest.mark.parametrize(("second_start", "rate"), [(0.0, 30), (300.0, 20), (600.0, 15)])
def test_steps_add_their_rates_only_for_the_time_that_they_overlap(second_start, rate):
    record(tables=[printed(10.0)], command="./a")
    record(tables=[printed(20.0)], command="./b", step="1", start=second_start)
    assert [each.rate for each in runs_of(load(), time.time())] == [pytest.approx(rate)]


@pytest.mark.parametrize(
    ("other", "warning"), [([kernel(5.0, unit="GB")], "`GFLOP` and `GB`"), ([], "has no rate")]
)
def test_rates_that_cannot_be_compared_leave_the_ranking_to_time(other, warning):
    runs = [run(kernel(10.0)), run(*other, partition="b", elapsed_s=300.0)]
    comparison = compare(runs, load_settings())
    assert (comparison.speedup(comparison.groups[1]), warning in comparison.warnings[0]) == (
        2,
        True,
    )


def test_a_node_whose_rate_could_not_be_read_leaves_the_jobs_unknown():
    record(tables=[printed(10.0)], nodes=2)
    record(tables=[[Detail("problem", "the rate", "the pattern is too slow")]], nodes=2, node="n2")
    assert load().rate is None


def test_a_card_that_steps_use_in_turn_or_together_counts_once():
    on_gpu = ON_GPU | {"scope": "command", "step": "batch"}
    under_mps = gpu_tables(own_utilization=None, job_processes=1)
    record(tables=under_mps, pid=1, **on_gpu)
    record(tables=under_mps, pid=2, **on_gpu)
    together = load()
    assert (together.gpu_utilization, together.energy_j) == pytest.approx((0.9, 300 * 600))
    assert together.gpu_mem_peak_bytes == 2 * GIB
    record("2", tables=gpu_tables(busy=[0.2]), start=5000.0, **on_gpu)
    record("2", tables=gpu_tables(busy=[0.6]), start=6000.0, **on_gpu)
    in_turn = load("2")
    assert (in_turn.gpu_utilization, in_turn.energy_j) == pytest.approx((0.4, 300 * 1200))
    assert in_turn.gpu_mem_peak_bytes == GIB


def test_gpus_are_counted_by_node_where_slurm_does_not_and_unseen_ones_are_unknown():
    two = {"nodes": 2, "request": {"gpus": None, "node_gpus": 2}}
    record(tables=gpu_tables(busy=[1.0, 0.5]), **two)
    assert (load().gpus, load().gpu_utilization) == (None, None)
    record(tables=gpu_tables(busy=[0.5], uuid="GPU-b"), node="n2", **two)
    assert (load().gpus, load().gpu_utilization) == (4, None)
    assert "cover 3 of the job's 4 GPUs" in load().notes[0]


@pytest.mark.parametrize(
    ("busy", "headlines"),
    [
        ([0.0], ["The job did not use its GPU."]),
        ([0.9, 0.001, 0.0], ["2 of your 3 GPUs sat idle."]),
        ([0.02], ["The job's GPU waited for the CPU."]),
        ([None], []),
    ],
)
def test_a_gpu_that_sat_idle_leads_the_verdict(busy, headlines):
    job = run(*gpu_tables(busy=busy), request={"gpus": len(busy)})
    assert [
        finding.headline for finding in findings_of(job, load_settings(), read_activity)
    ] == headlines
