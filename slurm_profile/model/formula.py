"""Arithmetic over a job's columns that is written once, and runs both as SQL and in Python.

As in SQL, a result is unknown if anything that goes into it is.
"""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from slurm_profile.text.words import storable

Columns = Mapping[str, Any]


class Formula:
    """`sql` is an expression for DuckDB. `value` gives the same result for one job's columns."""

    def __init__(self, sql: str, value: Callable[[Columns], Any]) -> None:
        self.sql = sql
        self.value = value

    def __add__(self, other: "Formula") -> "Formula":
        return self._combined("+", operator.add, other)

    def __sub__(self, other: "Formula") -> "Formula":
        return self._combined("-", operator.sub, other)

    def __mul__(self, other: "Formula") -> "Formula":
        return self._combined("*", operator.mul, other)

    def __truediv__(self, other: "Formula") -> "Formula":
        return self._combined("/", operator.truediv, other)

    def __gt__(self, other: "Formula") -> "Formula":
        return self._combined(">", operator.gt, other)

    def _combined(
        self, sign: str, operation: Callable[[Any, Any], Any], other: "Formula"
    ) -> "Formula":
        def value(columns: Columns) -> Any:
            left = self.value(columns)
            right = other.value(columns)
            if left is None or right is None:
                return None
            return operation(left, right)

        return Formula(f"({self.sql} {sign} {other.sql})", value)


def literal(value: str | float | None) -> str:
    """A text or a number as SQL. Views are built of these, since a view can have no parameters."""
    if isinstance(value, str):
        return "'" + storable(value).replace("\0", "").replace("'", "''") + "'"
    if value is None:
        return "CAST(NULL AS DOUBLE)"
    if not math.isfinite(value):
        return f"CAST('{value}' AS DOUBLE)"
    return f"{value:.16e}"  # With an exponent it is a DOUBLE, and with 17 digits the same number.


def column(name: str) -> Formula:
    return Formula(f'"{name}"', operator.itemgetter(name))


def number(value: float | None) -> Formula:
    return Formula(literal(value), lambda _: None if value is None else float(value))


UNKNOWN = number(None)
ZERO = number(0)
ONE = number(1)


def when(condition: Formula, then: Formula, otherwise: Formula) -> Formula:
    """An unknown condition counts as false."""

    def value(columns: Columns) -> Any:
        chosen = then if condition.value(columns) else otherwise
        return chosen.value(columns)

    return Formula(f"(CASE WHEN {condition.sql} THEN {then.sql} ELSE {otherwise.sql} END)", value)


def at_most(formula: Formula, limit: Formula) -> Formula:
    return when(formula > limit, limit, formula)


def at_least(formula: Formula, limit: Formula) -> Formula:
    return when(limit > formula, limit, formula)


def first_known(*formulas: Formula) -> Formula:
    def value(columns: Columns) -> Any:
        values = (each.value(columns) for each in formulas)
        return next((each for each in values if each is not None), None)

    return Formula(f"coalesce({', '.join(each.sql for each in formulas)})", value)


def by_case(name: str, cases: Mapping[str, Formula]) -> Formula:
    """The formula that `cases` has for the text in the column `name`. Unknown for other texts."""
    if not cases:
        return UNKNOWN
    branches = " ".join(f"WHEN {literal(text)} THEN {each.sql}" for text, each in cases.items())

    def value(columns: Columns) -> Any:
        return cases.get(columns[name], UNKNOWN).value(columns)

    return Formula(f'(CASE "{name}" {branches} END)', value)
