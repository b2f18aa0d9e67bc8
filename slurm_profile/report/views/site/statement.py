"""A month's statement, in words and a table."""

from collections.abc import Callable

from slurm_profile.model.totals import Charge
from slurm_profile.report.views.parts import Columns, Table, table_of
from slurm_profile.text.units import UNKNOWN, show_carbon, show_energy


def statement_table(charges: list[Charge], total: Charge, by: str, currency: str) -> Table:
    """A bill has its cents, so these figures are not rounded as others are."""

    def cell(figure: str) -> Callable[[Charge], str]:
        return lambda line: UNKNOWN if (n := getattr(line, figure)) is None else f"{n:,.2f}"

    priced, billed = total.cost is not None, any(c.billing_hours is not None for c in charges)
    partly = priced and bool(total.unpriced_core_hours)
    metered = total.energy_j is not None
    has_unmetered = metered and bool(total.unmetered_core_hours)
    columns: Columns[Charge] = {
        by.capitalize(): lambda line: "Total" if line is total else line.name,
        "Jobs": lambda line: f"{line.jobs:,}",
        "Core-hours": cell("core_hours"),
        "GPU-hours": cell("gpu_hours") if total.gpu_hours else None,
        "Billing hours": cell("billing_hours") if billed else None,
        f"Cost ({currency})": cell("cost") if priced else None,
        "Core-hours with no price": cell("unpriced_core_hours") if partly else None,
        "Energy": (lambda line: show_energy(line.energy_j)) if metered else None,
        "Carbon": (lambda line: show_carbon(line.co2_g)) if total.co2_g is not None else None,
        "Core-hours with no meter": cell("unmetered_core_hours") if has_unmetered else None,
    }
    remark = "From Slurm's accounting. A job counts for its time inside the month."
    remark += " Billing hours are Slurm's `billing` times the hours held." * billed
    return table_of(f"By {by}", [*charges, total], columns, remark)
