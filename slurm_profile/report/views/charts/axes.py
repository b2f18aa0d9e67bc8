"""A chart's axis: its range, and where its ticks are."""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from slurm_profile.query.jobs.series import Values
from slurm_profile.text.units import DAY_S, HOUR_S, show_count, show_duration, show_number

_MOST_TICKS = 5
# The distances that ticks on an axis of time may have. A page's script takes these too.
TIME_STEPS_S = (
    0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5,
    1, 2, 5, 10, 15, 30,
    *(60 * n for n in (1, 2, 5, 10, 15, 30)),
    *(HOUR_S * n for n in (1, 2, 3, 6, 12)),
    *(DAY_S * n for n in (1, 2, 7, 14, 28, 91, 182, 364)),
)  # fmt: skip


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]
    is_log: bool = False

    def shares(self, values: Values | Sequence[float]) -> Values:
        """Each value's position along the axis, from 0 to 1."""
        every = np.array([self.low, self.high, *values], dtype=float)
        if self.is_log:
            every = np.log(every)
        found: Values = (every[2:] - every[0]) / (every[1] - every[0])
        return found


def linear_axis(
    title: str, top: float, show: Callable[[float], str] = show_number, least_step: float = 0
) -> Axis:
    """A linear axis from 0 to a little over `top`."""
    high = 1.2 * top or 1
    power = 10.0 ** math.floor(math.log10(high / _MOST_TICKS))
    step = max(
        next(n * power for n in (1, 2, 5, 10) if n * power * _MOST_TICKS >= high), least_step
    )
    return Axis(title, 0, high, [(n * step, show(n * step)) for n in range(int(high / step) + 1)])


def log_axis(
    title: str, low: float, high: float, show: Callable[[float], str] = show_number
) -> Axis:
    room = max((high / low) ** 0.08, 1.05)
    low /= room
    high *= room
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    steps: tuple[float, ...]
    if high < 5 * low:
        steps = (1, 1.5, 2, 3, 5, 7)
    elif high < 100 * low:
        steps = (1, 2, 5)
    else:
        steps = (1,)
    candidates = (step * 10.0**power for power in powers for step in steps)
    ticks = [tick for tick in candidates if low <= tick <= high]
    return Axis(title, low, high, [(tick, show(tick)) for tick in _some(ticks)], True)


def size_axis(title: str, sizes: Sequence[float]) -> Axis:
    """An axis of sizes, with ticks only at some of the sizes that were tried."""
    room = (sizes[-1] - sizes[0]) / 20 or 1
    axis = Axis(title, sizes[0] - room, sizes[-1] + room, [])
    if sizes[0] > 0:
        axis = log_axis(title, sizes[0], sizes[-1])
    return axis._replace(ticks=[(size, show_size(size)) for size in _some(sizes)])


def show_size(size: float) -> str:
    return show_count(size) if size < 1e6 else show_number(size)


def time_axis(span_s: float, first_time: float | None = None) -> Axis:
    """An axis of time since a job's start, or of the clock's time if `first_time` is given."""
    step_s = next((s for s in TIME_STEPS_S if span_s / s <= _MOST_TICKS), span_s / _MOST_TICKS)
    if first_time is None:
        places = [n * step_s for n in range(int(span_s / step_s) + 1)]
        return Axis("", 0, span_s, [(at, show_duration(at) if at else "0") for at in places])
    first_s = -(first_time + time.localtime(first_time).tm_gmtoff) % step_s
    if step_s > 30 * DAY_S:
        form = "%Y-%m-%d"
    elif step_s >= DAY_S:
        form = "%b %d"
    elif step_s >= 60:
        form = "%a %H:%M"
    else:
        form = "%H:%M:%S"
    # Dates are read at noon, which is on the same day whether or not the clocks have changed.
    noon_s = DAY_S / 2 if step_s >= DAY_S else 0
    places = [first_s + n * step_s for n in range(math.floor((span_s - first_s) / step_s) + 1)]
    ticks = [(at, time.strftime(form, time.localtime(first_time + at + noon_s))) for at in places]
    return Axis("", 0, span_s, ticks)


def time_unit(span_s: float) -> tuple[float, str]:
    units = ((DAY_S, "days"), (HOUR_S, "hours"), (60, "minutes"), (1, "seconds"))
    short = ((1e-3, "ms"), (1e-6, "µs"))
    return next((unit for unit in (*units, *short) if span_s >= 2 * unit[0]), (1e-9, "ns"))


def _some(values: Sequence[float]) -> Sequence[float]:
    return values[:: math.ceil(len(values) / (_MOST_TICKS + 1)) or 1]
