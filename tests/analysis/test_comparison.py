import itertools

import pytest

from slurm_profile.analysis.compare.comparison import compare
from slurm_profile.analysis.cost import cost_of
from slurm_profile.errors import ProfjobError
from slurm_profile.report.views.comparison import summary as comparison_view
from slurm_profile.settings.loading import Prices, load_settings
from slurm_profile.trials.spec import Spec
from slurm_profile.trials.tune import Outcome
from slurm_profile.trials.wording import tuning_verdict
from support import GIB, load, record

_ids = itertools.count(1)


def runs(times_s, **job):
    ids = [str(next(_ids)) for _ in times_s]
    for label, time_s in zip(ids, times_s, strict=True):
        record(label, elapsed_s=float(time_s), **job)
    return [load(label) for label in ids]


def brief_runs(times_s, **job):
    recorded = runs([1] * len(times_s), **job)
    return [run._replace(elapsed_s=t) for run, t in zip(recorded, times_s, strict=True)]


def words(comparison):
    return " ".join([comparison_view.headline(comparison), *comparison_view.evidence(comparison)])


def test_it_leads_with_the_fastest_and_the_cheapest_and_leaves_failures_out():
    jobs = runs([3500, 3600, 3700]) + runs([1700, 1800, 1900], partition="large", cpus=4)
    jobs += runs([5], partition="large", state="FAILED", exit_code=1)
    comparison = compare(jobs, load_settings())
    found = [
        (g.key, len(g.runs), g.elapsed_s, g.cost, comparison.speedup(g)) for g in comparison.groups
    ]
    assert found == [("small", 3, 3600, 1, 1), ("large", 3, 1800, 2, 2)]
    assert words(comparison).startswith("large is the fastest, and small is the cheapest.")
    assert comparison.groups[0].median("queue_wait_s") == 30
    assert comparison.warnings == []


def test_a_difference_within_the_noise_has_no_winner():
    comparison = compare(runs([90, 100, 115]) + runs([85, 97, 112], partition="b"), load_settings())
    assert words(comparison).startswith("There is no clear winner")


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("time_s", [0.004, 100])
def test_a_millisecond_makes_no_winner(time_s, repeats):
    jobs = brief_runs([time_s] * repeats) + brief_runs([time_s + 0.001] * repeats, partition="b")
    comparison = compare(jobs, load_settings())
    assert words(comparison).startswith("There is no clear winner")
    assert len(comparison.unbeaten) == 2


def test_a_tuning_claims_no_gain_of_a_millisecond():
    spec = Spec("work", ["./app"], {"n": ["1", "2"]}, ".", local=True, tune="time")
    slow, fast = [0.005] * 3, [0.004] * 3
    jobs = brief_runs(slow, parameters={"n": "1"}) + brief_runs(fast, parameters={"n": "2"})
    outcome = Outcome(2, {"n": "1"}, {"n": "2"}, slow, fast)
    verdict = tuning_verdict(spec, outcome, compare(jobs, load_settings()))
    assert verdict[0] == "No gain over the starting point was proved."


def test_one_run_is_said_to_be_one_run():
    comparison = compare(runs([100, 101]) + runs([50], partition="b"), load_settings())
    assert "rests on one run of b" in words(comparison)


def test_groups_with_only_failures_have_unknown_figures():
    comparison = compare(runs([9], state="FAILED", exit_code=1), load_settings())
    assert comparison.groups[0].elapsed_s is comparison.groups[0].cost is None
    assert words(comparison).startswith("None of these runs completed.")


@pytest.mark.parametrize(
    ("other", "warning"),
    [
        ({"name": "else"}, "named `work` and `else`"),
        ({"command": "./app big.in"}, "commands differ"),
        ({"parameters": {"size": "9"}}, "also differ in `size`"),
    ],
)
def test_it_warns_when_the_runs_are_not_the_same_workload(other, warning):
    comparison = compare(runs([10]) + runs([20], partition="b", **other), load_settings())
    assert warning in comparison.warnings[0]


def test_a_parameter_groups_in_numeric_order_and_may_change_the_command():
    jobs = [runs([80 / n], parameters={"n": str(n)}, command=f"./app {n}")[0] for n in (16, 2, 4)]
    comparison = compare(jobs, load_settings(), baseline="4")
    found = [(group.key, comparison.speedup(group)) for group in comparison.groups]
    assert (comparison.by, found) == ("n", [("2", 0.5), ("4", 1), ("16", 4)])
    assert comparison.warnings == []
    with pytest.raises(ProfjobError, match="--by can be: n, partition"):
        compare(jobs, load_settings(), by="m")


def test_prices_add_up_and_money_is_never_set_against_core_hours():
    settings = load_settings()._replace(prices={"small": Prices(1, 0.1, 5, 0.01)})
    (job,) = runs([7200], cpus=4, mem_limit=10 * GIB)
    assert cost_of(job, settings) == (pytest.approx(2 * (1 + 0.4 + 0.1)), "USD")
    assert (
        cost_of(job._replace(request=job.request._replace(mem_bytes=None)), settings).amount is None
    )
    comparison = compare([job, *runs([3600], partition="free")], settings)
    assert (comparison.cost_unit, comparison.groups[0].cost) == ("core-hours", 8)
    assert "no price" in comparison.warnings[0]
