"""What a job held, what it wasted and what both cost, as formulas over the columns of its row.

These are worked out for each question and never stored, so a new price holds for old jobs too.
"""

from collections.abc import Mapping, Sequence

from slurm_profile.model.formula import (
    ONE,
    UNKNOWN,
    ZERO,
    Formula,
    at_least,
    at_most,
    by_case,
    column,
    first_known,
    number,
    when,
)
from slurm_profile.text.units import GIB, HOUR_S

# The hourly prices of a node, a core, a GPU and a GiB of memory, in that order.
HourlyPrices = Sequence[float | None]
# The columns to which those prices apply, in the same order.
PRICED_HOURS = ("node_hours", "core_hours", "gpu_hours", "gb_hours")

PER_GIB = number(1 / GIB)
HOUR = number(HOUR_S)
# A question about a period puts the job's hours inside that period in the place of these.
WHOLE_HOURS = column("elapsed_s") / HOUR


def _own_waste(share: Formula) -> Formula:
    """What other jobs made a job wait for is not its waste."""
    return when(column("slowed_by_others"), UNKNOWN, share)


_held_share = first_known(column("held_share"), ONE)
_hours = column("hours") * _held_share
_unused_bytes = at_least(column("mem_bytes") - column("mem_peak_bytes"), ZERO)
# An older archive has Slurm's busiest sample in this column, which is no mean unless it is idle.
_gpu_share = column("gpu_utilization")
_if_idle = when(_gpu_share > number(0.01), UNKNOWN, _gpu_share)
_if_unrecorded = when(column("accounted"), _if_idle, _gpu_share)
_mean_gpu_share = when(column("recorded"), _gpu_share, _if_unrecorded)
# A node is as wasted as its GPUs, or without any, as its cores.
_node_waste = when(column("gpus") > ZERO, column("gpu_waste"), column("core_waste"))
# Slurm bills the whole allocation, of which a recording may cover only a part.
_billed_hours = when(column("accounted"), _hours, column("held_s") / HOUR)

# Where it is unknown whether a job's CPUs are hardware threads, each counts as a core.
_charged_cores = first_known(column("cores"), column("cpus"))

# Each may use the stored columns, `hours`, and the formulas above it.
USE = {
    "charged_cores": _charged_cores,
    # A job that is not confined to its cores can use more than it holds.
    "busy_share": at_most(column("core_efficiency"), ONE),
    "core_waste": _own_waste(ONE - column("busy_share")),
    "gpu_waste": _own_waste(ONE - at_most(_mean_gpu_share, ONE)),
    "unused_bytes": when(column("mem_may_be_low"), UNKNOWN, _unused_bytes),
    "node_hours": _hours * column("nodes"),
    "core_hours": _hours * column("charged_cores"),
    "gpu_hours": _hours * column("gpus"),
    "gb_hours": _hours * column("mem_bytes") * PER_GIB,
    "billing_hours": _billed_hours * column("billing"),
    "wasted_node_hours": column("node_hours") * _node_waste,
    "wasted_core_hours": column("core_hours") * column("core_waste"),
    "wasted_gpu_hours": column("gpu_hours") * column("gpu_waste"),
    "wasted_gb_hours": _hours * column("unused_bytes") * PER_GIB,
}


def charged_cores(cores: int | None, cpus: int | None) -> int | None:
    charged: int | None = _charged_cores.value({"cores": cores, "cpus": cpus})
    return charged


def money(prices: Mapping[str, HourlyPrices]) -> dict[str, Formula]:
    """The formulas for `cost` and `wasted_cost`, given each partition's prices."""
    held = [column(name) for name in PRICED_HOURS]
    wasted = [column(f"wasted_{name}") for name in PRICED_HOURS]
    wasted_costs = {name: _price_of_known(each, wasted) for name, each in prices.items()}
    return {
        "cost": price_by_partition(prices, held),
        "wasted_cost": by_case("partition", wasted_costs),
    }


def price_by_partition(prices: Mapping[str, HourlyPrices], amounts: Sequence[Formula]) -> Formula:
    return by_case("partition", {name: price_of(each, amounts) for name, each in prices.items()})


def price_of(prices: HourlyPrices, amounts: Sequence[Formula]) -> Formula:
    """The price of so many nodes, cores, GPUs and GiB. Unknown if one that has a price is."""
    return sum(_terms(prices, amounts), ZERO)


def _price_of_known(prices: HourlyPrices, amounts: Sequence[Formula]) -> Formula:
    """The price of those amounts that are known. Unknown only if none is."""
    terms = _terms(prices, amounts)
    if not terms:
        return ZERO
    unknown_if_all_are = ZERO * first_known(*terms)
    return sum((first_known(term, ZERO) for term in terms), unknown_if_all_are)


def _terms(prices: HourlyPrices, amounts: Sequence[Formula]) -> list[Formula]:
    return [number(price) * amount for price, amount in zip(prices, amounts, strict=True) if price]
