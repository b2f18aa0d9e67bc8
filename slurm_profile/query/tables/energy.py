"""The energy of many jobs. A job's is spread evenly over its time."""

from slurm_profile.model.choice import Choice
from slurm_profile.model.formula import literal
from slurm_profile.model.totals import Energy
from slurm_profile.query.tables.database import Tables
from slurm_profile.text.units import HOUR_S

# A job's energy inside the period, in SQL.
INSIDE_J = (
    f"energy_j * CASE WHEN elapsed_s > 0 THEN hours * {literal(HOUR_S)} / elapsed_s ELSE 1 END"
)


def energy_of(tables: Tables, choice: Choice, where: str = "true") -> list[Energy]:
    """The energy by which parts were measured. The set with the most core-hours comes first."""
    found = tables.rows(
        f"""SELECT coalesce(energy_of, 'unknown parts'), sum({INSIDE_J}), sum(core_hours)
        FROM {tables.chosen(choice)} WHERE energy_j IS NOT NULL AND {where} GROUP BY 1"""
    )
    parts = (Energy._make(row) for row in found if row[1] is not None)
    return sorted(parts, key=lambda part: (-(part.core_hours or 0), part.of))
