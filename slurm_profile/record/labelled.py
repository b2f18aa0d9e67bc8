"""Turn the readings of each card, rank or mount into samples, and add those up."""

import math

from slurm_profile.collectors.base import Reading, Readings
from slurm_profile.model.metrics import MEAN, PEAK, SUM
from slurm_profile.model.usage import GPUS, LabelledUse, MetricTable
from slurm_profile.record.timeline import Timeline
from slurm_profile.store.writer import Writer

# If a figure is missing for at most this share of the time, or this long in a short job, its mean
# fills the gap. Beyond that, its total is unknown.
MISSED_SHARE = 0.1
MISSED_S = 1.0
# Further values of a label are left out, so that no collector can fill the store.
MOST_VALUES = 256


class LabelledSampler:
    """The samples of one collector whose metrics have a label."""

    def __init__(self, table: MetricTable, timeline: Timeline, writer: Writer) -> None:
        self.table = table
        self._timeline = timeline
        self._writer = writer
        self._totals: dict[object, _Totals] = {}
        self._latest: Readings = {}
        self._read_s = timeline.started_s

    def add(self, clock_s: float, readings: Readings, ended_s: float | None) -> list[LabelledUse]:
        """Store a sample for each reading, without the time in which the job was paused or over."""
        t_s = min(self._timeline.at(clock_s), math.inf if ended_s is None else ended_s)
        dt_s = max(t_s - self._timeline.at(self._read_s), 0)
        share = min(dt_s / (clock_s - self._read_s), 1) if clock_s > self._read_s else 1
        self._read_s = clock_s
        self._latest = readings
        uses = []
        for value, reading in readings.items():
            if reading is None:
                self._totals.pop(value, None)
                self._writer.drop_samples(self.table, value)
            elif value in self._totals or len(self._totals) < MOST_VALUES:
                if value not in self._totals:
                    self._totals[value] = _Totals(self.table, t_s - dt_s)
                figures = self._totals[value].add(t_s, dt_s, reading, share)
                uses.append(self.table.row(value, t_s, dt_s, *self.table.values(figures)))
                self._writer.add_labelled_sample(uses[-1])
        return uses

    def totals(self, ended_s: float | None) -> list[LabelledUse]:
        """The totals of each card, rank or mount. One that is still read counts to the end."""
        return [
            self.table.row(value, *totals.until(ended_s if value in self._latest else None))
            for value, totals in self._totals.items()
        ]


class _Totals:
    """The use of one value of a label, from when it was first read."""

    def __init__(self, table: MetricTable, since_s: float) -> None:
        self._table = table
        self._since_s = since_s
        self._until_s = since_s
        self._amounts: Reading = {}
        self._sums: Reading = {}
        self._known_s: Reading = {}

    def add(self, t_s: float, dt_s: float, reading: Reading, share: float) -> Reading:
        """Add a reading, and return the sample's figures. `share` of its span was in the job."""
        self._until_s = t_s
        figures = dict(reading)
        # Until a process of ours is listed, a card's memory stands in for the job's.
        if (
            self._table is GPUS
            and reading.get("own_processes")
            and not self._sums.get("own_processes")
        ):
            self._sums["own_mem_bytes"] = 0
        for name, value in reading.items():
            over_time, before = self._table.metrics[name].over_time, self._sums.get(name, 0)
            if over_time == SUM:
                figures[name] = max(value - self._amounts.get(name, 0), 0) * share
                self._amounts[name] = value
            more = value * dt_s if over_time == MEAN else figures[name]
            self._sums[name] = max(before, value) if over_time == PEAK else before + more
            self._known_s[name] = self._known_s.get(name, 0) + dt_s
        return figures

    def until(self, t_s: float | None) -> list[float | None]:
        """The columns of a row, after the label."""
        t_s = t_s or self._until_s
        dt_s, figures = max(t_s - self._since_s, 0), {}
        for name, known_s in self._known_s.items():
            metric, total = self._table.metrics[name], self._sums[name]
            if known_s and dt_s - known_s <= max(MISSED_SHARE * dt_s, min(MISSED_S, dt_s / 2)):
                figures[name] = _over_whole_span(metric.over_time, total, known_s, dt_s)
            elif metric.is_event and total:
                figures[name] = total
        return [t_s, dt_s, *self._table.values(figures)]


def _over_whole_span(over_time: str, total: float, known_s: float, span_s: float) -> float:
    """A figure for `span_s`, from its total over the `known_s` in which it could be read."""
    if over_time == PEAK:
        return total
    if over_time == MEAN:
        return total / known_s
    return total * (span_s / known_s)
