"""Add up what jobs held, by what Slurm says of them."""

from slurm_profile.model.choice import Choice
from slurm_profile.model.costs import PER_GIB, price_by_partition
from slurm_profile.model.formula import column, literal
from slurm_profile.model.totals import Charge
from slurm_profile.query.tables.database import Tables
from slurm_profile.query.tables.energy import INSIDE_J
from slurm_profile.settings.loading import Carbon
from slurm_profile.text.units import UNKNOWN

_HELD = (
    column("nodes"),
    column("billed_cores"),
    column("billed_gpus"),
    column("billed_mem_bytes") * PER_GIB,
)


def charges_of(
    tables: Tables, choice: Choice, by: str, carbon: Carbon
) -> tuple[list[Charge], Charge]:
    """A charge for each `account` or `user`, in the order of their names, and the total."""
    price = price_by_partition(tables.prices, [column("hours") * each for each in _HELD]).sql
    # A job that ended as the period began has no part in it.
    jobs = f"{tables.chosen(choice)} WHERE accounted AND (hours > 0 OR began = started)"
    sums = f"""count(*), sum(hours * billed_cores), sum(hours * billed_gpus),
        CASE WHEN count(billing) = count(*) THEN sum(billing_hours) END, sum({price}),
        sum(CASE WHEN {price} IS NULL THEN hours * billed_cores ELSE 0.0 END),
        sum({INSIDE_J}), sum({INSIDE_J}) * {literal(carbon.grams(1))},
        sum(CASE WHEN energy_j IS NULL THEN hours * billed_cores ELSE 0.0 END)"""
    lines = tables.rows(
        f"""SELECT coalesce("{by}", '{UNKNOWN}'), {sums} FROM {jobs} GROUP BY 1 ORDER BY 1"""
    )
    (total,) = tables.rows(f"SELECT 'total', {sums} FROM {jobs}")
    return list(map(Charge._make, lines)), Charge._make(total)
