"""False alarms and misses, in seeded simulations. With `pytest -s`, the rates are printed."""

import random

import pytest

from slurm_profile.analysis.compare.noise import CLEAR, ONE_RUN, WITHIN_NOISE, confidence

TRIALS = 2000


def share_clear(repeats, factor, has_slow_run):
    """Times vary by 10%. A slow run takes twice as long, and is in either sample."""
    draws = random.Random(1)
    clear = 0
    for _ in range(TRIALS):
        first = [draws.lognormvariate(0, 0.1) for _ in range(repeats)]
        second = [factor * draws.lognormvariate(0, 0.1) for _ in range(repeats)]
        if has_slow_run:
            draws.choice([first, second])[0] *= 2
        clear += confidence(first, second) == CLEAR
    print(
        f"{repeats} repeats, factor {factor}, slow run {has_slow_run}: {clear / TRIALS:.1%} clear"
    )
    return clear / TRIALS


@pytest.mark.parametrize("has_slow_run", [False, True])
@pytest.mark.parametrize("repeats", [2, 3, 5, 10])
def test_equal_settings_are_told_apart_about_once_in_twenty_at_most(repeats, has_slow_run):
    assert share_clear(repeats, 1, has_slow_run) < 0.06


@pytest.mark.parametrize(
    ("repeats", "has_slow_run", "least_found"),
    [
        (2, False, 0.25),
        (2, True, 0),  # Of two runs, neither can be called the odd one.
        (3, False, 0.8),
        (3, True, 0.2),
        (5, False, 0.99),
        (5, True, 0.95),
        (10, False, 0.99),
        (10, True, 0.99),
    ],
)
def test_half_as_long_again_is_found(repeats, has_slow_run, least_found):
    assert share_clear(repeats, 1.5, has_slow_run) >= least_found


def test_one_slow_run_does_not_hide_that_all_runs_beat_all_others():
    fast, slow = ([1 / rate for rate in rates] for rates in ((106, 150, 179), (36, 74.7, 86)))
    assert confidence(fast, slow) == confidence(slow, fast) == CLEAR


def test_times_in_whole_seconds_are_not_clear_just_because_they_tie():
    assert confidence([10, 10, 11], [11, 11, 11]) == WITHIN_NOISE
    assert confidence([10, 10, 30], [20, 20, 20]) == CLEAR


def test_one_run_or_none_proves_nothing():
    assert confidence([10], [20, 21]) == confidence([], [20, 21]) == ONE_RUN
