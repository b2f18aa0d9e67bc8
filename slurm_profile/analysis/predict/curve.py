"""Predict a workload's time at a size, from its times at others.

docs/reference/measurement.md has the method.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# The times that were measured at each size.
Curve = dict[float, list[float]]

# An 80% range reaches this many standard deviations to each side.
_REACH = statistics.NormalDist().inv_cdf(0.9)
# The noise between runs that is assumed until repeats show otherwise, and how many repeats that
# assumption counts for.
_USUAL_NOISE = 0.06
_NOISE_WEIGHT = 2
# Amdahl's law leaves out communication, which grows with size. So each doubling beyond the largest
# measured size adds this share to the time.
_DRAG = 0.02
# The doubt that a doubling adds: while the work still divides, and once it no longer does.
_DOUBT_PARALLEL = 0.15
_DOUBT_SERIAL = 0.35
# The exponent of the parallel part's gain. It is under 1, because a profile does not show cores
# that wait for memory.
_DIVIDING = 0.9
# A step up in size that takes this much longer has passed the best size.
_SLOWER = 1.05


class Estimate(NamedTuple):
    """A predicted figure.

    `doubt` is the standard deviation of the logarithm, since times err by a factor.
    """

    value: float
    doubt: float

    @property
    def range(self) -> tuple[float, float]:
        factor = math.exp(_REACH * self.doubt)
        return self.value / factor, self.value * factor

    def times(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value * other.value, math.hypot(self.doubt, other.doubt))


def noise_of(curves: Sequence[Curve]) -> float:
    """The relative noise between repeats. With few repeats it is widened by Student's t."""
    from scipy.special import stdtrit

    repeats = [np.log(times) for curve in curves for times in curve.values()]
    squares = sum(float(logs.var()) * len(logs) for logs in repeats)
    freedom = sum(len(logs) - 1 for logs in repeats) + _NOISE_WEIGHT
    deviation = math.sqrt((squares + _NOISE_WEIGHT * _USUAL_NOISE**2) / freedom)
    return deviation * float(stdtrit(freedom, 0.9)) / _REACH


def measured(times_s: list[float], noise: float) -> Estimate:
    """Estimate the time of one more run of a setting that has been measured."""
    return Estimate(statistics.median(times_s), noise * math.sqrt(1 + 1 / len(times_s)))


def predict(
    curve: Curve, size: float, others: Sequence[Curve] = (), fixed: float | None = None
) -> Estimate:
    """Predict the time at `size` from a curve of measured times.

    `others` are the same workload's curves on other partitions. For a curve of one run, `fixed` is
    the share of its time that more cores would not shorten, if that is known.
    """
    noise = noise_of([curve, *others])
    if size in curve:
        return measured(curve[size], noise)
    nearest = min(curve, key=lambda known: abs(math.log(size / known)))
    doublings = abs(math.log2(size / nearest))
    anchor = measured(curve[nearest], noise)
    steps = _steps(others, nearest, size)
    if len(curve) == 1 and steps:
        return anchor.times(Estimate(statistics.median(steps), 0.15 * math.sqrt(doublings)))
    if len(curve) == 1 and fixed is not None:
        factor = fixed + (1 - fixed) * (nearest / size) ** _DIVIDING
        doubt = math.sqrt(doublings) * (_DOUBT_PARALLEL + (_DOUBT_SERIAL - _DOUBT_PARALLEL) * fixed)
        return anchor.times(Estimate(factor, doubt))
    if len(curve) == 1:  # Anything from no gain to the ideal one.
        half = math.sqrt(nearest / size)
        return anchor.times(Estimate(half, abs(math.log(half)) / _REACH))
    serial_s, parallel_s = _amdahl(curve)
    misses = {n: [t / (serial_s + parallel_s / n) for t in times] for n, times in curve.items()}
    misfit = math.sqrt(
        statistics.fmean(math.log(statistics.median(m)) ** 2 for m in misses.values())
    )
    time_s = serial_s + parallel_s / size
    doubt = doublings * (_DOUBT_PARALLEL + (_DOUBT_SERIAL - _DOUBT_PARALLEL) * serial_s / time_s)
    if size < max(curve):
        time_s *= between(misses, max(size, min(curve))) or 1
        return Estimate(time_s, math.hypot(noise, misfit, doubt / (2 if size > min(curve) else 1)))
    time_s *= (1 + _DRAG) ** doublings
    if steps:
        # If other partitions gained less from this step, this one most likely will too.
        theirs = anchor.value * statistics.median(steps) / time_s
        time_s *= max(theirs, 1) ** (len(steps) / (len(steps) + 0.5))
        doubt = math.hypot(doubt, math.log(theirs) / 2)
    if (slope := _slowing(curve, others)) is not None:
        time_s = max(time_s, anchor.value * (size / nearest) ** (slope / 2))
    return Estimate(time_s, math.hypot(noise, misfit, doubt))


def between(curve: Curve, size: float) -> float | None:
    """Interpolate the time at `size` between its neighbours. None outside the measured sizes."""
    sizes = sorted(curve)
    if not sizes[0] <= size <= sizes[-1]:
        return None
    logs = [math.log(statistics.median(curve[known])) for known in sizes]
    return math.exp(np.interp(math.log(size), np.log(sizes), logs))


def still_gains(curve: Curve) -> bool:
    """Whether the curve's largest size was clearly faster than every smaller one."""
    *smaller, largest = (statistics.median(curve[size]) for size in sorted(curve))
    return all(_SLOWER * largest < time_s for time_s in smaller)


def _amdahl(curve: Curve) -> tuple[float, float]:
    """Fit Amdahl's law by least relative error, and return the serial and the parallel time."""
    from scipy.optimize import nnls

    least = min(curve)
    times_s = np.array([statistics.median(times) for times in curve.values()])
    terms = np.array([[1, least / size] for size in curve]) * (times_s.min() / times_s)[:, None]
    serial_s, parallel_s = nnls(terms, np.ones(len(curve)))[0] * times_s.min()
    return float(serial_s), float(parallel_s * least)


def _steps(curves: Sequence[Curve], start: float, end: float) -> list[float]:
    """By what factor the time changed, in each curve that spans both sizes."""
    pairs = ((between(curve, start), between(curve, end)) for curve in curves)
    return [after / before for before, after in pairs if before and after]


def _slowing(curve: Curve, others: Sequence[Curve]) -> float | None:
    """The log-log slope of a curve's last step, if that step made the runs slower.

    It is None if the same step was a gain in the `others`, since it is then likely a fluke.
    """
    before, last = sorted(curve)[-2:]
    (step,) = _steps([curve], before, last)
    theirs = _steps(others, before, last)
    if step < _SLOWER or (theirs and statistics.median(theirs) < 1):
        return None
    return min(math.log(step) / math.log(last / before), 1)
