"""SQL for the jobs that a question is about, with their hours, waste and cost."""

from collections.abc import Mapping, Sequence

from slurm_profile.model import costs
from slurm_profile.model.choice import Choice
from slurm_profile.model.figures import NAME_MARK, PUBLIC
from slurm_profile.model.formula import Formula, at_least, at_most, column, literal, number
from slurm_profile.query.tables.columns import among
from slurm_profile.settings.loading import Prices

# What to select from `with_figures` to get the table `jobs`.
PUBLIC_COLUMNS = ", ".join(f'"{each.name}" AS "{key}"' for key, each in PUBLIC.items())
# DuckDB limits how deep an expression is, so a long list of conditions is nested in such groups.
_TERMS_IN_A_GROUP = 20


def condition(choice: Choice, on_slurm: bool = True) -> str:
    """The condition that the chosen jobs meet. Runs outside Slurm count only if not `on_slurm`."""
    terms = ["on_slurm" if on_slurm else "true"]
    if choice.since is not None:
        terms.append(f"end_time >= {literal(choice.since)}")
    if choice.until is not None:
        terms.append(f"started < {literal(choice.until)}")
    for name, values in choice.lists.items():
        if name == "node":
            terms.append(_on_nodes(values))
        elif name == "name":
            terms.append(_has_name(values))
        else:
            terms.append(among(f'"{name}"', values))
    return " AND ".join(terms)


def chosen(choice: Choice, prices: Mapping[str, Prices], on_slurm: bool = True) -> str:
    """A table of the chosen jobs, each of which counts only for its time inside the period.

    That time runs from `began` to `stopped`.
    """
    began = column("started")
    stopped = column("end_time")
    hours = costs.WHOLE_HOURS
    if choice.since is not None:
        began = at_least(began, number(choice.since))
    if choice.until is not None:
        stopped = at_most(stopped, number(choice.until))
    if choice.since is not None or choice.until is not None:
        before_s = column("began") - column("started")
        after_s = column("end_time") - column("stopped")
        hours = (column("elapsed_s") - before_s - after_s) / costs.HOUR
    jobs = f"""SELECT *, {began.sql} AS began, {stopped.sql} AS stopped
        FROM stored WHERE {condition(choice, on_slurm)}"""
    return with_figures(jobs, prices, hours)


def with_figures(
    jobs: str, prices: Mapping[str, Prices], hours: Formula = costs.WHOLE_HOURS
) -> str:
    """A query's stored columns, and the columns that formulas work out from them."""
    formulas = _selected({"hours": hours} | costs.USE)
    return with_prices(
        f"SELECT *, coalesce(stage, name) AS workload, {formulas} FROM ({jobs})", prices
    )


def with_prices(hours: str, prices: Mapping[str, Prices]) -> str:
    """Add the costs to a query that has a `partition`, and the hours held and wasted there."""
    return f"(SELECT *, {_selected(costs.money(prices))} FROM ({hours}))"


def _selected(formulas: Mapping[str, Formula]) -> str:
    return ", ".join(f"{formula.sql} AS {name}" for name, formula in formulas.items())


def _has_name(wanted: Sequence[str]) -> str:
    """A job has its own name, and those that `--name` gave its steps."""
    step_names = f"string_split(step_names, {literal(NAME_MARK)})"
    in_steps = f"list_has_any({step_names}, [{', '.join(map(literal, wanted))}])"
    return f"({among('name', wanted)} OR {in_steps})"


def _on_nodes(nodes: Sequence[str]) -> str:
    terms = [f"instr(hosts, {literal(f',{node},')}) > 0" for node in nodes]
    while len(terms) > 1:
        starts = range(0, len(terms), _TERMS_IN_A_GROUP)
        terms = [f"({' OR '.join(terms[at : at + _TERMS_IN_A_GROUP])})" for at in starts]
    return terms[0]
