"""How much longer a workload takes on a partition where it has never run."""

import math
import statistics
from typing import NamedTuple

from slurm_profile.analysis.evidence.hardware import COMPUTE_BOUND, MEMORY_BOUND, counted_of
from slurm_profile.analysis.evidence.io_time import io_share
from slurm_profile.analysis.predict.curve import Curve, Estimate, between
from slurm_profile.analysis.predict.evidence import Family, Point, Shape
from slurm_profile.model.calibration import THIS_COMPUTER, Calibration, Rates

CALIBRATION = "calibration"
OTHER_WORKLOADS = "other_workloads"
# The least doubt of a factor: kernels and other workloads differ from this workload, however well
# they agree among themselves.
_KERNEL_DOUBT = 0.2
_WORKLOAD_DOUBT = 0.2
_ONE_WORKLOAD_DOUBT = 0.25
# The weights of arithmetic and of memory bandwidth, if counters say which limits the program.
_WEIGHTS: dict[object, tuple[float, float]] = {
    COMPUTE_BOUND: (0.85, 0.15),
    MEMORY_BOUND: (0.15, 0.85),
}


class Factor(NamedTuple):
    estimate: Estimate
    sources: tuple[str, ...]


class Bridges:
    """What is known of how partitions compare, from calibration and from `others` workloads."""

    def __init__(self, calibration: Calibration, others: list[Family]) -> None:
        self._calibration = calibration
        self._others = [(family.measure, family.curves) for family in others]

    def factor(
        self, family: Family, known: Point, target: str | None, shape: Shape
    ) -> Factor | None:
        """The factor on the time of the run `known`, if it moved to the partition `target`."""
        found = {
            CALIBRATION: self._by_kernels(known, target, shape),
            OTHER_WORKLOADS: self._by_workloads(family.measure, known.partition, target),
        }
        estimates = {source: estimate for source, estimate in found.items() if estimate}
        if not estimates:
            return None
        weights = [estimate.doubt**-2 for estimate in estimates.values()]
        logs = [math.log(estimate.value) for estimate in estimates.values()]
        # The sources' errors are correlated, so two are no surer than the better one.
        doubt = math.hypot(max(weights) ** -0.5, (max(logs) - min(logs)) / 2)
        return Factor(Estimate(math.exp(statistics.fmean(logs, weights)), doubt), tuple(estimates))

    def _by_kernels(self, known: Point, target: str | None, shape: Shape) -> Estimate | None:
        old = self._calibration.get(known.partition or THIS_COMPUTER)
        new = self._calibration.get(target or THIS_COMPUTER)
        if old is None or new is None:
            return None
        cpus = shape.cpus and shape.cpus / shape.nodes
        run = known.run
        bounds = [
            _ratio(*(_cpu_rate(r, kind, cpus) for r in (old, new)))
            for kind in ("flop", "mem_bytes")
        ]
        if shape.gpus:
            busy = run.gpu_utilization or 1
            work = run.throughput
            copying = (
                1 - work.end_to_end_rate / work.compute_rate
                if work and work.end_to_end_rate and work.compute_rate
                else 0
            )
            copies = _ratio(old.transfer_bytes_per_s, new.transfer_bytes_per_s) or 1
            cards = (
                _ratio(old.gpu_flop_per_s, new.gpu_flop_per_s),
                _ratio(old.gpu_mem_bytes_per_s, new.gpu_mem_bytes_per_s),
            )
            bounds = [
                card and copying * copies + (1 - copying) * (busy * card + (1 - busy) * (host or 1))
                for card, host in zip(cards, bounds, strict=True)
            ]
        files = "read" if (run.read_bytes or 0) > (run.written_bytes or 0) else "written"
        storage = _ratio(*(getattr(rates, f"{files}_bytes_per_s") for rates in (old, new))) or 1
        share = io_share(run)
        # Bound by arithmetic or by memory, a program lies somewhere between the two.
        counted = None if shape.gpus else counted_of(run)
        weights = _WEIGHTS.get(counted and counted.bound, (0.5, 0.5))
        pairs = [(w, bound) for w, bound in zip(weights, bounds, strict=True) if bound]
        if not pairs:
            return None
        logs = [math.log((1 - share) * bound + share * storage) for _, bound in pairs]
        spread = math.sqrt(math.prod(weights)) * (max(logs) - min(logs))
        mean = statistics.fmean(logs, [weight for weight, _ in pairs])
        return Estimate(math.exp(mean), math.hypot(_KERNEL_DOUBT, spread))

    def _by_workloads(
        self, measure: str, source: str | None, target: str | None
    ) -> Estimate | None:
        logs = [
            statistics.median(ratios)
            for other_measure, curves in self._others
            if other_measure == measure and source in curves and target in curves
            if (ratios := _log_ratios(curves[source], curves[target]))
        ]
        if not logs:
            return None
        squares = statistics.pvariance(logs) * len(logs) + _ONE_WORKLOAD_DOUBT**2
        doubt = math.hypot(_WORKLOAD_DOUBT, math.sqrt(squares / len(logs)))
        return Estimate(math.exp(statistics.median(logs)), doubt)


def _log_ratios(old: Curve, new: Curve) -> list[float]:
    pairs = ((between(old, size), between(new, size)) for size in {*old, *new})
    return [math.log(after / before) for before, after in pairs if before and after]


def _cpu_rate(rates: Rates, kind: str, cpus: float | None) -> float | None:
    """The rate of `cpus` cores, or if None of a whole node. Cores add up to the node's limit."""
    core = getattr(rates, f"core_{kind}_per_s")
    node = getattr(rates, f"node_{kind}_per_s")
    if not (cpus and core and node):
        return None if cpus else node
    return float(min(cpus * core, max(node * max(cpus / (rates.cpus or cpus), 1), core)))


def _ratio(old_rate: float | None, new_rate: float | None) -> float | None:
    return old_rate / new_rate if old_rate and new_rate else None
