"""What a job cost: money where its partition has prices, else core-hours."""

from typing import NamedTuple

from slurm_profile.config import Prices, Settings
from slurm_profile.jobs.model import Job
from slurm_profile.units import GIB, HOUR_S, UNKNOWN, show_number

CORE_HOURS = "core-hours"


class Cost(NamedTuple):
    amount: float | None
    unit: str

    def __str__(self) -> str:
        return UNKNOWN if self.amount is None else f"{show_number(self.amount)} {self.unit}"


def core_hours(job: Job) -> Cost:
    return Cost(None if job.cpus is None else job.cpus * job.elapsed_s / HOUR_S, CORE_HOURS)


def prices_for(job: Job, settings: Settings) -> Prices | None:
    return settings.prices.get(job.partition) if job.partition else None


def cost_of(job: Job, settings: Settings) -> Cost:
    prices = prices_for(job, settings)
    if prices is None:
        return core_hours(job)
    gibibytes = job.mem_requested_bytes and job.mem_requested_bytes / GIB
    hourly = 0.0
    for price, held in zip(prices, (job.nodes, job.cpus, job.gpus, gibibytes), strict=True):
        if price and held is None:
            return Cost(None, settings.currency)
        hourly += (price or 0) * (held or 0)
    return Cost(hourly * job.elapsed_s / HOUR_S, settings.currency)
