"""Runs that share a key, and their medians."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from slurm_profile.analysis.compare.keys import uses_gpu
from slurm_profile.analysis.cost import energy_per_unit_j
from slurm_profile.model.job import Job
from slurm_profile.query.jobs.merge.work import compute_s


@dataclass(frozen=True)
class Group:
    """The runs that share a key.

    Figures are medians of `runs`, which are the completed ones. A pace is the time by which groups
    are ranked: that of one unit of work if `by_rate`, and else that of a whole run.
    """

    key: str
    runs: list[Job]
    left_out: list[Job]
    costs: list[float]
    unit_costs: list[float]
    by_rate: bool
    size: float | None = None

    @property
    def times_s(self) -> list[float]:
        return [run.elapsed_s for run in self.runs if run.elapsed_s is not None]

    @property
    def paces_s(self) -> list[float]:
        return [1 / run.rate for run in self.runs if run.rate] if self.by_rate else self.times_s

    @property
    def charges(self) -> list[float]:
        """The costs by which groups are ranked."""
        return self.unit_costs if self.by_rate else self.costs

    @property
    def elapsed_s(self) -> float | None:
        return median(self.times_s)

    @property
    def pace_s(self) -> float | None:
        return _inverse(self.median("rate")) if self.by_rate else self.elapsed_s

    @property
    def compute_pace_s(self) -> float | None:
        if not self.by_rate:
            return median(map(compute_s, self.runs))
        return _inverse(median(r.throughput.compute_rate for r in self.runs if r.throughput))

    @property
    def end_to_end_pace_s(self) -> float | None:
        if not self.by_rate:
            return self.elapsed_s
        return _inverse(median(r.throughput.end_to_end_rate for r in self.runs if r.throughput))

    @property
    def cost(self) -> float | None:
        return median(self.costs)

    @property
    def cost_per_unit(self) -> float | None:
        return median(self.unit_costs)

    @property
    def charge(self) -> float | None:
        return median(self.charges)

    @property
    def energy_per_unit_j(self) -> float | None:
        return median(map(energy_per_unit_j, self.runs))

    @property
    def on_gpu(self) -> bool:
        return any(map(uses_gpu, self.runs))

    @property
    def process_rates(self) -> tuple[float, ...]:
        """The rate of each process of the typical run, if it had several."""
        return work.parts if self.runs and (work := self.typical.throughput) else ()

    @property
    def typical(self) -> Job:
        """The run with the median rate or time."""
        ranked = sorted(self.runs, key=lambda r: (r.rate if self.by_rate else r.elapsed_s) or 0)
        return ranked[(len(ranked) - 1) // 2]

    def median(self, figure: str) -> float | None:
        return median(getattr(run, figure) for run in self.runs)

    def text(self, name: str) -> str | None:
        """The runs' distinct values of the property or label `name`, joined by commas."""
        found = (getattr(run, name) or run.parameters.get(name) for run in self.runs)
        return ", ".join(dict.fromkeys(filter(None, found))) or None


def median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def ratio(dividend: float | None, divisor: float | None) -> float | None:
    return dividend / divisor if dividend and divisor else None


def _inverse(value: float | None) -> float | None:
    return ratio(1, value)
