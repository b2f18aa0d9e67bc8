import pytest

from slurm_profile.record.sampler import Sampler


def test_a_total_that_dips_is_not_counted_twice():
    totals = iter([(1, 1), (0.5, 0.5), (1.5, 0.5), (2, 2)])
    names = ("cpu_user_s", "cpu_system_s")
    sampler = Sampler({"cpu": lambda: dict(zip(names, next(totals), strict=True))})
    assert [sampler.sample(t_s)[1].cpu_s for t_s in (1, 2, 3, 4)] == [2, 0, 0, 2]
    assert sampler.totals().cpu_s == 4


def test_a_failing_source_costs_only_its_own_figures():
    sampler = Sampler({"broken": lambda: 1 / 0, "memory": lambda: {"mem_bytes": 5}})
    dt_s, usage = sampler.sample(2.0)
    assert (dt_s, usage.mem_bytes, usage.cpu_s) == (pytest.approx(2), 5, None)
    assert sampler.problems == {"broken": "division by zero"}


def test_the_peak_of_busy_cores_is_never_below_their_mean():
    sampler = Sampler({"cpu": lambda: {"cpu_user_s": 0.01, "cpu_system_s": 0.0}})
    for clock_s in (0.01, 1.0):
        sampler.sample(clock_s)
    assert sampler.totals().cpu_peak_cores == pytest.approx(0.01)
