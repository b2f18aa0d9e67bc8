"""What a job cost: money where its partition has prices, else core-hours and GPU-hours."""

import functools
from typing import NamedTuple

from slurm_profile.model.costs import price_of
from slurm_profile.model.formula import Formula, column
from slurm_profile.model.job import Job
from slurm_profile.settings.loading import Prices, Settings
from slurm_profile.text.amounts import show_amount
from slurm_profile.text.units import GIB, HOUR_S

CORE_HOURS = "core-hours"
GPU_HOURS = "GPU-hours"


class Cost(NamedTuple):
    amount: float | None
    unit: str

    def __str__(self) -> str:
        return show_amount(self.amount, self.unit)


def prices_for(job: Job, settings: Settings) -> Prices | None:
    return settings.prices.get(job.partition) if job.partition else None


def cost_of(job: Job, settings: Settings, unit: str | None = None) -> Cost:
    """A job's cost in `unit`: `CORE_HOURS`, `GPU_HOURS` or the currency.

    The default is the currency if the job's partition has prices.
    """
    hourly, unit = _hourly(job, settings, unit)
    if job.elapsed_s is None:
        return Cost(None, unit)
    return Cost(hourly and hourly * job.elapsed_s * (job.held_share or 1) / HOUR_S, unit)


def cost_per_unit(job: Job, settings: Settings, unit: str | None = None) -> Cost:
    """What the job's allocation costs for the time of one unit of work, with its transfers."""
    hourly, unit = _hourly(job, settings, unit)
    rate = (job.throughput.end_to_end_rate or job.rate) if job.throughput else None
    return Cost(hourly and hourly / HOUR_S / rate if rate else None, unit)


def energy_per_unit_j(job: Job) -> float | None:
    """The energy of one unit of work.

    If the job reported only a rate, the work is taken to have gone on for the whole run.
    """
    if not (job.throughput and job.rate and job.elapsed_s) or job.energy_j is None:
        return None
    return job.energy_j / (job.throughput.amount or job.rate * job.elapsed_s)


def _hourly(job: Job, settings: Settings, unit: str | None) -> Cost:
    prices = prices_for(job, settings)
    cores = job.charged_cores
    if unit == GPU_HOURS:
        return Cost(job.gpus, unit)
    if unit == CORE_HOURS or prices is None:
        return Cost(cores, CORE_HOURS)
    hourly = hourly_price(prices, job.nodes, cores, job.gpus, job.mem_requested_bytes)
    return Cost(hourly, settings.currency)


def hourly_price(
    prices: Prices, nodes: int | None, cores: int | None, gpus: int | None, mem_bytes: int | None
) -> float | None:
    """What so many nodes, cores, GPUs and bytes cost for an hour."""
    held = {"nodes": nodes, "cores": cores, "gpus": gpus, "gib": mem_bytes and mem_bytes / GIB}
    hourly: float | None = _price_formula(prices).value(held)
    return hourly


@functools.lru_cache(256)
def _price_formula(prices: Prices) -> Formula:
    return price_of(prices, [column("nodes"), column("cores"), column("gpus"), column("gib")])
