"""A month's statement, in words and a table."""

from collections.abc import Callable

from slurm_profile.model.totals import Charge
from slurm_profile.report.views.parts import Columns, Table, table_of
from slurm_profile.text.units import UNKNOWN, show_carbon, show_energy


def statement_table(charges: list[Charge], total: Charge, by: str, currency: str) -> Table:
    """A statement's table. Its figures keep two decimals, since a bill needs its cents."""

    def cell(figure: str) -> Callable[[Charge], str]:
        def show(line: Charge) -> str:
            value = getattr(line, figure)
            return UNKNOWN if value is None else f"{value:,.2f}"

        return show

    priced = total.cost is not None
    billed = any(charge.billing_hours is not None for charge in charges)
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
    if billed:
        remark += " Billing hours are Slurm's `billing` times the hours held."
    return table_of(f"By {by}", [*charges, total], columns, remark)
