"""Tell a real difference between two sets of runs from noise."""

import math
import statistics
from typing import NamedTuple

CLEAR = "clear"
WITHIN_NOISE = "within_noise"
ONE_RUN = "one_run"

# A difference counts if chance would give one as large less often than this.
SIGNIFICANCE = 0.05
# The level of each of two tests, at which together they keep to `SIGNIFICANCE`. They overlap much.
_SIGNIFICANCE_OF_EACH = 0.04
# Repeats that happen to agree closely do not make a difference this small matter.
LEAST_DIFFERENCE = 0.01
# Starting a process, and seeing its end, takes a time that varies by up to this much.
START_UP_NOISE_S = 0.01
# Runs are taken to vary by at least this share, however well the faster ones happen to agree.
_LEAST_SPREAD = 0.02


class _Mean(NamedTuple):
    value: float
    squared_error: float
    runs: int


def confidence(first: list[float], second: list[float], run_s: float | None = None) -> str:
    """Whether two samples of times or costs differ clearly.

    Welch's t-test is made on all runs. One slow run can hide any difference from that, so Yuen's
    test is also made, without each sample's slowest. Both take logarithms, since run times vary by
    a factor. If the values follow from the times of whole runs, `run_s` is the shorter such time.
    """
    if not (first and second):
        return ONE_RUN
    logs = [sorted(math.log(max(value, 1e-300)) for value in each) for each in (first, second)]
    low, high = sorted(logs, key=statistics.median)
    least = LEAST_DIFFERENCE
    if run_s:
        least = max(least, math.log1p(START_UP_NOISE_S / run_s))
    if statistics.median(high) - statistics.median(low) < least:
        return WITHIN_NOISE
    if min(len(low), len(high)) < 2:
        return ONE_RUN
    chance = _chance(_mean(low), _mean(high))
    if max(len(low), len(high)) == 2:
        return CLEAR if chance < SIGNIFICANCE else WITHIN_NOISE
    chance = min(chance, _chance(_trimmed_mean(low), _trimmed_mean(high)))
    return CLEAR if chance < _SIGNIFICANCE_OF_EACH else WITHIN_NOISE


def _mean(values: list[float]) -> _Mean:
    return _Mean(statistics.fmean(values), statistics.variance(values) / len(values), len(values))


def _trimmed_mean(ascending: list[float]) -> _Mean:
    """The mean without the largest value. For its error, that value counts as the next largest."""
    kept = ascending[:-1] if len(ascending) > 2 else ascending
    winsorized = [min(value, kept[-1]) for value in ascending]
    variance = max(statistics.pvariance(winsorized), _LEAST_SPREAD**2)
    squared_error = variance * len(ascending) / (len(kept) * (len(kept) - 1))
    return _Mean(statistics.fmean(kept), squared_error, len(kept))


def _chance(low: _Mean, high: _Mean) -> float:
    """How often noise alone sets two means as far apart. It is 1 if `high` is not the higher."""
    from scipy.special import stdtr

    if high.value <= low.value:
        return 1
    squared_error = low.squared_error + high.squared_error
    if squared_error < 1e-20:
        return 0
    freedom = squared_error**2 / sum(m.squared_error**2 / (m.runs - 1) for m in (low, high))
    return float(2 * stdtr(freedom, (low.value - high.value) / math.sqrt(squared_error)))
