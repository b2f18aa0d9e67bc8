"""Turn readings, which count up, into samples, which cover a span of time each."""

import math
from collections.abc import Callable

from slurm_profile.collectors.base import Reading
from slurm_profile.errors import cause
from slurm_profile.model.metrics import MEAN, NODE, PEAK, SUM
from slurm_profile.model.recording import Demand
from slurm_profile.model.usage import UNLABELLED, Usage
from slurm_profile.record.timeline import Timeline

# The kernel adds CPU time a tick at a time, so a shorter span gives no true rate.
_SHORTEST_RATE_S = 0.05

_OVER_TIME = {name: metric.over_time for name, metric in UNLABELLED.metrics.items()}
NODE_AMOUNTS = {n for n, m in UNLABELLED.metrics.items() if (m.scope, m.over_time) == (NODE, SUM)}


class Sampler:
    """The samples of the metrics that have no label, and their totals.

    A source that fails costs its own figures and one entry in `problems`.
    """

    def __init__(
        self, sources: dict[str, Callable[[], Reading]], timeline: Timeline | None = None
    ) -> None:
        self.problems: dict[str, str] = {}
        self.elapsed_s = 0.0
        self._sources = sources
        self._timeline = timeline or Timeline(0)
        self._suspended_s = 0.0
        self._left_out: Reading = {}
        self._totals: Reading = {}
        # For how long each mean was known. One that was known for under half of the time is
        # unknown.
        self._known_s: Reading = {}
        self._demand: dict[float, float] = {}

    def sample(self, clock_s: float) -> tuple[float, Usage]:
        """The length of the span that ends at `clock_s`, and the use in it."""
        reading = self._read()
        self._leave_out_pauses(reading)
        t_s = max(self._timeline.at(clock_s), self.elapsed_s)
        dt_s = t_s - self.elapsed_s
        self.elapsed_s = t_s
        totals, values = self._totals, {}
        for name, value in reading.items():
            if (over_time := _OVER_TIME.get(name)) == SUM:
                # A total that dips has missed a process in mid-move, and will catch up.
                more = value - totals.get(name, 0)
                values[name] = more if more > 0 else 0
            elif over_time:
                values[name] = value
        if "blocked" in reading:
            values["blocked_s"] = reading["blocked"] * dt_s
        if "cpu_user_s" in values and "cpu_system_s" in values:
            self._split_cpu(values, reading)
            self._add_rate(values, dt_s)
        for name, value in values.items():
            before = totals.get(name, 0)
            if (over_time := _OVER_TIME[name]) == MEAN:
                self._known_s[name] = self._known_s.get(name, 0) + dt_s
                value *= dt_s
            totals[name] = max(before, value) if over_time == PEAK else before + value
        return dt_s, Usage._make(UNLABELLED.values(values))

    def totals(self) -> Usage:
        means = {
            name: self._totals[name] / known_s if known_s > self.elapsed_s / 2 else None
            for name, known_s in self._known_s.items()
        }
        totals = self._totals | means
        if "cpu_peak_cores" in totals:
            # A burst in spans too brief to have a rate must not leave the peak below the mean.
            used_s = self._totals["cpu_user_s"] + self._totals["cpu_system_s"]
            totals["cpu_peak_cores"] = max(self._totals["cpu_peak_cores"], used_s / self.elapsed_s)
        return Usage._make(UNLABELLED.values(totals))

    def demand(self) -> list[Demand]:
        return [Demand(*pair) for pair in sorted(self._demand.items())]

    def _read(self) -> Reading:
        reading: Reading = {}
        for name, read in self._sources.items():
            try:
                reading |= read()
            except Exception as error:  # noqa: BLE001 - the other sources must go on
                self.problems.setdefault(name, cause(error))
        return reading

    def _leave_out_pauses(self, reading: Reading) -> None:
        """Take out what the node's counters gained while the job was suspended."""
        paused = self._timeline.suspended_s > self._suspended_s
        self._suspended_s = self._timeline.suspended_s
        if not self._suspended_s:
            return
        for name in NODE_AMOUNTS.intersection(reading):
            if paused:
                self._left_out[name] = reading.pop(name) - self._totals.get(name, 0)
            else:
                reading[name] -= self._left_out.get(name, 0)

    def _split_cpu(self, values: Reading, reading: Reading) -> None:
        """Keep the sum of user and system time exact, although the kernel revises their split."""
        names = ("cpu_user_s", "cpu_system_s")
        used_s = max(sum(reading[name] - self._totals.get(name, 0) for name in names), 0)
        values["cpu_system_s"] = min(values["cpu_system_s"], used_s)
        values["cpu_user_s"] = used_s - values["cpu_system_s"]

    def _add_rate(self, values: Reading, dt_s: float) -> None:
        if dt_s <= 0:
            return
        used_s = values["cpu_user_s"] + values["cpu_system_s"]
        if dt_s >= _SHORTEST_RATE_S:
            values["cpu_peak_cores"] = used_s / dt_s
        cores = (used_s + values.get("cpu_wait_s", 0)) / dt_s
        # Tenths of a core, and wider steps for more cores, so that the table stays small.
        step = 0.1 * 2 ** max(math.floor(math.log2(max(cores, 1))) - 1, 0)
        level = round(round(cores / step) * step, 1)
        self._demand[level] = self._demand.get(level, 0) + dt_s
