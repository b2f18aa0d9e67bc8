"""Nodes that behaved unlike the rest of their job."""

import statistics
from typing import NamedTuple

from slurm_profile.model.job import Job

# With fewer nodes there is no "rest" to differ from.
LEAST_NODES = 3
# An outlier lies this many median deviations out, and far enough out to matter.
DEVIATIONS = 5
LEAST_SHARE = 0.2


class Outlier(NamedTuple):
    node: str
    value: float
    typical: float


def cpu_outliers(job: Job) -> list[Outlier]:
    """The nodes that kept an unusual share of their cores busy."""
    shares = {
        n.name: n.busy_cores * job.threads_per_core / n.cpus
        for n in job.node_uses
        if n.busy_cores is not None and n.cpus
    }
    return _outliers(shares, least=0.05)


def memory_outliers(job: Job) -> list[Outlier]:
    peaks = {n.name: float(n.usage.mem_bytes) for n in job.node_uses if n.usage.mem_bytes}
    return _outliers(peaks, least=64 << 20)


def _outliers(values: dict[str, float], least: float) -> list[Outlier]:
    if len(values) < LEAST_NODES:
        return []
    typical = statistics.median(values.values())
    deviation = statistics.median(abs(value - typical) for value in values.values())
    bound = max(DEVIATIONS * deviation, LEAST_SHARE * typical, least)
    found = [
        Outlier(n, value, typical) for n, value in values.items() if abs(value - typical) > bound
    ]
    return sorted(found, key=lambda outlier: -abs(outlier.value - typical))
