"""What probes say of their whole runs."""

from collections.abc import Sequence

from slurm_profile.model.job import Job, Projection
from slurm_profile.report.views.parts import Columns, Table, table_of
from slurm_profile.text.units import UNKNOWN, show_duration, show_rate


def projection_table(probes: Sequence[tuple[str, Job, Projection]]) -> Table:
    """A table of probes, each given as the words for its setting, its job and its projection."""

    def span(projection: Projection) -> str:
        return (
            " to ".join(map(show_duration, projection.range_s)) if projection.range_s else UNKNOWN
        )

    columns: Columns[tuple[str, Job, Projection]] = {
        "Setting": lambda probe: probe[0],
        "Job": lambda probe: probe[1].label,
        "Start-up": lambda probe: show_duration(round(probe[2].start_s, 1)),
        "Rate": lambda probe: show_rate(probe[2].rate, probe[2].unit),
        "Whole run": lambda probe: show_duration(probe[2].whole_s),
        "80% range": lambda probe: span(probe[2]),
    }
    return table_of("Projected from the probes", probes, columns)


def remark(projections: Sequence[Projection]) -> str:
    if not all(each.whole_s for each in projections):
        return (
            "These are probes, which are ranked by their rates. For the time of a whole run, give "
            "its number of steps with `--work`."
        )
    totals = {f"{each.total:,.0f} {each.unit}" for each in projections if each.total}
    amount = f" of {totals.pop()}" if len(totals) == 1 else ""
    return (
        f"Times and costs are projected from probes, for a whole run{amount} at the same pace. "
        "Other figures are those of the probes alone."
    )
