"""Core-hours, GPU-hours and money, in a unit that suits their size."""

from typing import NamedTuple

from slurm_profile.text.units import HOUR_S, UNKNOWN, show_coarse, show_number, sortable
from slurm_profile.text.words import singular

HOURS = "-hours"
# What may take the place of an hour.
TIMES = {HOURS: 1, "-minutes": 60, "-seconds": HOUR_S}
_LEAST = 0.1
_MOST_THINGS = 10**18


class Scale(NamedTuple):
    """How to show amounts: multiplied by `factor`, in `unit`, and followed by the words `per`."""

    factor: float
    unit: str
    per: str = ""

    def cell(self, amount: float | None) -> str:
        return sortable(lambda value: show_coarse(value * self.factor))(amount)

    def show(self, amount: float | None) -> str:
        if amount is None:
            return UNKNOWN
        number = self.cell(amount).replace("<", "under ")
        is_one = number == "1" and self.unit.endswith(tuple(TIMES))
        return f"{number} {self.unit[:-1] if is_one else self.unit}{self.per}"

    @property
    def heading(self) -> str:
        return f"Cost{self.per} ({self.unit})"


def scale_for(amount: float | None, unit: str, things: str | None = None) -> Scale:
    """A scale that suits this amount. A tiny price of one of the `things` becomes that of many."""
    factor = count = 1
    if amount and HOURS in unit:
        name = next((name for name, each in TIMES.items() if amount * each >= 1), "-seconds")
        factor = TIMES[name]
        unit = unit.replace(HOURS, name)
    while things and amount and amount * factor * count < _LEAST and count < _MOST_THINGS:
        count *= 1000
    per = ""
    if count > 1:
        per = f" per {show_number(count).removeprefix('1 ')} {things}"
    elif things and things != "runs":
        per = f" per {singular(things)}"
    return Scale(factor * count, unit, per)


def show_amount(amount: float | None, unit: str) -> str:
    """An amount in the unit that suits it: `17 core-seconds` for 0.0047 core-hours."""
    return scale_for(amount, unit).show(amount)
